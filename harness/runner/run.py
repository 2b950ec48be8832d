"""From a plan to a sealed run: plays what the folder's journal still lacks, and reports on it.

Arms that must take turns on the GPUs are played in waves, one set of servers after another.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.analysis.result import Report
from harness.core.display import Progress, say
from harness.core.errors import HarnessError, MeasurementError
from harness.core.manifest import Setup
from harness.core.session import EndReason, ScoredSession, Session
from harness.models.serving.launch import serve
from harness.models.serving.plan import Wave
from harness.models.trials import remembering_trials
from harness.runner.baseline import baseline_outlook, wanted_pin
from harness.runner.changed_arms import refuse_changed_arms, withdraw_changed_arms
from harness.runner.dependencies import LoggingFiles, check_resume, log_model_files, with_files
from harness.runner.drift import note_checked_setup
from harness.runner.loop import run_async
from harness.runner.new_cases import NewCases, refuse_a_stand_in
from harness.runner.plan import Plan, role_of
from harness.runner.pool import WorkerPool, Workload, open_pool, serving_plan, too_many_failed
from harness.runner.repeating import repeated_report
from harness.runner.resumed_scores import refuse_other_scores
from harness.runner.reuse import allow_reuse
from harness.runner.rollout_worker import WorkItem, open_rollout_worker
from harness.runner.sealing import manifest_of, report_and_seal, stored_report
from harness.runner.stopping import as_stopped, blocks_before_the_last
from harness.store.journal import Journal
from harness.store.run_folder import RunFolder
from harness.store.sealed import is_sealed
from harness.store.tables import Row


@remembering_trials()
def execute_plan(
    plan: Plan, out: Path, *, ray: str | None = None, accept_exclusions: bool = False
) -> Report:
    """Play and score what the folder lacks, report, and seal unless a retry could mend the run."""
    with RunFolder.claim(out) as folder:
        if folder.is_sealed:
            report = stored_report(out, plan.inputs, plan.config)
            return run_async(repeated_report(folder, plan.config, report))
        folder.begin({"command": "run", **plan.inputs})
        check_resume(folder, plan.config)
        say(f"Working in {out}")
        if cut := plan.cut_by_depth:
            say(cut)
        settled = folder.journal.has_result if accept_exclusions else folder.journal.is_finished
        if not all(map(settled, as_stopped(plan, folder).sessions())):
            run_async(_play_waves(as_stopped(plan, folder), folder, ray, accept_exclusions))
        plan = as_stopped(plan, folder)
        folder.write_tables(plan.suite, _every_result(plan, folder.journal))
        manifest = with_files(manifest_of(plan, folder), folder, plan.config)
        if pin := wanted_pin(plan.config, manifest, out):
            _play_new_cases(
                baseline_outlook(plan, manifest.instrument, pin=pin).new_cases, plan, ray
            )
        return report_and_seal(
            folder, manifest, plan.config, pin, plan.sessions_per_arm, accept_exclusions
        )


def _play_new_cases(new: NewCases | None, plan: Plan, ray: str | None) -> None:
    if new and not is_sealed(new.folder):
        try:
            run_async(refuse_a_stand_in(new, plan))
            execute_plan(new.plan, new.folder, ray=ray)
        except HarnessError as error:
            say(f"The pinned arm could not play the new cases, so they are left out: {error}")


@contextmanager
def saying_how_to_resume(out: Path) -> Iterator[None]:
    """Name the folder when work is interrupted, since the user may not have chosen it."""
    try:
        yield
    except (KeyboardInterrupt, MeasurementError):
        if not is_sealed(out):
            say(f"To go on, repeat the command with --out {out}")
        raise


async def _play_waves(plan: Plan, folder: RunFolder, ray: str | None, accept: bool) -> None:
    config, journal = plan.config, folder.journal
    if folder.state.setup:
        for arm in await refuse_changed_arms(plan, folder):
            await refuse_other_scores(plan, folder, arm, partial(_play_waves, ray=ray, accept=True))
    left = Counter(key.arm for key in plan.sessions() if not journal.is_finished(key))
    total = sum(1 for _ in plan.sessions())
    folder.note_plan(plan.run_id, total)
    serving = serving_plan(config, plan.standing_roles, plan.model_arms)
    with Progress("sessions", total, total - left.total()) as progress:
        async with serve(serving.standing, folder.server_logs) as standing:
            for wave in serving.waves:
                arms = [arm for arm in _arms_in(wave, serving.waves, plan) if left[arm]]
                if not arms:
                    continue
                opening = partial(open_rollout_worker, arms, plan.requirements)
                factory = LoggingFiles(opening, plan.requirements.functions)
                async with (
                    serve(wave.servers, folder.server_logs) as served,
                    open_pool(factory, config, journal, standing | served, ray) as pool,
                ):
                    setup = await note_checked_setup(config, folder, pool.setup, plan.suite)
                    log_model_files(folder, config, [*setup.parts, *map(role_of, arms)])
                    grants = allow_reuse(config, folder, setup)
                    await withdraw_changed_arms(plan, folder, setup, grants)
                    if outlook := baseline_outlook(plan, plan.instrument(setup.parts)).said:
                        say(outlook)
                    await _play_wave(plan, arms, pool, folder, progress, accept)


def _arms_in(wave: Wave, waves: list[Wave], plan: Plan) -> list[str]:
    """List the arms of a wave. Agents need no server, so they join the first."""
    with_agents = wave is waves[0]
    return [
        arm
        for arm in plan.config.arms
        if role_of(arm) in wave.arms or (with_agents and role_of(arm) not in plan.model_arms)
    ]


async def _play_wave(
    plan: Plan,
    arms: list[str],
    pool: WorkerPool[Setup, WorkItem],
    folder: RunFolder,
    progress: Progress,
    accept_exclusions: bool,
) -> None:
    turns = sum(plan.most_turns()) / len(plan.suite)
    calls = {"arm": turns, **pool.setup.scoring_calls(turns)}

    async def play(part: Plan) -> None:
        unfinished = partial(_unfinished, part, arms, folder.journal)
        on_trial = None if accept_exclusions else WorkItem.put_on_trial
        workload = Workload(unfinished, plan.sessions_per_arm, len(arms), calls, on_trial)
        await pool.work(workload, progress)

    for block in blocks_before_the_last(plan, arms, folder):
        await play(block)
        failed = folder.journal.provisional
        if too_many_failed(failed, plan.sessions_per_arm, plan.config) and not accept_exclusions:
            raise MeasurementError(
                f"{len(failed):,} sessions failed, too many to take a look. "
                "The same --out retries them, and --accept-exclusions goes on without them"
            )
    await play(as_stopped(plan, folder))


def _unfinished(plan: Plan, arms: Collection[str], journal: Journal) -> Iterator[WorkItem]:
    for position, keys in plan.sessions_by_case():
        if left := [key for key in keys if key.arm in arms and not journal.is_finished(key)]:
            yield WorkItem(plan.suite[position], plan.depths[position], left)


def _every_result(plan: Plan, journal: Journal) -> Iterator[Row | ScoredSession]:
    """Give each planned session exactly once, however often and wherever it was played."""
    for position, keys in replace(plan, stopping=None).sessions_by_case():
        for key in keys:
            if not plan.plays(key.arm, position):
                yield ScoredSession(Session(*key, [], 0, [], EndReason.SKIPPED, 0))
            elif journal.has_result(key):
                yield journal.result(key)
            else:
                lack = f"{journal.folder} lacks {key.arm} on case {key.case_id}"
                raise MeasurementError(f"{lack}; the same --out resumes")
