"""Notices a server that silently cuts a prompt to fit its context, as Ollama does.

The only sign is a count of prompt tokens that is too low. But a low count can also mean cached
tokens that were left out of it, or text that packs well. So a sign is put to the test: the request
is sent again with words added to its oldest message, and a whole prompt's count grows by them.
"""

import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from harness.core.errors import ContextOverflowError, RequestRefusedError
from harness.models.chat import Reply, Request

_SHORTEST_CUT = 1000
"""In bytes. No context is smaller."""
_ADDED_WORDS = 64
_BYTES_PER_TOKEN_AT_MOST = 8
_CASES_REMEMBERED = 4096


class _Prompt(NamedTuple):
    size: int
    fewest_tokens: int
    """What any ordinary text of its words and size comes to."""
    tokens: int


class TruncationCheck:
    def __init__(self) -> None:
        self.greeting_tokens = 0
        """What the server counted at start-up. One that always says the same counts nothing."""
        self.is_known_to_cut = False
        self._largest_whole = 0
        self._latest: OrderedDict[str, _Prompt] = OrderedDict()

    def is_in_doubt(self, request: Request, reply: Reply, case: str) -> bool:
        """Whether the prompt may have been cut. This is quick, since every call asks it."""
        if reply.prompt_tokens in (0, self.greeting_tokens):
            return False
        text = _text_of(request)
        if len(text) < max(_SHORTEST_CUT, reply.prompt_tokens):
            return False
        fewest = max(
            text.count(b" ") - 2 * text.count(b"  "), len(text) // _BYTES_PER_TOKEN_AT_MOST
        )
        now = _Prompt(len(text), fewest, reply.prompt_tokens)
        before = self._latest.pop(case, None)
        self._latest[case] = now
        if len(self._latest) > _CASES_REMEMBERED:
            self._latest.popitem(last=False)
        is_low = now.tokens < fewest or (before is not None and _has_stalled(before, now))
        is_untried = now.size > self._largest_whole
        return (is_low or is_untried) if self.is_known_to_cut else (is_low and is_untried)

    async def was_cut(
        self, request: Request, reply: Reply, ask_briefly: Callable[[Request], Awaitable[Reply]]
    ) -> bool:
        try:
            longer = await ask_briefly(_lengthened(request))
        except (ContextOverflowError, RequestRefusedError):
            return False  # a server that refuses what is too long cuts nothing
        if not longer.prompt_tokens:
            return False
        # Either count may leave out its cached tokens, so the reading that grows most is taken.
        growth = longer.prompt_tokens - reply.prompt_tokens
        if max(growth, growth + longer.cached_tokens - reply.cached_tokens) < _ADDED_WORDS / 2:
            self.is_known_to_cut = True
            return True
        self._largest_whole = max(self._largest_whole, len(_text_of(request)))
        return False


def _text_of(request: Request) -> bytes:
    return "\n".join([each["content"] for each in request.messages]).encode(errors="replace")


def _has_stalled(before: _Prompt, now: _Prompt) -> bool:
    """Whether the count grew by under half of the least that the added text comes to."""
    added = now.fewest_tokens - before.fewest_tokens
    return added > 0 and now.tokens - before.tokens < added / 2


def _lengthened(request: Request) -> Request:
    """Add words where a server cuts first, and start at random, so that none of it is cached."""
    messages = list(request.messages)
    oldest = next((i for i, each in enumerate(messages) if each["role"] != "system"), 0)
    for index, words in (oldest, "and " * _ADDED_WORDS), (0, f"{secrets.token_hex(4)} "):
        messages[index] = {**messages[index], "content": words + messages[index]["content"]}
    return replace(request, messages=messages)
