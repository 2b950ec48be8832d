"""The worker of a run: plays a case with several arms side by side, then scores them together."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.core.case import Case
from harness.core.config.roles import AgentArm
from harness.core.hashing import content_hash
from harness.core.manifest import ArmInfo, Setup
from harness.core.session import SIMULATOR_FAULTS, ScoredSession, Session, SessionKey
from harness.models.calls import Calls
from harness.rollout.agents import Agent, Declarations, ModelAgent, StateLost
from harness.rollout.arm_turn import ArmPlayer
from harness.rollout.play import Play
from harness.rollout.session_state import SessionState
from harness.rollout.tools import FunctionTools, Tool, load_tools
from harness.rollout.user_agents import FunctionAgent, load_agent
from harness.rollout.users import BriefedUser, Simulator, open_simulator
from harness.runner.known_tools import known_tools
from harness.runner.plan import arm_identity, role_of, tool_cassette, tools_part
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import Scoring, open_scoring
from harness.runner.worker import WorkerContext
from harness.scoring.rule_names import KnownTools
from harness.scoring.scorer import score_sessions
from harness.scoring.target_search import with_rule_targets
from harness.store.cassette import Cassette


class WorkItem(NamedTuple):
    """One repeat of a case, with a key for each arm that is to play it."""

    case: Case
    depth: int
    keys: Sequence[SessionKey]
    is_on_trial: bool = False
    """Whether the run may yet stop because every session fails, so that no failure is final."""

    def put_on_trial(self) -> "WorkItem":
        return self._replace(is_on_trial=True)


@dataclass(frozen=True)
class RolloutWorker:
    setup: Setup
    context: WorkerContext
    agents: dict[str, Callable[[Calls, Case], Agent]]
    simulator: Simulator | None
    tools: dict[str, Tool]
    known_tools: KnownTools
    cassette: Cassette | None
    scoring: Scoring

    async def do(self, item: WorkItem) -> None:
        journal = self.context.journal
        # A Ray worker that was started again is dealt items that it may have finished.
        calls = [self.context.calls(key) for key in item.keys if not journal.is_finished(key)]
        sessions = await asyncio.gather(*(self._play(item, each) for each in calls))
        kept = [i for i, session in enumerate(sessions) if session.is_scorable]
        scored = await score_sessions(
            self.scoring.scorers, item.case, [sessions[i] for i in kept], [calls[i] for i in kept]
        )
        scores = dict(zip(kept, scored, strict=True))
        for index, session in enumerate(sessions):
            result = ScoredSession(session, scores.get(index, []), calls[index].usage)
            is_held = item.is_on_trial and _lost_to_another_role(result)
            journal.finish(session.key, result, provisional=result.retryable or is_held)

    async def _play(self, item: WorkItem, calls: Calls) -> Session:
        case, arm, evaluator = item.case, calls.journal.key.arm, self.scoring.evaluator
        tools = FunctionTools(self.tools, self.cassette, SessionState(case.state), calls.journal)
        agent = self.agents[arm](calls, case)
        player = ArmPlayer(case, self.context.config.arms[arm], agent, tools)
        user = BriefedUser(case.user, self.simulator, evaluator, calls)
        play = Play(case, player, user, evaluator, calls)
        try:
            return with_rule_targets(await play.to_depth(item.depth), case, self.known_tools)
        except StateLost:
            calls.journal.restart()
            calls.usage.clear()
            return await self._play(item, calls)


def _lost_to_another_role(result: ScoredSession) -> bool:
    has_no_verdict = any(score.error == "invalid_verdict" for score in result.scores)
    return has_no_verdict or result.session.end_reason in SIMULATOR_FAULTS


async def open_rollout_worker(
    arms: Sequence[str], requirements: SuiteRequirements, context: WorkerContext
) -> RolloutWorker:
    """Open and check the arms, the simulated user, the tools and the scorers."""
    config = context.config
    tools = load_tools(config.tools, config.folder) if config.tools else {}
    declarations = [tool.declaration for tool in tools.values()]
    infos, agents = {}, {}
    for name in arms:
        infos[name], agents[name] = await _open_arm(context, name, declarations)
    simulator = None
    if config.user and requirements.simulates(config):
        simulator = await open_simulator(context.models, config.user)
    scoring = await open_scoring(context, requirements)
    if cassette := tool_cassette(config):
        context.stack.enter_context(cassette)
    own = {"user": simulator.part if simulator else None, "tools": tools_part(config)}
    parts = scoring.parts | {name: part for name, part in own.items() if part}
    setup = Setup(parts=parts, metrics=scoring.metrics, arms=infos, rubric=scoring.rubric)
    return RolloutWorker(
        setup, context, agents, simulator, tools, known_tools(config), cassette, scoring
    )


async def _open_arm(
    context: WorkerContext, name: str, tools: Declarations
) -> tuple[ArmInfo, Callable[[Calls, Case], Agent]]:
    """Check an arm, and return what it is and a function that makes its agent for a session."""
    config, models = context.config, context.models
    spec = config.arms[name]
    if isinstance(spec, AgentArm):
        function = load_agent(spec, config.folder)
        hashed = content_hash(arm_identity(spec, config))
        info = ArmInfo(hash=hashed, agent=spec.agent, tier=spec.tier)
        return info, lambda calls, case: FunctionAgent(
            function, spec, case, tools, models.slots, calls
        )
    checked = await models.open(role_of(name), spec, tools)
    hashed = content_hash(checked.identity)
    info = ArmInfo(hash=hashed, model=spec.model, tier=spec.tier, **checked.details)
    return info, lambda calls, _: ModelAgent(checked.model, tools, calls)
