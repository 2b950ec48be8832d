"""Whether noise reruns were made of the baseline that a comparison has.

An arm's hash does not show new weights behind a server's old name, or a change in what an agent
calls, and the floor of one behaviour can hide a real loss of another.
"""

from pathlib import Path

import polars as pl

from harness.core.manifest import Manifest
from harness.stats.distributions import exceeds
from harness.store.pins import read_pins
from harness.store.results import SESSION_KEY, Results

_SHOWN = 4
"""Standard errors. Each metric is looked at twice, and a floor should seldom be lost by chance."""


def why_not_its_reruns(reruns: Results, baseline: Results, store: Path) -> str | None:
    """Say why the reruns may be of another behaviour than the first arm's, though of its config."""
    if _is_fixed(reruns.manifest):
        return None
    run = baseline.manifest
    is_pinned = any(pin.run_id == run.id and pin.retires_reruns for pin in read_pins(store))
    if is_pinned and reruns.manifest.origin.at < run.origin.at:
        return "they were made before the pinned run, whose arm declares no `revision`"
    if metric := _metric_that_differs(reruns, baseline):
        return f"the baseline's {metric} is not that of one more rerun, so its arm has changed"
    return None


def _is_fixed(noise: Manifest) -> bool:
    """Whether the arm declares a revision, or its weights are hashed."""
    arms = noise.config.get("arms")
    arm = next(iter(arms.values()), None) if isinstance(arms, dict) else None
    if not isinstance(arm, dict):
        return False
    return "revision" in arm or ("model" in arm and not arm.get("base_url"))


def _metric_that_differs(reruns: Results, baseline: Results) -> str | None:
    """Test whether, case by case, the baseline's sessions are as if drawn from among the reruns.

    That looks at their scores, and at their distance from the case's mean, which tells a steady
    arm from an erratic one. The variance is that of drawing without replacement.
    """
    depth = baseline.manifest.instrument.depth
    own = _session_means(baseline).with_columns(own=True)
    sessions = pl.concat([own, _session_means(reruns.cut(depth)).with_columns(own=False)])
    case = ("metric", "case_id")
    score, is_own = pl.col("value"), pl.col("own")
    for looked_at in (score, (score - score.mean().over(case)).abs()):
        drawn = is_own.sum()
        cases = (
            sessions.with_columns(value=looked_at)
            .group_by(case)
            .agg(
                excess=(score - score.mean()).filter(is_own).sum(),
                variance=score.var() * drawn * (1 - drawn / pl.len()),
            )
        )
        means = cases.group_by("metric").agg(
            pl.mean("excess"), se=pl.sum("variance").sqrt() / pl.len()
        )
        for metric, excess, se in means.sort("metric").iter_rows():
            if exceeds(abs(excess), _SHOWN * se):
                return str(metric)
    return None


def _session_means(results: Results) -> pl.DataFrame:
    scores = results.scores.filter(
        pl.col("value").is_finite(), arm=next(iter(results.manifest.arms))
    )
    means = scores.group_by(*SESSION_KEY, "metric").agg(pl.mean("value"))
    return means.select("metric", "case_id", "value")
