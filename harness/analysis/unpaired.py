"""Arms of an A/B test, whose conversations were imported and share no cases.

Nothing can be paired, so each arm's users are averaged, and the delta is the gap between the two
means. An import groups the cases of one user, which makes the user the unit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.analysis.accounting import exposed_to, sessions_with
from harness.analysis.context import AnalysisContext, delta_fields
from harness.analysis.grid import Grid, Rows
from harness.analysis.mishaps import MISHAPS, Mishap
from harness.analysis.pairs import ArmPair
from harness.analysis.result import Report, UnpairedContrast
from harness.analysis.scales import scales
from harness.core.instrument import Metric
from harness.core.wording import listed
from harness.stats.distributions import Floats, Ints, exceeds, is_significant
from harness.stats.estimates import FEWEST_UNITS
from harness.stats.multiple_testing import holm
from harness.stats.unpaired import unpaired_difference

_MOST_SHARED = 0.1
"""The share of the smaller arm's cases that the other may have too, as when ids collide."""

_CAVEAT = (
    "Unpaired: the arms had different conversations, so each delta is the gap between the means of "
    "their users. It is the arm's doing only if users were assigned at random, and no gate "
    "rests on it."
)
_NO_USERS = (
    "Each conversation counts as a user, since no column for users was found or no id in it comes "
    "twice. If users do return, import with --column user_id=NAME, or the unpaired intervals are "
    "too narrow."
)
_MANY, _LARGE_SHARE = 20, 0.25
"""An id with so many of an arm's conversations, and such a share, may stand for many people."""


class _Users(NamedTuple):
    """An arm's users. One who did not meet the arm has NaN for a mean."""

    means: Floats
    conversations: Ints

    @property
    def mean_by_conversation(self) -> float:
        return float(np.nansum(self.means * self.conversations) / self.conversations.sum())


def _one_holds_much(conversations: Ints) -> bool:
    most = conversations.max(initial=0)
    return bool(most >= _MANY and most > _LARGE_SHARE * conversations.sum())


def unpaired_arms(context: AnalysisContext) -> list[ArmPair]:
    """The candidates that have next to no case in common with their baseline."""
    grid = context.grid
    if any(run.manifest.origin.kind != "import" for run in context.compared.runs):
        return []

    def shares_few(arms: ArmPair) -> bool:
        old, new = (set(grid.session_case[grid.played[grid.arms.index(a)]].tolist()) for a in arms)
        return len(old & new) <= _MOST_SHARED * min(len(old), len(new))

    return list(filter(shares_few, context.compared.pairs))


def unpaired_contrasts(context: AnalysisContext, pairs: list[ArmPair]) -> list[UnpairedContrast]:
    return [each for metric in context.grid.metrics for each in _on_metric(context, pairs, metric)]


def _on_metric(
    context: AnalysisContext, pairs: list[ArmPair], metric: Metric
) -> Iterator[UnpairedContrast]:
    final = context.policy.turns == "final"
    arms = {arm for pair in pairs for arm in pair}
    met = {arm: _users_of(context.grid, arm, metric.name, final) for arm in arms}
    means = {arm: each.means for arm, each in met.items()}
    users = {arm: int(np.isfinite(each).sum()) for arm, each in means.items()}
    estimates = {
        (old, new): unpaired_difference(
            means[old], means[new], (metric.low, metric.high), is_rate=metric.kind == "rate"
        )
        for old, new in pairs
        if users[old] and users[new]
    }
    adjusted = holm([each.p_value() for each in estimates.values()])
    for ((old, new), estimate), p in zip(estimates.items(), adjusted, strict=True):
        is_settled = estimate.n >= FEWEST_UNITS and not _is_overturned(met[old], met[new])
        doubt = None
        if is_settled and context.verdict(metric, estimate.mean, p, None) in ("better", "worse"):
            doubt = _doubt_of_a_lead(context, (old, new), metric.name, estimate.mean)
        p_adjusted = p if is_settled and not doubt else None
        yield UnpairedContrast(
            **delta_fields(estimate),
            p_adjusted=p_adjusted,
            verdict=context.verdict(metric, estimate.mean, p_adjusted, None),
            baseline=old,
            candidate=new,
            metric=metric.name,
            baseline_mean=float(np.nanmean(means[old])),
            candidate_mean=float(np.nanmean(means[new])),
            baseline_users=users[old],
            candidate_users=users[new],
            doubt=doubt,
        )


def _is_overturned(old: _Users, new: _Users) -> bool:
    """Whether one id holds much of an arm, and counting conversations loses most of the delta."""
    if not (_one_holds_much(old.conversations) or _one_holds_much(new.conversations)):
        return False
    by_user = float(np.nanmean(new.means) - np.nanmean(old.means))
    return _loses_most(by_user, new.mean_by_conversation - old.mean_by_conversation)


def _loses_most(delta: float, other: float) -> bool:
    return exceeds(delta**2 / 2, delta * other)


def _doubt_of_a_lead(
    context: AnalysisContext, arms: ArmPair, metric: str, delta: float
) -> str | None:
    """Why the leading arm may lead only because its worst turns are missing from the logs."""
    grid = context.grid
    other, leader = arms if delta > 0 else arms[::-1]
    for mishap, words in MISHAPS.items():
        usual, own = (_shares_by_user(grid, arm, mishap) for arm in (other, leader))
        excess = unpaired_difference(usual, own, (0, 1), is_rate=True)
        if excess.mean > 0 and is_significant(excess.p_value() / 2):
            return f"{leader} leads, but {words.objection}"
    if metric in grid.values and context.policy.turns != "final":
        at_equal_turns = _delta_at_equal_turns(grid, arms, metric)
        if _loses_most(delta, at_equal_turns):
            return f"{leader} leads mostly because the arms' conversations differ in length"
    return None


def _shares_by_user(grid: Grid, arm: str, mishap: Mishap) -> Floats:
    place = grid.arms.index(arm)
    rows = Rows(grid, np.flatnonzero(exposed_to(grid, mishap)[place]), per_session=True)
    shares = np.full(grid.units, np.nan)
    happened = sessions_with(grid, mishap)[place, rows.index]
    shares[rows.units.keys] = rows.unit_means(happened.astype(float))
    return shares


def _delta_at_equal_turns(grid: Grid, arms: ArmPair, metric: str) -> float:
    """The mean of each turn's delta, weighted by its precision. It is 0 with no turn in common."""
    old, new = (_user_means_by_turn(grid, arm, metric) for arm in arms)
    shared = [(old[turn], new[turn]) for turn in old if turn in new]
    deltas = [after.mean() - before.mean() for before, after in shared]
    weights = [1 / (1 / len(before) + 1 / len(after)) for before, after in shared]
    return float(np.average(deltas, weights=weights)) if shared else 0


def _user_means_by_turn(grid: Grid, arm: str, metric: str) -> dict[int, Floats]:
    rows, values = grid.rows(arm, metric)
    return {turn: rows.take(at).unit_means(values[at]) for turn, at in rows.by_turn().items()}


def _users_of(grid: Grid, arm: str, metric: str, final: bool) -> _Users:
    means, conversations = np.full(grid.units, np.nan), np.zeros(grid.units, np.int64)
    rows, values = grid.rows(arm, metric)
    if rows and final:
        rows, values = rows.take(rows.sessions.lasts), values[rows.sessions.lasts]
    if rows:
        means[rows.units.keys] = rows.unit_means(values)
        conversations[rows.units.keys] = rows.units.sizes
    return _Users(means, conversations)


def unit_of(report: Report) -> str:
    """What the unpaired means are over."""
    return "user" if report.suite.units < report.suite.cases else "conversation"


def unpaired_finding(report: Report) -> str:
    """The unpaired verdicts, in a sentence."""
    found: dict[tuple[str, str, str], list[str]] = {}
    for each in report.unpaired_contrasts:
        size = scales(report)[each.metric].size(each.delta, signed=True)
        subject = each.metric if each.verdict == "cannot_tell" else f"{each.metric} ({size})"
        found.setdefault((each.baseline, each.candidate, each.verdict), []).append(subject)
    clauses = [
        f"these logs cannot tell {new} from {old} on {listed(subjects)}"
        if verdict == "cannot_tell"
        else f"{new} is {verdict} than {old} on {listed(subjects)}"
        for (old, new, verdict), subjects in found.items()
    ]
    if len(clauses) > 4:
        clauses = sorted(clauses, key=lambda clause: clause.startswith("these logs"))[:3]
        clauses.append("the tables have the rest")
    return f"Unpaired, by {unit_of(report)}: {'; '.join(clauses)}."


def unpaired_notes(report: Report, context: AnalysisContext) -> list[str]:
    notes = []
    if report.unpaired_contrasts:
        notes = [_CAVEAT] if unit_of(report) == "user" else [_CAVEAT, _NO_USERS]
    doubted = (each for each in report.unpaired_contrasts if each.doubt)
    notes += (f"There is no verdict on {each.metric}: {each.doubt}." for each in doubted)
    if all(run.manifest.origin.kind == "import" for run in context.compared.runs):
        notes += _notes_on_large_users(context.grid)
    return notes


def _notes_on_large_users(grid: Grid) -> Iterator[str]:
    shares = []
    for arm, played in zip(grid.arms, grid.played, strict=True):
        conversations = np.bincount(grid.case_unit[np.unique(grid.session_case[played])])
        if _one_holds_much(conversations):
            shares.append(f"{conversations.max():,} of {conversations.sum():,} in {arm}")
    if shares:
        yield (
            f"One user's id has much of the conversations ({listed(shares)}), and counts as one "
            "user. An unpaired delta that halves when conversations are counted has no verdict. If "
            "many people share the id, empty it or import with --column user_id=NAME."
        )
