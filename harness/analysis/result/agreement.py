"""How far a judge agrees with people."""

from harness.core.frozen import Frozen, Interval


class Kappas(Frozen):
    """Cohen's, with intervals clustered by case. None where both sides gave one rating to all."""

    kappa: float | None
    ci95: Interval | None
    weighted_kappa: float | None
    """With quadratic weights."""
    weighted_ci95: Interval | None
    n: int
    """Turns."""


class Calibration(Kappas):
    """A judge's agreement with people on one criterion, as the store keeps it."""

    metric: str
    sessions: int
    run_id: str
