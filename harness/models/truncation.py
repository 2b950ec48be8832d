"""Notices a server or a proxy that silently cuts a prompt to fit, as Ollama does.

The only sign is a count of prompt tokens that is too low, and the true count of a real prompt is
not known. So the server is sent a made-up conversation of a known number of words, twice as large
as the real ones so far. If that comes back short, real prompts are put to the test: one is sent
again with words added to each message, and a whole prompt's count grows by them.
"""

import asyncio
import math
import secrets
import string
from dataclasses import replace

from harness.core.errors import CallError, ContextOverflowError, RequestRefusedError
from harness.core.messages import message
from harness.models.chat import GREETING, Reply, Request, Send

_WORD = " and"  # at least one token, for any tokenizer
_MANY_WORDS = 64
_FEW_WORDS = 4
_SAMPLE = 1000  # characters; reading all of a prompt takes longer than serialising it
_ONE_TOKEN_EACH = (string.digits + string.punctuation + "\n").encode()
# A template's own tokens could hide a small loss, so a made-up conversation whose count is at least
# this share of its words vouches only for prompts up to a smaller share of its size.
_LEAST_COUNTED, _VOUCHED_FOR = 0.9, 0.75


class TruncationCheck:
    def __init__(self) -> None:
        self.greeting_tokens = 0
        """What the server counted at start-up. One that always says the same counts nothing."""
        self._may_cut = False
        # The largest prompts that are known to arrive whole. No limit is below these.
        self._whole_messages: float = 2
        self._whole_tokens: float = 250
        self._one_at_a_time = asyncio.Lock()

    async def was_cut(self, request: Request, reply: Reply, ask: Send) -> bool:
        if reply.prompt_tokens in (0, self.greeting_tokens):
            return False
        messages = len(request.messages)
        tokens = max(reply.prompt_tokens, _estimated_tokens(request))
        while messages > self._whole_messages or tokens > self._whole_tokens:
            if self._may_cut:
                if await _lost_some(request, reply, ask):
                    return True
                self._note_whole(messages, tokens)
            else:
                async with self._one_at_a_time:
                    await self._try_larger(request, tokens, ask)
        return False

    async def _try_larger(self, request: Request, tokens: int, ask: Send) -> None:
        needs_length = tokens > self._whole_tokens
        if self._may_cut or not (needs_length or len(request.messages) > self._whole_messages):
            return  # another call has found out in the meantime
        messages = max(2 * len(request.messages), 8)
        words = max(2 * tokens // messages if needs_length else 0, _MANY_WORDS)
        least, template = _LEAST_COUNTED * messages * words, self.greeting_tokens
        try:
            counted = (await ask(_made_up(request, messages, words))).prompt_tokens
            if counted - template < least:  # with thinking off, the template may add less
                template = (await ask(_made_up(request, 0, 0))).prompt_tokens
        except ContextOverflowError:  # a server that refuses what is too long cuts nothing
            self._note_whole(math.inf if words == _MANY_WORDS else 0, math.inf)
            return
        except CallError:
            self._may_cut = True
            return
        if counted - template < least:
            self._may_cut = True
        else:
            self._note_whole(_VOUCHED_FOR * messages, _VOUCHED_FOR * messages * words)

    def _note_whole(self, messages: float, tokens: float) -> None:
        self._whole_messages = max(self._whole_messages, messages)
        self._whole_tokens = max(self._whole_tokens, tokens)


def _made_up(request: Request, messages: int, words: int) -> Request:
    exchange = [message("user", _WORD * words), message("assistant", _WORD * words)]
    return _uncached(replace(request, messages=[*exchange * (messages // 2), GREETING]))


async def _lost_some(request: Request, reply: Reply, ask: Send) -> bool:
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
    return step * (len(sample) - in_words + in_words // 4)


def _with_words(request: Request, count: int) -> Request:
    """Add words to each message, at its end, where they leave its own tokens as they were."""
    messages = [each.copy() for each in request.messages]
    for each in messages:
        each["content"] += _WORD * count
    return replace(request, messages=messages)


def _uncached(request: Request) -> Request:
    """Start at random, since some servers leave cached tokens out of their count."""
    first = request.messages[0].copy()
    first["content"] = f"{secrets.token_hex(4)} {first['content']}"
    return replace(request, messages=[first, *request.messages[1:]])
