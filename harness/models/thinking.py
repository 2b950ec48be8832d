"""Lets a thinking model play any role, with no settings.

The judge and the simulated user are asked not to think, wherever the server takes that switch. If
one thinks all the same, and runs out of tokens, it is asked again with more.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from harness.core.config.model import ModelSpec
from harness.core.errors import (
    BlockedError,
    CassetteMissError,
    ContextOverflowError,
    RequestRefusedError,
)
from harness.models.chat import GREETING, ChatModel, Reply, Request, Send

ROOM_TO_THINK = 8192
"""In tokens, for a retry after a reply was cut off at the default limit."""
_LESS_ROOM = 1024
_GLIMPSE = 16  # tokens
_OWN_CHOICES = {"enable_thinking", "thinking", "thinking_budget", "reasoning", "reasoning_effort"}

Ask = Callable[[Request, int], Awaitable[Reply]]
"""Sends a request, as the attempt with this number."""


class Thinking(Enum):
    LEFT_ALONE = auto()
    """The user chose for themselves, or the server refuses the switch."""
    ASKED_OFF = auto()
    """The server takes the switch, and nothing shows that it matters."""
    TURNED_OFF = auto()

    @property
    def is_switched_off(self) -> bool:
        return self is not Thinking.LEFT_ALONE

    @property
    def identity(self) -> dict[str, str]:
        """What it adds to the instrument. A switch that changes nothing makes no new one."""
        return {"thinking": "off"} if self is Thinking.TURNED_OFF else {}


def without_thinking(extra_body: Mapping[str, Any]) -> dict[str, Any]:
    """Add the variables that turn a chat template's thinking off. The user's own values win."""
    own = extra_body.get("chat_template_kwargs", {})
    if not isinstance(own, dict):
        return dict(extra_body)
    off = {"enable_thinking": False, "thinking": False}
    return {**extra_body, "chat_template_kwargs": off | own}


async def try_switch(model: ChatModel, spec: ModelSpec) -> Thinking:
    """Find out whether to send the switch that turns thinking off."""
    variables = spec.extra_body.get("chat_template_kwargs", {})
    if not isinstance(variables, dict) or _OWN_CHOICES & {*spec.extra_body, *variables}:
        return Thinking.LEFT_ALONE
    greeting = Request([GREETING], skip_thinking=True, max_tokens=_GLIMPSE)
    try:
        await model.chat(greeting, seed=0)
    except (RequestRefusedError, CassetteMissError):
        return Thinking.LEFT_ALONE
    return Thinking.ASKED_OFF


async def with_its_effect(switch: Thinking, model: ChatModel, request: Request) -> Thinking:
    """Find out whether the switch changes how a request is answered, from its first tokens."""

    async def glimpse(skip_thinking: bool) -> Reply:
        return await model.chat(
            replace(request, skip_thinking=skip_thinking, max_tokens=_GLIMPSE), seed=0
        )

    if not switch.is_switched_off:
        return switch
    with suppress(RequestRefusedError):  # as by a server that will not cut a thought short
        off, on = await glimpse(True), await glimpse(False)
        if on.reasoning and not off.reasoning:
            return Thinking.TURNED_OFF
        # A block that the template opens shows only in the prompt's length. That is measured
        # twice, since behind a router or a cache it can vary by itself.
        lengths = off.prompt_tokens, on.prompt_tokens
        if lengths[0] != lengths[1]:
            off, on = await glimpse(True), await glimpse(False)
            if lengths == (off.prompt_tokens, on.prompt_tokens):
                return Thinking.TURNED_OFF
    return switch


async def ask_with_room(
    ask: Ask, request: Request, attempt: int, spec: ModelSpec, was_cut_off: bool
) -> Reply:
    """Ask, with room to think if an earlier attempt was cut off and the user set no limit."""
    if was_cut_off and "max_tokens" not in spec.model_fields_set:
        try:
            return await ask(replace(request, max_tokens=ROOM_TO_THINK), attempt)
        except BlockedError:
            raise
        except (RequestRefusedError, ContextOverflowError):
            pass  # it is more than this server allows
    return await ask(request, attempt)


class OpenedBlocks:
    """Finds out whether a model's replies begin inside a block that its chat template has opened.

    From a server with no reasoning parser, such a reply has no marker at all until the block
    closes. So one that is cut off before then looks like an answer.
    """

    def __init__(self) -> None:
        self._opens: dict[tuple[bool, int], bool] = {}
        self._one_at_a_time = asyncio.Lock()

    async def sorted_out(self, request: Request, reply: Reply, ask: Send) -> Reply:
        """The reply, with its text as its reasoning if that is what it is."""
        if reply.began_in_a_block:
            self._opens[_conditions(request)] = True
        is_in_doubt = reply.finish_reason == "length" and reply.text and not reply.reasoning
        # A caller that sets a limit of its own, or asks for one token, expects to be cut off.
        if not is_in_doubt or request.max_tokens or request.choices:
            return reply
        if self._opens.get(_conditions(request)) or await self._try(request, ask):
            return replace(reply, text="", reasoning=reply.text.strip())
        return reply

    async def _try(self, request: Request, ask: Send) -> bool:
        """Greet the model, and again under the system prompt, which may turn its thinking off."""
        system = [each for each in request.messages[:1] if each["role"] == "system"]
        for messages in [GREETING], [*system, GREETING]:
            greeting = Request(messages, skip_thinking=request.skip_thinking)
            async with self._one_at_a_time:
                if (conditions := _conditions(greeting)) not in self._opens:
                    found = await _begins_in_a_block(greeting, ask)
                    self._opens.setdefault(conditions, found)
            if not self._opens[conditions]:
                return False
        return True


def _conditions(request: Request) -> tuple[bool, int]:
    """What a template goes by when it opens a block: the switch, and the system prompt."""
    first = request.messages[0]
    return request.skip_thinking, hash(first["content"] if first["role"] == "system" else "")


async def _begins_in_a_block(greeting: Request, ask: Send) -> bool:
    for room in ROOM_TO_THINK, _LESS_ROOM:
        with suppress(RequestRefusedError, ContextOverflowError):
            return (await ask(replace(greeting, max_tokens=room))).began_in_a_block
    return False
