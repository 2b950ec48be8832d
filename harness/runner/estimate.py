"""A dry run: every check that starts no server, and how much work the run would be."""

from collections import Counter
from functools import partial

from harness.core.config.root import Cassettes
from harness.core.instrument import Part
from harness.models.serving.plan import ServingPlan
from harness.runner.baseline import baseline_outlook
from harness.runner.loop import run_async
from harness.runner.plan import Plan, role_of
from harness.runner.pool import open_pool, serving_plan
from harness.runner.rollout_worker import open_rollout_worker
from harness.runner.spending import Spending, calls_of_session, calls_with_baseline, in_words
from harness.scoring.rubric import read_rubric
from harness.store.run_folder import RunFolder


class RunEstimate(Spending):
    """Counts hold if no session ends early, without tool steps, resamples and `ask` rules."""

    suite_hash: str
    cases: int
    sessions: int
    turns: int
    calls: dict[str, int]
    """By role."""
    judge_mode: str | None
    """None if there is no judge, or if it is not up until the run starts it."""
    baseline: str | None
    """For a run that is compared with a pinned one, whether it will be."""
    cut_by_depth: str | None
    """The scripts and constraints that the depth cuts, in words."""
    serving: ServingPlan

    def describe(self) -> list[str]:
        return [
            f"The run can start. Suite {self.suite_hash}: {self.cases:,} cases, "
            f"{self.sessions:,} sessions, up to {self.turns:,} turns.",
            f"Calls, if no session ends early and without tool steps: {in_words(self.calls)}.",
            *super().describe(),
            *([self.cut_by_depth] if self.cut_by_depth else []),
            *([f"The judge answers in `{self.judge_mode}` mode."] if self.judge_mode else []),
            *([self.baseline] if self.baseline else []),
            *self.serving.describe(),
        ]


def estimate(plan: Plan) -> RunEstimate:
    config = plan.config
    serving = serving_plan(config, plan.standing_roles, plan.model_arms)
    servers = [*serving.standing, *(server for wave in serving.waves for server in wave.servers)]
    waiting = {role for server in servers for role in server.roles}
    parts = run_async(_check(plan, waiting))
    unknown = waiting | ({"rubric", "calibration"} if "judge" in waiting else set())
    copies = len(config.arms) * config.repeats
    criteria = read_rubric(config).criteria if config.judge else ()
    calls: Counter[str] = Counter()
    for entry, turns in zip(plan.suite.entries, plan.most_turns(), strict=True):
        calls.update(calls_of_session(plan, entry, turns, criteria))
    outlook = baseline_outlook(plan, plan.instrument(parts), unknown)
    return RunEstimate.of(
        *calls_with_baseline(plan, outlook.new_cases),
        suite_hash=plan.suite.part.hash,
        cases=len(plan.suite),
        sessions=len(plan.suite) * copies,
        turns=calls["arm"] * copies,
        calls={role: count * copies for role, count in calls.items() if count},
        judge_mode=str(parts["judge"].details["mode"]) if "judge" in parts else None,
        baseline=outlook.said,
        cut_by_depth=plan.cut_by_depth,
        serving=serving,
    )


async def _check(plan: Plan, waiting: set[str]) -> dict[str, Part]:
    """Opens what a run would, except the models that wait for a vLLM server."""
    config = plan.config.model_copy(update=dict.fromkeys(waiting & {"user", "judge"}))
    if config.cassettes.record:
        config = config.model_copy(update={"cassettes": Cassettes()})
    arms = [name for name in config.arms if role_of(name) not in waiting]
    factory = partial(open_rollout_worker, arms, plan.requirements)
    with RunFolder.temporary() as folder:
        async with open_pool(factory, config, folder.journal, {}) as pool:
            return pool.setup.parts
