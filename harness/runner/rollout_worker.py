"""The job of a run: play a unit's sessions side by side, then score them together."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.core.case import Case
from harness.core.config.roles import AgentArm
from harness.core.hashing import content_hash
from harness.core.instrument import Metric, Part
from harness.core.manifest import ArmInfo
from harness.core.session import ScoredSession, Session
from harness.files import usercode
from harness.models.calls import Calls
from harness.rollout.agents import Agent, Declarations, FunctionAgent, ModelAgent
from harness.rollout.ending import StateLost
from harness.rollout.play import Play
from harness.rollout.simulator import Simulator
from harness.rollout.tools import FunctionTools, Tool, load_tools
from harness.rollout.users import BriefedUser
from harness.runner.plan import WorkItem, arm_identity, role_of, tool_cassette, tools_part
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import Scoring, open_scoring
from harness.runner.worker import Workshop
from harness.scoring.scorer import score_sessions
from harness.store.cassette import Cassette


@dataclass(frozen=True)
class Setup:
    parts: dict[str, Part]
    metrics: list[Metric]
    arms: dict[str, ArmInfo]


@dataclass(frozen=True)
class PlayJob:
    arms: Sequence[str]
    needs: SuiteRequirements
    simulates: bool

    async def __call__(self, workshop: Workshop) -> "Player":
        config = workshop.config
        tools = load_tools(config.tools, config.folder) if config.tools else {}
        declarations = [tool.declaration for tool in tools.values()]
        arms = {name: await _open_arm(workshop, name, declarations) for name in self.arms}
        simulator = None
        if self.simulates and config.user:
            simulator = Simulator(await workshop.models.open("user", config.user), config.user)
        scoring = await open_scoring(workshop, self.needs)
        if cassette := tool_cassette(config):
            workshop.stack.enter_context(cassette)
        own = {"user": simulator and simulator.part, "tools": tools_part(config)}
        parts = scoring.parts | {name: part for name, part in own.items() if part}
        setup = Setup(parts, scoring.metrics, {name: info for name, (info, _) in arms.items()})
        agents = {name: make for name, (_, make) in arms.items()}
        return Player(setup, workshop, agents, simulator, tools, cassette, scoring)


async def _open_arm(
    workshop: Workshop, name: str, tools: Declarations
) -> tuple[ArmInfo, Callable[[Calls], Agent]]:
    config, models = workshop.config, workshop.models
    spec = config.arms[name]
    if isinstance(spec, AgentArm):
        function = usercode.load(spec.agent, config.folder)
        hashed = content_hash(arm_identity(spec, config))
        info = ArmInfo(hash=hashed, agent=spec.agent, tier=spec.tier)
        return info, lambda calls: FunctionAgent(function, spec, tools, models.slots, calls)
    checked = await models.open(role_of(name), spec)
    info = ArmInfo(hash=content_hash(checked.identity), model=spec.model, tier=spec.tier)
    return info, lambda calls: ModelAgent(checked.model, tools, calls)


@dataclass(frozen=True)
class Player:
    setup: Setup
    workshop: Workshop
    agents: dict[str, Callable[[Calls], Agent]]
    simulator: Simulator | None
    tools: dict[str, Tool]
    cassette: Cassette | None
    scoring: Scoring

    async def do(self, work: tuple[WorkItem, Case]) -> int:
        (unit, case), journal = work, self.workshop.journal
        keys = [key for key in unit.keys if not journal.is_finished(key)]
        calls = [Calls(journal.page(key), self.workshop.config.seed) for key in keys]
        sessions = await asyncio.gather(*(self._play(case, unit.depth, each) for each in calls))
        kept = [i for i, session in enumerate(sessions) if session.is_scorable]
        scored = await score_sessions(
            self.scoring.scorers, case, [sessions[i] for i in kept], [calls[i] for i in kept]
        )
        scores = dict(zip(kept, scored, strict=True))
        for index, session in enumerate(sessions):
            result = ScoredSession(session, scores.get(index, []), calls[index].usage)
            journal.finish(session.key, result, provisional=result.retryable)
        return len(unit.arms)

    async def _play(self, case: Case, depth: int, calls: Calls) -> Session:
        arm, evaluator = calls.journal.key.arm, self.scoring.evaluator
        play = Play(
            case,
            self.workshop.config.arms[arm],
            self.agents[arm](calls),
            BriefedUser(case.user, self.simulator, evaluator, calls),
            FunctionTools(self.tools, self.cassette, case.state, calls.journal),
            evaluator,
            calls,
        )
        try:
            return await play.to_depth(depth)
        except StateLost:
            calls.journal.restart()
            calls.usage.clear()
            return await self._play(case, depth, calls)
