"""What a reader must know in order not to be misled by a report."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from harness.analysis.context import AnalysisContext
from harness.analysis.judge_drift import REMEDY
from harness.analysis.result import ArmReport, Report, Share
from harness.analysis.scales import scales
from harness.analysis.stopping import stopping_notes
from harness.core.session import EndReason
from harness.core.wording import count_of, listed, percent, plural

_PARAMETER_COUNT = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?)([mb])(?![a-z])", re.IGNORECASE)
_VERY_SMALL = 3e9
_OFTEN_CUT_OFF = 0.05
_WEAK_KAPPA = 0.4


def notes_on(report: Report, context: AnalysisContext) -> Iterator[str]:
    if cut := report.instrument.parts["suite"].details.get("cut_by_depth"):
        yield str(cut)
    yield from notes_on_judge(report)
    yield from _drift(report, context)
    yield from _criteria(report, context)
    yield from _engagement(report)
    yield from stopping_notes(report)
    yield from _sample(report, context)
    yield from _pairing(report, context)
    yield from _lost_work(report, context)
    yield from _lost_turns(report)


def notes_on_judge(report: Report) -> Iterator[str]:
    if (judge := report.instrument.parts.get("judge")) is None:
        return
    model = str(judge.details.get("model", judge.name))
    if report.instrument.human_calibration_kappa is None:
        sizes = [
            float(n) * (1e6 if letter in "mM" else 1e9)
            for n, letter in _PARAMETER_COUNT.findall(model)
        ]
        if sizes and max(sizes) < _VERY_SMALL:
            yield (
                f"The judge, {model}, is a very small model and is not validated against people: "
                "its scores show that the pipeline works, and should decide nothing."
            )
        else:
            yield (
                f"The judge, {model}, is not validated against people: no agreement is on record "
                "for it and this rubric (see `harness judge agreement`)."
            )
    else:
        yield from _agreement(report)
    if "calibration" in report.instrument.parts:
        yield "The judge's scores are calibrated, which can make two different scores the same."
    yield from _corrections(report)
    # An imported arm has no model, and often has its name.
    models = {name: _bare(arm.model or arm.name_in_run) for name, arm in report.arms.items()}
    if same := [name for name in models if models[name] == _bare(model)]:
        yield f"The judge is the same model as {listed(same)}, and may favour its own replies."


def _agreement(report: Report) -> Iterator[str]:
    for name in (metric.name for metric in report.metrics if metric.is_criterion):
        found = report.instrument.agreement.get(name)
        if found is None or found.kappa is None:
            yield f"No agreement with people is on record for {name}."
            continue
        weak = max(found.kappa, found.weighted_kappa or 0) < _WEAK_KAPPA
        yield (
            f"On {name}, the judge's agreement with people is {'weak: ' if weak else ''}kappa "
            f"{found.kappa:z.2f} (weighted {found.weighted_kappa:z.2f}) "
            f"on {plural(found.n, 'turn')}."
        )


def _corrections(report: Report) -> Iterator[str]:
    for each in report.contrasts:
        if corrected := each.corrected:
            told = corrected.verdict != "cannot_tell"
            found = f"is {corrected.verdict} than" if told else "cannot be told from"
            size = scales(report)[each.metric].delta_in_words(corrected.delta, corrected.ci95)
            yield (
                f"Corrected by people's labels of {plural(corrected.n, _unit(report))}, "
                f"{each.candidate} {found} {each.baseline} on {each.metric} ({size})."
            )


def _drift(report: Report, context: AnalysisContext) -> Iterator[str]:
    """Where the judge's possible drift is a tenth or more of an interval's width."""
    largest: dict[str, float] = {}
    for each in report.against_baseline():
        if each.ci95 and each.metric in context.grid.judge_shifts:
            drift = context.pair((each.baseline, each.candidate), each.metric).judge_drift
            if 2 * drift > (each.ci95[1] - each.ci95[0]) / 10:
                largest[each.metric] = max(drift, largest.get(each.metric, 0))
    if sizes := [f"{scales(report)[name].size(size)} on {name}" for name, size in largest.items()]:
        yield (
            "The judge does not repeat its earlier scores exactly, so intervals allow for a drift "
            f"of {listed(sizes)}. For narrower ones, {REMEDY}."
        )


def _bare(model: str) -> str:
    """A model's name without its organisation or folder, which depend on how it is served."""
    return model.rstrip("/").rpartition("/")[2].lower()


def _criteria(report: Report, context: AnalysisContext) -> Iterator[str]:
    """Where a criterion applies to nothing, and where arms are held to different prompts."""
    for name in (metric.name for metric in report.metrics if metric.conditional):
        if lacking := [arm for arm, each in report.arms.items() if name not in each.metrics]:
            yield (
                f"{name} has no score for {listed(lacking)}: its `when` never held, or what it "
                "`sees` is lacking."
            )
    yield from _nothing_to_see(context)
    rubric, compared = context.compared.results.manifest.rubric, context.compared
    if lost := [name for run in compared.runs for name in run.lost_by_cutting]:
        yield f"{listed(lost)}: not compared, since whole sessions were rated at another depth."
    seeing = [each.name for each in rubric.criteria if "system" in each.sees] if rubric else []
    origins = compared.origins.values() if seeing else ()
    if len({compared.runs[run].manifest.system_prompts.get(arm) for run, arm in origins}) > 1:
        yield (
            f"On {listed(seeing)} each arm is held to its own system prompt, and those differ: "
            "one that asks for less is easier to follow."
        )


def _nothing_to_see(context: AnalysisContext) -> Iterator[str]:
    """Where a criterion scored only some turns, as the others lack what it `sees`."""
    grid, rubric = context.grid, context.compared.results.manifest.rubric
    values = grid.by_session | grid.values
    for criterion in rubric.criteria if rubric else ():
        if not (criterion.sees and criterion.name in values):
            continue
        is_by_turn = criterion.name in grid.values
        played = grid.reached(grid.arms) if is_by_turn else grid.played & ~grid.failed
        is_due = played & ~grid.unread[criterion.name]
        if criterion.when:
            is_due &= values[f"{criterion.name}_applies"] != 0
        lacking = int((is_due & np.isnan(values[criterion.name])).sum())
        if 0 < lacking < played.sum():
            yield (
                f"{criterion.name} says nothing of {count_of(lacking, int(played.sum()))} "
                f"{criterion.scope}s, which lack what it `sees`: {listed(criterion.sees)}."
            )


def _engagement(report: Report) -> Iterator[str]:
    if not any(metric.kind == "engagement" for metric in report.metrics):
        return
    yield "Engagement is a classifier's score for comparing arms: higher is not the same as better."
    if (card := report.instrument.card) is None:
        yield (
            "The classifier has no card, so nothing shows that its scores predict engagement "
            "(see `harness engagement evaluate`)."
        )
    elif note := card.get("note"):
        yield f"The classifier's card says: {note}"
    if report.instrument.is_uninformative:
        yield "The classifier's card shows it to be uninformative, so no gate may name engagement."
    if len({arm.tier for arm in report.arms.values()} - {None}) > 1:
        yield (
            "The arms differ in tier. In the study that this method comes from, 31 of the 32 calls "
            "that raw engagement made between tiers pointed the wrong way."
        )


def _unit(report: Report) -> str:
    return "case" if report.suite.units == report.suite.cases else "group"


def _sample(report: Report, context: AnalysisContext) -> Iterator[str]:
    if report.noise_floor is None and not report.runs[0].imported:  # which cannot be rerun
        yield "No noise floor is on record for this instrument and baseline (see `harness noise`)."
    if (units := max((each.n for each in report.contrasts), default=report.suite.units)) < 100:
        reach = f"up to {percent(3 / units)} of" if units > 3 else "most"
        yield (
            f"With only {plural(units, _unit(report))}, a problem that affects {reach} "
            "conversations may not come up at all."
        )
    if any(run.replayed for run in report.runs):
        yield "A model cassette was in use: any reply that it already held is not a fresh sample."
    if context.policy.turns == "final":
        yield "Arms are compared on the last turn that both reached, not on the mean over turns."


def _pairing(report: Report, context: AnalysisContext) -> Iterator[str]:
    if len(repeats := {run.repeats for run in report.runs}) > 1:
        yield f"The runs differ in repeats, so only each case's first {min(repeats)} are paired."
    paired = dict.fromkeys((candidate for _, candidate in context.compared.pairs), 0)
    paired |= {each.candidate: each.turns.n for each in report.session_contrasts}
    if short := [f"{n:,} for {name}" for name, n in paired.items() if n < report.suite.units]:
        suite = plural(report.suite.units, _unit(report))
        yield f"Of {suite}, those paired with the baseline are {listed(short)}."
    uneven = [c.candidate for c in report.session_contrasts if c.turns.verdict != "cannot_tell"]
    if uneven:
        yield (
            f"Sessions of {listed(uneven)} differ in length from the baseline's. Deltas use the "
            "turns that both reached, corrected for which sessions were still going."
        )


def _lost_work(report: Report, context: AnalysisContext) -> Iterator[str]:
    def by_arm(share: Callable[[ArmReport], Share], above: float = 0) -> list[str]:
        shares = {name: share(arm) for name, arm in report.arms.items()}
        return [f"{each} for {name}" for name, each in shares.items() if (each.rate or 0) > above]

    if failed := by_arm(lambda arm: Share.of(arm.accounting.failed, arm.accounting.planned)):
        yield (
            f"Sessions failed by the arm's own fault: {listed(failed)}. In a comparison, the "
            "failed turn and each later one that the other arm reached take the scale's minimum."
        )
    if excluded := by_arm(lambda arm: Share.of(arm.accounting.excluded, arm.accounting.planned)):
        yield f"Sessions were excluded, and so were their pairs: {listed(excluded)}."
    if cut_off := by_arm(lambda arm: arm.cut_off, _OFTEN_CUT_OFF):
        yield f"Replies were cut off at the token limit: {listed(cut_off)}."
    refused = EndReason.ARM_OUTPUT_REFUSED
    if withheld := by_arm(
        lambda arm: Share.of(arm.session_end_reason.get(refused, 0), arm.accounting.planned)
    ):
        yield f"A server filtered or refused what the arm wrote: {listed(withheld)}."
    unparsed = context.compared.results.turns.filter("call_in_text")["arm"]
    if not unparsed.is_empty():
        yield (
            f"{listed(sorted(set(unparsed)))} left a tool call as text in "
            f"{plural(len(unparsed), 'turn')}, so it did not run. Check the server's tool parser."
        )
    if empty := by_arm(lambda arm: arm.empty_turns):
        yield f"Replies were empty, and were scored as they are: {listed(empty)}."
    truncated, overflowed, blocked = context.compared.results.scores.select(
        pl.sum("truncated"),
        overflowed=pl.col("error").eq("context_overflow").sum(),
        blocked=pl.col("error").eq("blocked").sum(),
    ).row(0)
    if truncated:
        yield f"The oldest context was dropped to fit the scorer for {plural(truncated, 'score')}."
    if overflowed:
        yield f"Transcripts outgrew the judge's context, which cost {plural(overflowed, 'score')}."
    if blocked:
        yield f"The judge's server blocked transcripts, which cost {plural(blocked, 'score')}."


def _lost_turns(report: Report) -> Iterator[str]:
    accounts = [(c, c.account) for c in report.against_baseline() if c.account]
    if any(account.gave_up for _, account in accounts):
        yield (
            "The turns after a user gave up are in no delta. How often users give up is compared "
            "by itself, and an arm that is shown to lose more of them cannot win or pass."
        )
    if any(account.unknown or account.unknown_in_baseline for _, account in accounts):
        yield (
            "Some turns are unknown: the session was excluded or cut off, the simulated user "
            "failed, or the judge could not read the turn. They are in no delta. An arm wins or "
            "passes only if it still would with its excess of them, and those that could be read "
            "in neither arm, at the scale's minimum."
        )
