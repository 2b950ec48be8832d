"""Early stopping: which cases each look sees, when an arm is settled, and what that saved."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.endings import ending_against, session_contrasts
from harness.analysis.gate import decide, outcome_of
from harness.analysis.grid import Grid, Rows
from harness.analysis.result import GAINS, ArmReport, Contrast, EarlyStop, Outcome, Report
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.hashing import derive_seed
from harness.core.manifest import Stop
from harness.core.session import ADHERENCE
from harness.core.wording import listed, plural
from harness.stats.distributions import Flags, is_significant
from harness.stats.estimates import FEWEST_UNITS

_MOST_LOOKS = 10
_SMALLEST_BLOCK = 10  # in units; fewer whole scores often agree by chance


def assign_looks(groups: Sequence[str], seed: int) -> list[int]:
    """For each case, the first look that sees it, from 1. Whole groups are assigned at random."""
    order = sorted(set(groups), key=lambda group: (derive_seed(seed, "look", group), group))
    looks = min(max(len(order) // _SMALLEST_BLOCK, 1), _MOST_LOOKS)
    block = {group: 1 + place * looks // len(order) for place, group in enumerate(order)}
    return [block[group] for group in groups]


def settled_arms(look: Report, metric: str, candidates: int) -> list[str]:
    """The candidates that need no more cases, given the report of one look.

    Each of all the run's `candidates` has an equal share of the error rate, so that no arm's stop
    depends on another's. With a gate, an arm also goes on until it has passed or failed.
    """
    return [
        each.candidate
        for each in look.contrasts
        if look.valid
        and each.metric == metric
        and (_is_shown(each, candidates) or _is_too_small_to_matter(each))
        and _outcome_for(look, each.candidate) != "cannot_tell"
    ]


def _is_shown(contrast: Contrast, candidates: int) -> bool:
    p = 1 if contrast.p_value is None else contrast.p_value
    return contrast.verdict != "cannot_tell" and is_significant(p * candidates)


def _is_too_small_to_matter(contrast: Contrast) -> bool:
    """Whether more cases would give no verdict. What unknown turns hide is the gate's to weigh."""
    intervals = [each.ci95 for each in (contrast, contrast.worst_case) if each]
    return all(each and max(map(abs, each)) < contrast.min_effect for each in intervals)


def _outcome_for(look: Report, candidate: str) -> Outcome | None:
    """That of the gate's checks on one candidate, if there is a gate."""
    if look.gate is None:
        return None
    return outcome_of(check for check in look.gate.checks if check.candidate == candidate)


def ahead_too_early(
    look: Report,
    compared: ComparedArms,
    policy: AnalysisSpec,
    gate: GateSpec | None,
    planned: pl.DataFrame,
) -> set[str]:
    """The candidates that win or pass at this look, and would not if the other cases went on alike.

    A win or a pass stands unless a harm is shown: more bad endings, or a loss at one turn or on one
    constraint. An early look has few cases and wide intervals, so it shows next to nothing. Of a
    turn or a constraint that few of the `planned` cases have met so far, it shows nothing at all.
    """
    grid = Grid(compared.results, as_if_played_out=True)
    winners = {(c.baseline, c.candidate) for c in look.against_baseline() if c.verdict in GAINS}
    in_doubt = {new for old, new in winners if new in ending_against(grid, (old, new))}
    if gate and look.gate and look.gate.checks:
        context = AnalysisContext(compared, grid, policy, gate, reruns=None, valid=True)
        later = decide(context, gate, look.contrasts, session_contrasts(context), obstacles=[])
        in_doubt |= {check.candidate for check in later.checks if check.outcome == "fail"}
        in_doubt |= {
            arm for arm in context.gated_arms if _has_untested_parts(context, arm, planned)
        }
    return {arm for arm in in_doubt if _outcome_for(look, arm) != "fail"}


def _has_untested_parts(context: AnalysisContext, arm: str, planned: pl.DataFrame) -> bool:
    """Whether the guardrails cover a turn or a constraint that too few units have met so far."""
    grid, gate = context.grid, context.gate
    named = {*gate.margins, *(limit.metric for limit in gate.limits)} if gate else set()
    reached = grid.reached([arm])[0]
    if named.isdisjoint(grid.values) or not reached.any():
        return False

    def is_untested(turns: Flags) -> bool:
        met = np.flatnonzero(turns & reached)
        return not len(met) or len(Rows(grid, met).units.keys) < FEWEST_UNITS

    deepest = grid.turn_number[reached].max()
    # A turn that none of n cases has reached may yet be reached by 3 in n of all.
    may_go_deeper = 3 * planned.height >= FEWEST_UNITS * len(grid.case_ids)
    if may_go_deeper and deepest < context.compared.results.manifest.instrument.depth:
        return True
    constraints = _common_constraints(planned) if ADHERENCE in named else []
    return is_untested(grid.turn_number == deepest) or any(
        is_untested(grid.in_force(name)) for name in constraints
    )


def _common_constraints(cases: pl.DataFrame) -> list[str]:
    """Those that several cases have. No other is ever tested alone."""
    names = cases["constraints"].explode().struct.field("name").drop_nulls()
    return names.filter(names.is_duplicated()).unique().to_list()


def work_saved(arms: Sequence[ArmReport]) -> EarlyStop | None:
    stop = next((arm.stop for arm in arms if arm.stop), None)
    if stop is None:
        return None
    turns = tokens = 0.0
    for arm in arms:
        account = arm.accounting
        more = account.skipped / max(account.planned - account.skipped, 1)
        turns += more * sum(turn.n_active for turn in arm.per_turn)
        tokens += more * sum(t.prompt_tokens + t.completion_tokens for t in arm.tokens.values())
    return EarlyStop(
        metric=stop.metric,
        looks=stop.looks,
        sessions_planned=sum(arm.accounting.planned for arm in arms),
        sessions_saved=sum(arm.accounting.skipped for arm in arms),
        turns_saved=round(turns),
        tokens_saved=round(tokens),
    )


def stopping_notes(report: Report) -> Iterator[str]:
    stops = {name: arm.stop for name, arm in report.arms.items() if arm.stop}
    if saved := report.early_stop:
        yield _savings(saved, stops)
    if any(stop.looks > 1 for stop in stops.values()):
        yield (
            "The intervals of deltas are widened for the looks, so they hold after early stopping, "
            "though a stopped arm's delta tends to overstate its effect. Each arm's own means are "
            "of the cases that it played, and candidates are compared only with the baseline."
        )


def _savings(saved: EarlyStop, stops: Mapping[str, Stop]) -> str:
    if saved.looks == 1:
        return f"Early stopping needs {2 * _SMALLEST_BLOCK} independent cases, so all were played."
    if not saved.sessions_saved:
        return f"No arm was settled on {saved.metric} before the last of {saved.looks} looks."
    early = [f"{name} at look {s.look}" for name, s in stops.items() if s.look < s.looks]
    return (
        f"Early stopping on {saved.metric} saved {saved.sessions_saved:,} of "
        f"{plural(saved.sessions_planned, 'session')} "
        f"({saved.sessions_saved / saved.sessions_planned:.0%}), about {saved.turns_saved:,} turns "
        f"and {saved.tokens_saved:,} tokens. Of {saved.looks} looks, it stopped "
        f"{listed(early, most=10)}."
    )
