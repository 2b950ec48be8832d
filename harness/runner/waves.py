"""Plays what a journal still lacks of a plan. Arms that take turns on the GPUs come in waves."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial

from harness.core.case import Case
from harness.core.display import say
from harness.core.errors import MeasurementError
from harness.core.manifest import RunKind
from harness.models.serving.launch import serve
from harness.models.serving.plan import Wave
from harness.runner.baseline import baseline_outlook
from harness.runner.exclusions import Exclusions
from harness.runner.noted import manifest_of, note_setup
from harness.runner.plan import Plan, WorkItem, role_of
from harness.runner.pool import SERVER_LOGS, Crew, open_crew, serving_plan
from harness.runner.progress import Progress
from harness.runner.rollout_worker import PlayJob
from harness.runner.stopping import as_stopped, blocks_before_the_last
from harness.store.journal import Journal


async def play_waves(plan: Plan, exclusions: Exclusions, ray: str | None, kind: RunKind) -> None:
    config, journal = plan.config, exclusions.journal
    folder = journal.folder.parent
    left = Counter(key.arm for key in plan.sessions() if not journal.is_finished(key))
    if not left:
        return
    total = sum(1 for _ in plan.sessions())
    serving = serving_plan(config, plan.standing_roles, plan.model_arms)
    with Progress("sessions", total, total - left.total()) as progress:
        async with serve(serving.standing, folder / SERVER_LOGS) as standing:
            for wave in serving.waves:
                arms = [arm for arm in _arms_in(wave, serving.waves, plan) if left[arm]]
                if not arms:
                    continue
                job = PlayJob(arms, plan.needs, plan.simulates)
                async with (
                    serve(wave.servers, folder / SERVER_LOGS) as served,
                    open_crew(job, config, journal, standing | served, ray) as crew,
                ):
                    note_setup(folder, crew.setup)
                    if kind == "run" and (outlook := baseline_outlook(plan, crew.setup.parts)):
                        say(outlook)
                    await _play_wave(plan, arms, crew, exclusions, progress)


def _arms_in(wave: Wave, waves: list[Wave], plan: Plan) -> list[str]:
    """Agents need no server, so they join the first wave."""
    with_agents = wave is waves[0]
    return [
        arm
        for arm in plan.config.arms
        if role_of(arm) in wave.arms or (with_agents and role_of(arm) not in plan.model_arms)
    ]


async def _play_wave(
    plan: Plan, arms: list[str], crew: Crew, exclusions: Exclusions, progress: Progress
) -> None:
    journal, folder = crew.journal, crew.journal.folder.parent

    async def play(part: Plan) -> None:
        units = partial(_unfinished, part, arms, journal)
        await exclusions.work_and_retry(crew, units, progress, len(arms))

    if plan.looks:
        for block in blocks_before_the_last(plan, arms, journal, manifest_of(plan, folder, "run")):
            await play(block)
            if exclusions.too_many and not exclusions.accept:
                raise MeasurementError(
                    f"{len(journal.provisional):,} sessions failed, too many to take a look. "
                    "The same --out retries them, and --accept-exclusions goes on without them"
                )
    await play(as_stopped(plan, folder))


def _unfinished(
    plan: Plan, arms: Collection[str], journal: Journal
) -> Iterator[tuple[WorkItem, Case]]:
    for unit in plan.units():
        left = [key.arm for key in unit.keys if key.arm in arms and not journal.is_finished(key)]
        if left:
            yield unit._replace(arms=tuple(left)), plan.suite[unit.position]
