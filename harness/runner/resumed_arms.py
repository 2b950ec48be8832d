"""Refuses to go on with a run if an arm's server has had new weights since its first replies."""

import asyncio
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import islice

from harness.core.config.roles import ModelArm
from harness.core.errors import MeasurementError
from harness.core.hashing import derive_seed
from harness.core.messages import ToolCall
from harness.core.session import SessionKey
from harness.models.calls import Calls
from harness.models.chat import Request
from harness.rollout.history import prompt
from harness.runner.drift import may_drift, new_weights, open_live_models
from harness.runner.known_tools import offered_in
from harness.runner.plan import Plan, role_of
from harness.runner.rechecks import MOST_STORED, Answer, Asker, Recheck, marked, texts_agree
from harness.store.journal import CallKey, Journal
from harness.store.run_folder import RunFolder

_FIRST_CALL = CallKey(0, "arm", 0)


async def refuse_changed_arms(plan: Plan, folder: RunFolder) -> None:
    """Ask each arm that declares no `revision` for some of its journalled first replies again."""
    for name, arm in plan.config.arms.items():
        if isinstance(arm, ModelArm) and may_drift(plan.config, role_of(name)) and not arm.revision:
            keys = (key for key in plan.sessions() if key.arm == name)
            is_done = all(map(folder.journal.is_finished, keys))
            # An arm that has played all its sessions needs no server any more.
            with suppress(MeasurementError) if is_done else nullcontext():
                if not await _still_answers(plan, name, arm, folder.journal):
                    raise new_weights(folder, role_of(name), arm.model)


async def _still_answers(plan: Plan, name: str, arm: ModelArm, journal: Journal) -> bool:
    config = plan.config
    if not (drawn := list(islice(_first_replies(plan, name, journal), MOST_STORED))):
        return True
    known = list(plan.requirements.tools.values())
    one_at_a_time = asyncio.Lock()
    async with open_live_models(config) as models:
        model = (await models.open(role_of(name), marked(arm), known)).model

        async def ask(position: int, calls: Calls) -> Answer:
            case = plan.suite[position]
            async with one_at_a_time:  # it may make an environment
                tools = await offered_in(case, config, plan.requirements)
            history = case.messages
            if case.needs_opening:
                played = journal.result(calls.journal.key)["session"]
                history = played["messages"][: played["history_length"]]
            request = Request(prompt(history, arm.system_prompt), tools)
            reply = await calls.ask(model, _FIRST_CALL, request)
            return _as_answer(reply.text, reply.tool_calls)

        stored = [
            Recheck(key, partial(ask, position), key, config.seed, answer)
            for position, key, answer in drawn
        ]
        return await texts_agree(Asker(role_of(name)), [], stored)


def _first_replies(
    plan: Plan, arm: str, journal: Journal
) -> Iterator[tuple[int, SessionKey, Answer]]:
    """Give them in the order of a hash, each with its case's position."""
    own = ((at, key) for at, keys in plan.sessions_by_case() for key in keys if key.arm == arm)
    for position, key in sorted(own, key=lambda each: derive_seed(*each[1])):
        result = journal.result(key)
        has_turns = result and result["session"]["turns"]
        if not has_turns and plan.requirements.opening and plan.suite[position].needs_opening:
            continue  # only a played session shows the opening that the reply answered
        if reply := journal.of_session(key).earlier.get(_FIRST_CALL):
            yield position, key, _as_answer(reply["text"], reply["tool_calls"])
        elif has_turns:
            session = result["session"]
            said = session["messages"][session["history_length"]]
            yield position, key, _as_answer(said["content"], said.get("tool_calls", []))


def _as_answer(text: str, calls: list[ToolCall]) -> Answer:
    """Leave out the ids of tool calls, which servers draw at random."""
    functions = (call["function"] for call in calls)
    return Answer.of(text + "".join(each["name"] + each["arguments"] for each in functions))
