"""Decides whose fault it is when an arm's server refuses a request.

Servers word their refusals in too many ways to tell from the words. So the request is sent once
more with harmless text in place of all that the arm wrote. If the server takes that, the arm's
output was the cause.
"""

import re
from collections.abc import Sequence

from harness.core.errors import BlockedError, OutputBlockedError, RequestRefusedError
from harness.core.messages import Message, ToolCall
from harness.core.session import EndReason
from harness.models.chat import tool_call
from harness.rollout.arm_turn import ArmPlayer
from harness.rollout.history import prompt
from harness.store.journal import CallKey

_VALID_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


async def end_reason_for(
    refusal: RequestRefusedError, player: ArmPlayer, messages: Sequence[Message], turn: int
) -> EndReason:
    """The end reason of a session whose `messages` the arm's server has just refused."""
    if isinstance(refusal, OutputBlockedError) or await _arm_caused_it(player, messages, turn):
        return EndReason.ARM_OUTPUT_REFUSED
    return EndReason.USER_BLOCKED if isinstance(refusal, BlockedError) else EndReason.SERVER_ERROR


async def _arm_caused_it(player: ArmPlayer, messages: Sequence[Message], turn: int) -> bool:
    logged = len(player.case.messages)
    control = [*messages[:logged], *map(_harmless, messages[logged:])]
    if control == list(messages):
        return False
    try:
        history = prompt(control, player.arm.system_prompt)
        await player.agent.step(history, CallKey(turn, "arm", "control"))
    except RequestRefusedError as refusal:
        return isinstance(refusal, OutputBlockedError)  # then the request itself was taken
    return True


def _harmless(said: Message) -> Message:
    """Keep the message's shape, since a server that refuses the shape is set up badly."""
    if said["role"] != "assistant":
        return said
    if "tool_calls" not in said:
        return {**said, "content": "OK."}
    calls = [_without_arguments(call) for call in said["tool_calls"]]
    return {**said, "content": "OK." if said["content"] else "", "tool_calls": calls}


def _without_arguments(call: ToolCall) -> ToolCall:
    name = call["function"]["name"]
    return tool_call(call["id"], name if _VALID_TOOL_NAME.fullmatch(name) else "tool", "{}")
