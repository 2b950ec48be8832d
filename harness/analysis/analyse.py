"""From a run's numbers to its report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.analysis.arms import describe_arms
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.contrasts import all_contrasts
from harness.analysis.endings import session_contrasts
from harness.analysis.gate import decide, reasons_not_to_apply
from harness.analysis.grid import Grid
from harness.analysis.headline import headline
from harness.analysis.human_labels import HumanLabels, with_agreement, with_corrections
from harness.analysis.noise import Reruns, reruns_of
from harness.analysis.notes import notes_on, notes_on_judge
from harness.analysis.ranking import rank_arms
from harness.analysis.result import InstrumentReport, Report, RunInfo, SuiteReport
from harness.analysis.stopping import work_saved
from harness.analysis.tokens import total_by_role, total_cost
from harness.analysis.validity import invalid_reasons
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.errors import ExitCode
from harness.core.instrument import Instrument
from harness.core.manifest import Manifest
from harness.store.results import Results

NO_BASELINE = "There is no baseline to compare with: add an arm, or pin a run (`harness pin`)."
_STAIRCASE = (
    "This is a sweep's staircase: its cases differ in depth, so its means mix depths, each turn "
    "has other cases, and it gives no verdict. `harness sweep` reads the cells from it."
)


def analyse(
    results: Results | ComparedArms,
    policy: AnalysisSpec | None = None,
    gate: GateSpec | None = None,
    *,
    noise: Results | None = None,
    human: HumanLabels | None = None,
    run: Path | None = None,
    notes: Sequence[str] = (),
    no_baseline: str | None = None,
) -> Report:
    """`noise` holds reruns of the baseline arm on at least these cases and turns.

    `no_baseline` says why a baseline that was wanted could not be had, which voids a gate.
    """
    compared = results if isinstance(results, ComparedArms) else ComparedArms.of(results)
    policy, manifest = policy or AnalysisSpec(), compared.results.manifest
    if staircase := manifest.mixed_depths:  # a mean over mixed depths is no verdict
        compared, gate = replace(compared, pairs=[]), None
    grid = Grid(compared.results)
    arms = describe_arms(compared, grid)
    invalid = invalid_reasons(compared, arms, policy)
    reruns = Reruns(noise, compared.results, final=policy.turns == "final") if noise else None
    context = AnalysisContext(compared, grid, policy, gate, reruns, valid=not invalid)
    contrasts, sessions = all_contrasts(context), session_contrasts(context)
    human = human or HumanLabels()
    instrument = with_agreement(_instrument(manifest.instrument), human)
    if not invalid:
        contrasts = list(with_corrections(contrasts, grid, human, final=policy.turns == "final"))

    decision = None
    if gate:
        unpaired = [no_baseline or NO_BASELINE] if no_baseline or not compared.pairs else []
        obstacles = (
            invalid or unpaired or list(reasons_not_to_apply(context, gate, contrasts, instrument))
        )
        decision = decide(context, gate, contrasts, sessions, obstacles)
    gate_code = decision.exit_code if decision else ExitCode.DONE
    rankings = {
        m.name: rank_arms([c for c in contrasts if c.metric == m.name]) for m in grid.metrics
    }
    own_arms = [
        name for name, origin in compared.origins.items() if origin.run == len(compared.runs) - 1
    ]
    tokens = total_by_role(arms[name].tokens for name in own_arms)
    repeats = min(_repeats(each.manifest) for each in compared.runs)
    report = Report(
        headline="",
        valid=not invalid,
        invalid_reasons=invalid,
        exit_code=ExitCode.NO_MEASUREMENT if invalid else gate_code,
        gate=decision,
        notes=[],
        run=run,
        runs=[_run_info(each.manifest) for each in compared.runs],
        suite=SuiteReport(
            name=manifest.instrument.suite.name,
            scenario_set_hash=manifest.instrument.suite.hash,
            cases=len(grid.case_ids),
            units=grid.units,
        ),
        instrument=instrument,
        metrics=grid.metrics,
        noise_floor=reruns.summary(grid.arms[0], repeats) if reruns else None,
        left_out=compared.left_out,
        early_stop=work_saved([arms[name] for name in own_arms]),
        baseline=grid.arms[0],
        arms=arms,
        contrasts=contrasts,
        session_contrasts=sessions,
        ranking={metric: ranked for metric, ranked in rankings.items() if ranked and not invalid},
        tokens=tokens,
        cost=total_cost(tokens.values()),
    )
    said = _STAIRCASE if staircase and report.valid else headline(report)
    all_notes = [*filter(None, [no_baseline]), *notes, *human.notes, *notes_on(report, context)]
    return report.model_copy(update={"headline": said, "notes": all_notes})


def with_labels(
    report: Report, compared: ComparedArms, policy: AnalysisSpec, human: HumanLabels
) -> Report:
    """A finished report, with the agreement and the labels that have come since."""
    contrasts, final = report.contrasts, policy.turns == "final"
    if report.valid and human.labels:
        contrasts = list(with_corrections(contrasts, Grid(compared.results), human, final=final))
    instrument = with_agreement(report.instrument, human) if human.agreement else report.instrument
    later = report.model_copy(update={"instrument": instrument, "contrasts": contrasts})
    if later == report:
        return report
    outdated = set(notes_on_judge(report))
    notes = [*notes_on_judge(later), *(note for note in report.notes if note not in outdated)]
    notes.append(
        "Labels came after this run was sealed, so its files and any gate do not know of them. "
        "`harness rescore` under the same config makes a run that does."
    )
    said = report.headline if compared.results.manifest.mixed_depths else headline(later)
    return later.model_copy(update={"headline": said, "notes": notes})


def _instrument(instrument: Instrument) -> InstrumentReport:
    return InstrumentReport(
        hash=instrument.hash,
        depth=instrument.depth,
        parts=instrument.parts,
    )


def _run_info(manifest: Manifest) -> RunInfo:
    fields = manifest.model_dump(include=set(RunInfo.model_fields))
    return RunInfo(**fields, imported=manifest.origin.kind == "import")


def _repeats(manifest: Manifest) -> int:
    return manifest.repeats // (reruns_of(manifest) if manifest.kind == "noise" else 1)
