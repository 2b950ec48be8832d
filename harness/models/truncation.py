"""Notices a server or a proxy that silently cuts a prompt to fit, as Ollama does.

A server is tried with made-up conversations that are larger than the real ones so far:

- One that refuses what is too long for its model cuts nothing. That costs no model work, so it is
  tried first where the server says how long that is.
- One that counts too few tokens has cut some. From then on, a real prompt is sent again with words
  added to each message, and a whole prompt's count grows by them.
- One that gives no count, or the original one, is found out by a code word that its model repeats
  from a short conversation and not from the long one. A weak model forgets too, so the server must
  also accept more text in that place than a model can read. From then on, a real prompt is taken
  as cut if a code word is lost from a made-up one of its size.
"""

import asyncio
import math
import secrets
import string
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from harness.core.errors import CallError, ContextOverflowError, RequestRefusedError
from harness.models.chat import Reply, Request, Send
from harness.models.made_up import (
    PLACES,
    filler,
    first_lost,
    made_up,
    places_not_named,
    repeats_code_words,
    with_every_code_word,
)

_MANY_WORDS = 64
_FEW_WORDS = 4
_TOO_MANY_WORDS = 2**18
"""More than the context of any model that is weak enough to forget a code word."""
_SAMPLE = 1000  # characters; reading all of a prompt takes longer than serialising it
_ONE_TOKEN_EACH = (string.digits + string.punctuation + "\n").encode()
# Chinese and the like take 0.7 to 1.5 tokens a character. Too low a guess would let a cut pass.
_STARTS_A_WIDE_CHARACTER = bytes(range(0xE0, 0x100))
# A template's own tokens could hide a small loss, so a made-up conversation whose count is at least
# this share of its words vouches only for prompts up to a smaller share of its size.
_LEAST_COUNTED, _VOUCHED_FOR = 0.9, 0.75


class _Sign(Enum):
    """What gives a cut away, on a server that has made one."""

    LOW_COUNT = auto()
    LOST_CODE_WORD = auto()


class TruncationCheck:
    """`ask` sends a request, with a short limit on the reply unless the request has its own."""

    def __init__(self) -> None:
        self.greeting_tokens = 0
        """What the server counted at start-up. One that always says the same counts nothing."""
        self.context: int | None = None
        """The most tokens that the server says it takes."""
        self._sign: _Sign | None = None
        self._repeats_code_words: bool | None = None
        # The largest prompts that are known to arrive whole. No limit is below these.
        self._whole_messages: float = 2
        self._whole_tokens: float = 250
        self._cut_sizes: list[tuple[int, int]] = []
        # A command may run several event loops, and a lock serves only one.
        self._locks = defaultdict[asyncio.AbstractEventLoop, asyncio.Lock](asyncio.Lock)

    async def was_cut(self, request: Request, reply: Reply, ask: Send) -> bool:
        messages = len(request.messages)
        tokens = max(reply.prompt_tokens, _estimated_tokens(request))
        while not self._is_whole(messages, tokens):
            if self._sign is _Sign.LOW_COUNT:
                if self._has_a_count(reply) and await _count_fails_to_grow(request, reply, ask):
                    return True
                self._note_whole(messages, tokens)
                continue
            async with self._locks[asyncio.get_running_loop()]:
                if self._is_whole(messages, tokens):
                    break  # another call has found out in the meantime
                if self._sign is None:
                    await self._try_larger(request, reply, tokens, ask)
                elif self._sign is _Sign.LOST_CODE_WORD:
                    if await self._loses_a_code_word(request, tokens, ask):
                        return True
                    self._note_whole(messages, tokens)
        return False

    async def _try_larger(self, request: Request, real: Reply, tokens: int, ask: Send) -> None:
        messages = max(2 * len(request.messages), 8) + 1
        if self.context:
            if await _refuses(made_up(request, messages, self.context + 1, {}), ask):
                self._note_whole(_VOUCHED_FOR * messages, math.inf)
                return
            self.context = None
        if not self._has_a_count(real) and not await self._can_repeat(request, ask):
            self._note_whole(math.inf, math.inf)  # nothing could show a cut
            return
        words = max(2 * tokens if tokens > self._whole_tokens else 0, _MANY_WORDS * messages)
        try:
            self._sign = await self._sign_of_a_cut(request, messages, words, ask)
        except ContextOverflowError:  # a server that refuses what is too long cuts nothing
            self._note_whole(_VOUCHED_FOR * messages, math.inf)
        except CallError:
            self._sign = _Sign.LOW_COUNT  # real prompts may be answered all the same
        else:
            if self._sign is None:
                self._note_whole(_VOUCHED_FOR * messages, _VOUCHED_FOR * words)

    async def _sign_of_a_cut(
        self, request: Request, messages: int, words: int, ask: Send
    ) -> _Sign | None:
        trial = _uncached(with_every_code_word(request, messages, words))
        reply = await ask(replace(trial, max_tokens=None))
        if await self._counts_too_few(request, reply, words, ask):
            return _Sign.LOW_COUNT
        if not places_not_named(reply) or not await self._can_repeat(request, ask):
            return None
        if reply.finish_reason == "length":
            reply = await ask(trial)
        place = await first_lost(request, messages, words, places_not_named(reply), ask)
        if place is None:
            return None
        try:
            reply = await ask(made_up(request, messages, words, {place: filler(_TOO_MANY_WORDS)}))
        except CallError as error:  # servers refuse this much in many ways
            raise ContextOverflowError(str(error)) from None
        is_told = await self._counts_too_few(request, reply, _TOO_MANY_WORDS, ask)
        return _Sign.LOW_COUNT if is_told else _Sign.LOST_CODE_WORD

    async def _loses_a_code_word(self, request: Request, tokens: int, ask: Send) -> bool:
        """Try a made-up conversation that is as large as the request."""
        messages = len(request.messages)
        least = sum(len(each["content"].split()) for each in request.messages)
        words = max(tokens - self.greeting_tokens, least, 1)
        if any(messages >= m and words >= w for m, w in self._cut_sizes):
            return True
        with suppress(ContextOverflowError, RequestRefusedError):
            if await first_lost(request, messages, words, PLACES, ask) is not None:
                self._cut_sizes.append((messages, words))
                return True
        return False

    async def _counts_too_few(self, request: Request, reply: Reply, words: int, ask: Send) -> bool:
        most_for_the_template = reply.prompt_tokens - _LEAST_COUNTED * words
        if not self._has_a_count(reply) or self.greeting_tokens <= most_for_the_template:
            return False
        # With thinking off, the template may add less than it did to the greeting.
        empty = await ask(_uncached(made_up(request, 1, 1, {})))
        return empty.prompt_tokens > most_for_the_template

    async def _can_repeat(self, request: Request, ask: Send) -> bool:
        if self._repeats_code_words is None:
            self._repeats_code_words = await repeats_code_words(request, ask)
        return self._repeats_code_words

    def _has_a_count(self, reply: Reply) -> bool:
        return reply.prompt_tokens not in (0, self.greeting_tokens)

    def _is_whole(self, messages: int, tokens: int) -> bool:
        return messages <= self._whole_messages and tokens <= self._whole_tokens

    def _note_whole(self, messages: float, tokens: float) -> None:
        self._whole_messages = max(self._whole_messages, messages)
        self._whole_tokens = max(self._whole_tokens, tokens)


async def _refuses(request: Request, ask: Send) -> bool:
    try:
        await ask(request)
    except CallError as error:
        return isinstance(error, ContextOverflowError)
    return False


async def _count_fails_to_grow(request: Request, reply: Reply, ask: Send) -> bool:
    messages = len(request.messages)
    try:
        longer = await ask(_uncached(_with_words(request, _MANY_WORDS)))
        # Either count may leave out its cached tokens, so the reading that grows most is taken.
        growth = longer.prompt_tokens - reply.prompt_tokens
        growth += max(0, longer.cached_tokens - reply.cached_tokens)
        if not longer.prompt_tokens or growth >= _MANY_WORDS * (messages - 0.5):
            return False
        # The prompt may only just fit, so that it was the added words that overflowed.
        longer = await ask(_with_words(request, _FEW_WORDS))
    except (ContextOverflowError, RequestRefusedError):
        return False
    growth = longer.prompt_tokens - reply.prompt_tokens
    return not messages - 0.5 <= growth / _FEW_WORDS <= messages * 2


def _estimated_tokens(request: Request) -> int:
    """A rough count, since the server's own leaves out what it has cut."""
    text = "\n".join([each["content"] for each in request.messages])
    step = len(text) // _SAMPLE | 1  # odd, or "1 2 3" could read as nothing but spaces
    sample = text[::step].encode(errors="replace")
    in_words = len(sample.translate(None, _ONE_TOKEN_EACH))
    wide = len(sample) - len(sample.translate(None, _STARTS_A_WIDE_CHARACTER))
    return step * (len(sample) - in_words + (in_words + 3 * wide) // 4)


def _with_words(request: Request, count: int) -> Request:
    """Add words to each message, at its end, where they leave its own tokens as they were."""
    messages = [each.copy() for each in request.messages]
    for each in messages:
        each["content"] += " and" * count
    return replace(request, messages=messages, max_tokens=None)


def _uncached(request: Request) -> Request:
    """Start at random, since some servers leave cached tokens out of their count."""
    first = request.messages[0].copy()
    first["content"] = f"{secrets.token_hex(4)} {first['content']}"
    return replace(request, messages=[first, *request.messages[1:]])
