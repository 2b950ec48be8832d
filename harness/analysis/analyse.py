"""From a run's numbers to its report.

The numbers are laid out as arrays (`grid`). Each arm is described by itself (`arms`), then paired
with the others (`pairs`, `contrasts`). The gate reads the contrasts, and the headline and the notes
put the finished report into words.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.analysis.arms import describe_arms, total_by_role, total_cost
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.contrasts import all_contrasts
from harness.analysis.endings import session_contrasts
from harness.analysis.gate import decide, gate_obstacles
from harness.analysis.grid import Grid
from harness.analysis.headline import headline
from harness.analysis.human_labels import HumanLabels
from harness.analysis.label_corrections import with_agreement, with_corrections
from harness.analysis.noise import Reruns, reruns_of
from harness.analysis.notes import notes_on, notes_on_judge
from harness.analysis.ranking import rankings
from harness.analysis.result import InstrumentReport, Report, RunInfo, SuiteReport
from harness.analysis.stopping import work_saved
from harness.analysis.unpaired import unpaired_arms, unpaired_contrasts, unpaired_notes
from harness.analysis.validity import invalid_reasons
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.errors import ExitCode
from harness.core.manifest import Manifest
from harness.store.results import Results

NO_BASELINE = "There is no baseline to compare with: add an arm, or pin a run (`harness pin`)."
_LIMITS_ALONE = "To go by the gate's limits alone, set `analysis.baseline` to `first_arm`."
_MIXED_DEPTHS = (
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
    """Compare the arms, apply the gate, and return the report.

    `noise` holds reruns of the baseline arm on at least these cases and turns. `no_baseline` says
    why a baseline that was wanted could not be had, which makes a gate invalid.
    """
    compared = results if isinstance(results, ComparedArms) else ComparedArms.of(results)
    policy = policy or AnalysisSpec()
    human = human or HumanLabels()
    manifest = compared.results.manifest
    if manifest.mixed_depths:  # a mean over mixed depths is no verdict
        compared = replace(compared, pairs=[])
        gate = None
    grid = Grid(compared.results)
    arms = describe_arms(compared, grid)
    invalid = invalid_reasons(compared, arms, policy)
    reruns = Reruns(noise, compared.results, final=policy.turns == "final") if noise else None
    context = AnalysisContext(
        compared, grid, policy, gate, reruns, not invalid, not no_baseline, human.labels
    )
    unpaired = unpaired_arms(context)
    contrasts = [c for c in all_contrasts(context) if (c.baseline, c.candidate) not in unpaired]
    sessions = session_contrasts(context)
    if not invalid:
        contrasts = list(with_corrections(contrasts, grid, human, policy))
    used = manifest.instrument
    instrument = InstrumentReport(hash=used.hash, depth=used.depth, parts=used.parts)
    instrument = with_agreement(instrument, human)

    decision = None
    if gate:
        if invalid:
            obstacles = invalid
        elif gate.needs_a_baseline and (no_baseline or not compared.pairs):
            obstacles = [no_baseline or NO_BASELINE]
        elif no_baseline:  # a pin's checks of endings, and of the judge, would be lost in silence
            obstacles = [f"{no_baseline} {_LIMITS_ALONE}"]
        else:
            obstacles = list(gate_obstacles(context, gate, contrasts, instrument))
        decision = decide(context, gate, contrasts, sessions, obstacles)
    gate_code = decision.exit_code if decision else ExitCode.DONE
    this_run = len(compared.runs) - 1
    own_arms = [arms[name] for name, origin in compared.origins.items() if origin.run == this_run]
    tokens = total_by_role(arm.tokens for arm in own_arms)
    repeats = min(_repeats_per_rerun(each.manifest) for each in compared.runs)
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
            name=used.suite.name,
            scenario_set_hash=used.suite.hash,
            cases=len(grid.case_ids),
            units=grid.units,
        ),
        instrument=instrument,
        metrics=grid.metrics,
        noise_floor=reruns.summary(grid.arms[0], repeats) if reruns else None,
        left_out=compared.left_out,
        played_again=compared.played_again,
        early_stop=work_saved(own_arms),
        baseline=grid.arms[0],
        arms=arms,
        contrasts=contrasts,
        unpaired_contrasts=unpaired_contrasts(context, unpaired),
        session_contrasts=sessions,
        ranking={} if invalid else rankings(contrasts, grid.metrics),
        tokens=tokens,
        cost=total_cost(tokens.values()),
    )
    all_notes = [*notes, *unpaired_notes(report, context), *human.notes, *notes_on(report, context)]
    if no_baseline:
        all_notes.insert(0, no_baseline)
    said = _MIXED_DEPTHS if manifest.mixed_depths and report.valid else headline(report)
    if manifest.origin.kind == "partial":
        said = f"Only a part of the config was played, which decides no gate. {said}"
    if manifest.sample and not gate:
        said = f"Only a sample of the run was rescored, which decides no gate. {said}"
    return report.model_copy(update={"headline": said, "notes": all_notes})


def with_labels(
    report: Report, compared: ComparedArms, policy: AnalysisSpec, human: HumanLabels
) -> Report:
    """A finished report, with the agreement and the labels that have come since."""
    contrasts = report.contrasts
    if report.valid and human.labels:
        contrasts = list(with_corrections(contrasts, Grid(compared.results), human, policy))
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


def _run_info(manifest: Manifest) -> RunInfo:
    fields = manifest.model_dump(include=set(RunInfo.model_fields))
    return RunInfo(**fields, imported=manifest.origin.kind == "import")


def _repeats_per_rerun(manifest: Manifest) -> int:
    return manifest.repeats // (reruns_of(manifest) if manifest.kind == "noise" else 1)
