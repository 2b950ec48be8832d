"""Asks an arm for some stored first replies again, to see whether it is still the same assistant.

A run is not resumed with an arm that has changed. Nor does a `revision` that somebody forgot to
update bring back the old assistant's replies, or let the new one play as the pinned baseline.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness.core.config.roles import AgentArm, ModelArm
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import HarnessError, InputError, MeasurementError
from harness.core.hashing import derive_seed
from harness.core.instrument import Part
from harness.core.manifest import ArmInfo, Setup
from harness.core.messages import Message, tool_calls_in
from harness.core.objects import Live
from harness.core.session import ScoredSession, Session, SessionKey
from harness.files.reads import current_watch
from harness.files.running.call import for_agents
from harness.files.unseen import may_call_a_service
from harness.models.calls import Calls
from harness.models.reuse import Grant, write_grants
from harness.models.trials import tried_once
from harness.rollout.agents import SessionEnded, StateLost
from harness.rollout.history import prompt
from harness.rollout.session_tools import SessionTools
from harness.rollout.tool_sources import own_environments
from harness.rollout.tools import load_tools
from harness.runner.dependencies import reaches_of
from harness.runner.drift import may_drift, new_weights, open_live_models
from harness.runner.plan import Plan, role_of
from harness.runner.rechecks import (
    FIRST_TEXTS,
    MOST_STORED,
    Answer,
    Asker,
    Recheck,
    marked,
    texts_agree,
)
from harness.runner.rollout_worker import open_arm
from harness.store.journal import CallKey, Journal
from harness.store.results import same_cases, stored_cases
from harness.store.run_folder import RunFolder
from harness.store.sealed import read_manifest
from harness.store.tables import read_sessions

_FIRST_CALL = CallKey(0, "arm", 0)
_FIRST_LOOK = 4
"""Fewer than a resume asks for, since every night pays for it."""


class _FirstReply(NamedTuple):
    position: int
    key: SessionKey
    answer: Answer
    history: list[Message] | None = None
    """As it was played, which shows an opening that the simulated user wrote."""


async def refuse_changed_arms(plan: Plan, folder: RunFolder) -> list[str]:
    """Refuse to resume, if an arm that declares no `revision` answers otherwise than it did.

    Returns the arms whose replies vary, and so leave that in doubt.
    """
    in_doubt = []
    for name, arm in _out_of_sight(plan.config).items():
        if arm.revision:
            continue
        is_done = all(folder.journal.is_finished(key) for _, key in plan.sessions_of(name))
        drawn = list(islice(_journalled(plan, name, folder.journal), MOST_STORED))
        # An arm that has played all its sessions needs no server any more.
        with suppress(MeasurementError) if is_done else nullcontext():
            is_same = await _still_answers(plan, name, drawn) if drawn else True
            if is_same is None:
                in_doubt.append(name)
            elif not is_same:
                if isinstance(arm, ModelArm):
                    raise new_weights(folder, role_of(name), arm.model)
                raise InputError(
                    f"{folder.path} was started when {arm.agent} ({role_of(name)}) answered "
                    "differently: name a new --out, or bring back what it called then"
                )
    return in_doubt


async def withdraw_changed_arms(
    plan: Plan, folder: RunFolder, setup: Setup, grants: dict[str, Grant]
) -> None:
    """Neither reuse nor keep the replies of an arm that has changed under its `revision`.

    So all that are kept under one revision are of one assistant, and the oldest stand for them.
    """
    kept = dict(grants)
    for name, arm in setup.arms.items():
        grant = grants.get(role_of(name))
        sources = grant.sources or [] if grant else []
        oldest_first = dict.fromkeys(Path(each).parents[1] for each in reversed(sources))
        if run := await changed_since(plan, name, arm, setup.parts.get("tools"), oldest_first):
            del kept[role_of(name)]
            say(
                f"{name} no longer answers as it did in {run}, so it is not reused: "
                "give it a new `revision`."
            )
    write_grants(folder.path, kept)


async def changed_since(
    plan: Plan, name: str, arm: ArmInfo, tools: Part | None, runs: Iterable[Path]
) -> Path | None:
    """Give the first of these runs that made the plan's requests, if the arm has changed since."""
    for run in runs:
        if drawn := _stored(plan, run, name, arm, tools):
            if not (spec := _out_of_sight(plan.config).get(name)):
                return None
            address = repr(spec.destination()) if isinstance(spec, ModelArm) else None
            check = partial(_still_answers, plan, name, drawn, _FIRST_LOOK)
            asked = read_manifest(run).origin.id, arm.settings_hash, address
            return run if await tried_once(asked, check) is False else None
    return None


def _out_of_sight(config: Config) -> dict[str, AgentArm | ModelArm]:
    """The arms behind which something can change that no hash shows."""
    arms, reaches = {}, reaches_of(config, ())
    for name, arm in config.arms.items():
        if reach := reaches.get(role_of(name)):
            reach.grow(current_watch())
        is_an_object = isinstance(arm, AgentArm) and isinstance(arm.agent, Live)
        if is_an_object or (
            may_call_a_service(reach) if reach else may_drift(config, role_of(name))
        ):
            arms[name] = arm
    return arms


async def _still_answers(
    plan: Plan, name: str, drawn: list[_FirstReply], first_look: int = FIRST_TEXTS
) -> bool | None:
    """Whether the arm gives these replies again, or None if it gives others, which vary."""
    async with _asking(plan, name) as ask:
        seed = plan.config.seed
        stored = [
            Recheck(each.key, partial(ask, each), each.key, seed, each.answer) for each in drawn
        ]
        asker, first = Asker(role_of(name)), stored[:first_look]
        if not await texts_agree(asker, [], stored, first_look):
            return False
        pairs = zip(first, await asker.answers(first), strict=True)
        return all(now.text in (None, each.stored.text) for each, now in pairs) or None


@asynccontextmanager
async def _asking(
    plan: Plan, name: str
) -> AsyncIterator[Callable[[_FirstReply, Calls], Awaitable[Answer]]]:
    """Open an arm, and give a function that has it take a session's first step, and run no tool."""
    config, arm = plan.config, plan.config.arms[name]
    functions = [tool.declaration for tool in load_tools(config.tools, config.folder).values()]
    environments = own_environments(config) if config.environment else None

    async def ask(first: _FirstReply, calls: Calls) -> Answer:
        case, tools = plan.suite[first.position], [*functions, *plan.requirements.mcp_tools]
        async with AsyncExitStack() as stack:
            if environments:
                opening = environments.open(case, calls.seed(CallKey(0, "environment")))
                made = await stack.enter_async_context(opening)
                await SessionTools(case, (), [made], None, calls.journal).repeat_logged_calls()
                tools += (tool.declaration for tool in made.tools.values())
                for_agents.set(made.value)
            offered = [each for each in tools if case.offers(each["function"]["name"])]
            history = prompt(first.history or case.messages, arm.system_prompt)
            try:
                step = await make_agent(calls, case, offered).step(history, _FIRST_CALL)
            except (SessionEnded, StateLost):
                return Answer()
        return _as_answer(step.messages[0])

    if isinstance(arm, ModelArm):
        config = config.model_copy(update={"arms": {name: marked(arm)}})
    async with (
        open_live_models(config) as models,
        aclosing(environments) if environments else nullcontext(),
    ):
        _, make_agent = await open_arm(config, models, name, plan.requirements)
        yield ask


def _journalled(plan: Plan, arm: str, journal: Journal) -> Iterator[_FirstReply]:
    """Give an unfinished run's first replies, in the order of a hash."""
    for position, key in sorted(plan.sessions_of(arm), key=lambda each: derive_seed(*each[1])):
        result = journal.result(key)
        if result and (session := ScoredSession.from_json(result).session).turns:
            yield _first_of(position, session)
        elif not (plan.requirements.opening and plan.suite[position].needs_opening):
            reply = journal.of_session(key).earlier.get(_FIRST_CALL, {})
            if "text" in reply:
                yield _FirstReply(position, key, _as_answer(reply | {"content": reply["text"]}))
            elif "messages" in reply:
                yield _FirstReply(position, key, _as_answer(reply["messages"][0]))


def _stored(
    plan: Plan, run: Path, name: str, arm: ArmInfo, tools: Part | None
) -> list[_FirstReply]:
    """Draw first replies from a sealed run, where this arm had the plan's cases and these tools."""
    try:
        manifest, shared = read_manifest(run), same_cases(stored_cases(run), plan.suite.case_hashes)
        offered = manifest.instrument.tools
        if (offered and offered.settings_hash) != (tools and tools.settings_hash):
            return []
        alike = [n for n, each in manifest.arms.items() if each.settings_hash == arm.settings_hash]
        # An arm may have been renamed, and two deployments of one model have the same hash.
        name_then = name if name in alike else next(iter(alike), None)
        cases = sorted(shared, key=derive_seed)[:MOST_STORED]
        positions = {entry.case_id: at for at, entry in enumerate(plan.suite.entries)}
        return [
            _first_of(positions[each.case_id], each)
            for each in (scored.session for scored in read_sessions(run, cases))
            if each.arm == name_then and each.turns and not each.repeat
        ]
    except (HarnessError, OSError):  # it is unfinished, damaged or gone
        return []


def _first_of(position: int, session: Session) -> _FirstReply:
    *history, reply = session.messages[: session.history_length + 1]
    return _FirstReply(position, session.key, _as_answer(reply), history)


def _as_answer(said: Message) -> Answer:
    """Leave out the ids of tool calls, which servers draw at random."""
    calls = (call["function"] for call in tool_calls_in([said]))
    return Answer.of(said["content"] + "".join(each["name"] + each["arguments"] for each in calls))
