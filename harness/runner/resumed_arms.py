"""Refuses to go on with a run if an arm's server has had new weights since its first replies."""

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
from harness.rollout.tools import load_tools
from harness.runner.drift import may_drift, new_weights, open_live_models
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
    loaded = load_tools(config.tools, config.folder) if config.tools else {}
    tools = [tool.declaration for tool in loaded.values()]
    async with open_live_models(config) as models:
        model = (await models.open(role_of(name), marked(arm), tools)).model

        async def ask(position: int, calls: Calls) -> Answer:
            request = Request(prompt(plan.suite[position].messages, arm.system_prompt), tools)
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
        if reply := journal.of_session(key).earlier.get(_FIRST_CALL):
            yield position, key, _as_answer(reply["text"], reply["tool_calls"])
        elif (result := journal.result(key)) and (session := result["session"])["turns"]:
            said = session["messages"][session["history_length"]]
            yield position, key, _as_answer(said["content"], said.get("tool_calls", []))


def _as_answer(text: str, calls: list[ToolCall]) -> Answer:
    """Leave out the ids of tool calls, which servers draw at random."""
    functions = (call["function"] for call in calls)
    return Answer.of(text + "".join(each["name"] + each["arguments"] for each in functions))
