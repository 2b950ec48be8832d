"""The worker of a run: plays a case with several arms side by side, then scores them together."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from harness.core.case import Case
from harness.core.config.roles import AgentArm
from harness.core.config.root import Config
from harness.core.errors import CallError
from harness.core.hashing import content_hash, derive_seed
from harness.core.manifest import ArmInfo, Setup
from harness.core.messages import is_blank, reply_text, tool_calls_in
from harness.core.rule_targets import TOOL_USES_READ, RuleTargets
from harness.core.session import (
    ARM_FAULTS,
    SIMULATOR_FAULTS,
    EndReason,
    ScoredSession,
    Session,
    SessionKey,
)
from harness.models.calls import Calls
from harness.models.pool import Models
from harness.rollout.agents import Agent, Declarations, ModelAgent, SessionEnded, StateLost
from harness.rollout.arm_turn import ArmPlayer
from harness.rollout.environments import Environments
from harness.rollout.opening import NO_ARM, with_opening
from harness.rollout.play import Play
from harness.rollout.session_tools import SessionTools
from harness.rollout.shown_calls import ShownCalls, marked_tools
from harness.rollout.tool_sources import mcp_servers, own_environments, tools_part
from harness.rollout.tools import Tool, load_tools
from harness.rollout.user_agents import FunctionAgent, load_agent
from harness.rollout.users import AnySimulator, BriefedUser, open_user
from harness.runner.known_tools import known_tools
from harness.runner.plan import arm_identity, role_of, tool_cassette
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import Scoring, open_scoring
from harness.runner.worker import WorkerContext
from harness.scoring.scorer import score_sessions
from harness.scoring.target_search import with_rule_targets
from harness.store.cassette import Cassette
from harness.store.journal import CallKey

MakeAgent = Callable[[Calls, Case, Declarations], Agent]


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
    agents: dict[str, MakeAgent]
    simulator: AnySimulator | None
    functions: list[Tool]
    environments: list[Environments]
    cassette: Cassette | None
    scoring: Scoring

    async def do(self, item: WorkItem) -> None:
        journal, seed = self.context.journal, self.context.config.seed
        # A Ray worker that was started again is dealt items that it may have finished.
        calls = [self.context.calls(key) for key in item.keys if not journal.is_finished(key)]
        try:
            item = item._replace(case=await self._with_opening(item.case, calls))
        except SessionEnded as ended:
            sessions = [_unplayed(item.case, each, ended.reason, ended.error) for each in calls]
        else:
            # Whichever arm goes first may use up something that all share, so no arm always does.
            order = sorted(calls, key=lambda each: derive_seed(seed, *each.journal.key))
            playing = {each: asyncio.ensure_future(self._play(item, each)) for each in order}
            sessions = await asyncio.gather(*map(playing.__getitem__, calls))
        kept = [i for i, session in enumerate(sessions) if session.is_scorable]
        scored = await score_sessions(
            self.scoring.scorers, item.case, [sessions[i] for i in kept], [calls[i] for i in kept]
        )
        scores = dict(zip(kept, scored, strict=True))
        for index, session in enumerate(sessions):
            self.context.reuse.note_session(session.key, _failed_or_was_silent(session))
            if role := _role_at_fault(session):
                calls[index].mark_turn_failed(session.end_turn, role)
            result = ScoredSession(session, scores.get(index, []), calls[index].finish())
            is_held = item.is_on_trial and _lost_to_another_role(result)
            journal.finish(session.key, result, provisional=result.retryable or is_held)

    async def _with_opening(self, case: Case, of_arms: Sequence[Calls]) -> Case:
        if not (case.needs_opening and of_arms):
            return case
        assert self.simulator is not None, "checked when the run is planned"
        first = of_arms[0]
        calls = self.context.calls(first.journal.key._replace(arm=NO_ARM))
        try:
            return await with_opening(case, self.simulator, calls)
        except SessionEnded:
            calls.mark_turn_failed(0, "user")
            raise
        finally:
            usage = calls.finish()
            if first.journal.key.arm == next(iter(self.context.config.arms)):
                first.usage += usage  # so that the one call is counted once

    async def _play(self, item: WorkItem, calls: Calls) -> Session:
        config = self.context.config
        is_an_agent = isinstance(config.arms[calls.journal.key.arm], AgentArm)
        if config.environment and is_an_agent and calls.journal.earlier:
            calls.journal.restart()  # its own tools may have changed the environment, unrecorded
        session, used_before = None, len(calls.usage)
        try:
            async with AsyncExitStack() as stack:
                tools = await self._open_tools(item.case, calls, stack)
                session = await self._play_with(tools, item, calls)
        except StateLost:
            calls.restart(used_before)
            return await self._play(item, calls)
        except CallError as failure:  # an environment could not be set up, or closed
            reason, error = EndReason(failure.cause), str(failure)
            if session is None:
                return _unplayed(item.case, calls, reason, error)
            if session.end_reason not in ARM_FAULTS:  # an exclusion must not hide those
                return replace(session, end_reason=reason, completed=None, error=error)
        return session

    async def _open_tools(self, case: Case, calls: Calls, stack: AsyncExitStack) -> SessionTools:
        seed = calls.seed(CallKey(0, "environment"))
        live = [await stack.enter_async_context(e.open(case, seed)) for e in self.environments]
        tools = SessionTools(case, self.functions, live, self.cassette, calls.journal)
        await tools.repeat_logged_calls()
        return tools

    async def _play_with(self, tools: SessionTools, item: WorkItem, calls: Calls) -> Session:
        case, arm, config = item.case, calls.journal.key.arm, self.context.config
        agent = self.agents[arm](calls, case, [each.declaration for each in tools.offered.values()])
        environment = tools.environments[-1].value if config.environment else None
        player = ArmPlayer(case, config.arms[arm], agent, tools, environment)
        user = BriefedUser(case.user, self.simulator, self.scoring.evaluator, calls)
        session = await Play(case, player, user, self.scoring.evaluator, calls).to_depth(item.depth)
        known = known_tools((each.declaration for each in tools.all.values()), config)
        shown = RuleTargets([], [])
        if isinstance(agent, FunctionAgent) and session.turns:
            shown = agent.shown.targets(case, tools.all, config.agent_tools)
        if calls.read_tool_uses:
            shown.found.append(TOOL_USES_READ)
        return with_rule_targets(session, case, known, shown)


def _unplayed(case: Case, calls: Calls, reason: EndReason, error: str | None) -> Session:
    return Session(
        *calls.journal.key,
        messages=case.messages,
        history_length=len(case.messages),
        turns=[],
        end_reason=reason,
        end_turn=0,
        error=error,
    )


def _role_at_fault(session: Session) -> str | None:
    if session.end_reason in ARM_FAULTS:
        return "arm"
    return "user" if session.end_reason in SIMULATOR_FAULTS else None


def _failed_or_was_silent(session: Session) -> bool:
    turns = (session.messages[turn.start : turn.end] for turn in session.turns)
    was_silent = any(is_blank(reply_text(each)) and not tool_calls_in(each) for each in turns)
    return was_silent or session.end_reason in ARM_FAULTS


def _lost_to_another_role(result: ScoredSession) -> bool:
    has_no_verdict = any(score.error == "invalid_verdict" for score in result.scores)
    return has_no_verdict or result.session.end_reason in SIMULATOR_FAULTS


async def open_rollout_worker(
    arms: Sequence[str], requirements: SuiteRequirements, context: WorkerContext
) -> RolloutWorker:
    """Open and check the arms, the simulated user, the tools and the scorers."""
    config = context.config
    infos, agents = {}, {}
    for name in arms:
        infos[name], agents[name] = await open_arm(config, context.models, name, requirements)
    simulator = None
    if config.user and requirements.simulates(config):
        simulator = await open_user(context.models, config.user, config.folder)
    scoring = await open_scoring(context, requirements, None)
    if cassette := tool_cassette(config):
        context.stack.enter_context(cassette)
    # A server's slot is waited for first, so that no environment is open in vain.
    environments = [mcp_servers(config, context.journal.folder)] if config.mcp else []
    environments += [own_environments(config)] if config.environment else []
    for each in environments:
        context.stack.push_async_callback(each.aclose)
    tools = tools_part(config, requirements.mcp_tools)
    own = {"user": simulator.part if simulator else None, "tools": tools}
    parts = scoring.parts | {name: part for name, part in own.items() if part}
    setup = Setup(parts=parts, metrics=scoring.metrics, arms=infos, rubric=scoring.rubric)
    functions = list(load_tools(config.tools, config.folder).values())
    return RolloutWorker(
        setup, context, agents, simulator, functions, environments, cassette, scoring
    )


async def open_arm(
    config: Config, models: Models, name: str, requirements: SuiteRequirements
) -> tuple[ArmInfo, MakeAgent]:
    """Check an arm, and return what it is and a function that makes its agent for a session."""
    spec = config.arms[name]
    if isinstance(spec, AgentArm):
        function = load_agent(spec, config.folder)
        hashed = content_hash(arm_identity(spec, config))
        info = ArmInfo(hash=hashed, agent=spec.agent, tier=spec.tier)
        marked = set(marked_tools(spec.agent, config.folder))
        return info, lambda calls, case, offered: FunctionAgent(
            function, spec, case, offered, models.slots, calls, ShownCalls(name, hashed, {*marked})
        )
    checked = await models.open(role_of(name), spec, list(requirements.tools.values()))
    hashed = content_hash(checked.identity)
    info = ArmInfo(hash=hashed, model=spec.model, tier=spec.tier, **checked.details)
    return info, lambda calls, _, offered: ModelAgent(checked.model, offered, calls)
