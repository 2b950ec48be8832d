"""Notices a server that silently cuts a prompt to fit its context, as Ollama does.

The only sign is a count of prompt tokens that is too low. But a low count can also mean cached
tokens that were left out of it, or text that packs well. So a sign is put to the test: the request
is sent again with words added to its oldest message, and a whole prompt's count grows by them.
"""

import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from harness.core.errors import ContextOverflowError, RequestRefusedError
from harness.models.chat import Reply, Request

_SHORTEST_CUT = 1000
"""In characters. No context is smaller."""
_ADDED_WORDS = 64
# Characters for each token: the most that prose usually has, and the most that is believed.
_USUAL_PACKING, _TIGHTEST_PACKING = 5, 8
_CASES_REMEMBERED = 4096


class TruncationCheck:
    def __init__(self) -> None:
        self.greeting_tokens = 0
        """What the server counted at start-up. One that always says the same counts nothing."""
        self.is_known_to_cut = False
        self._largest_whole = 0
        self._latest: OrderedDict[str, tuple[int, int]] = OrderedDict()
        """By case, the characters and tokens of its last prompt."""

    def is_in_doubt(self, request: Request, reply: Reply, case: str) -> bool:
        """Whether the prompt may have been cut. This is quick, since every call asks it."""
        tokens, size = reply.prompt_tokens, _size(request)
        if size < _SHORTEST_CUT or tokens in (0, self.greeting_tokens):
            return False
        size_before, tokens_before = self._latest.pop(case, (0, 0))
        self._latest[case] = size, tokens
        if len(self._latest) > _CASES_REMEMBERED:
            self._latest.popitem(last=False)
        added = size - size_before
        has_stalled = added > 0 and (tokens - tokens_before) * _TIGHTEST_PACKING < added
        is_low = has_stalled or (tokens * _USUAL_PACKING < size and _is_too_few(tokens, request))
        is_untried = size > self._largest_whole
        is_due = (is_low or is_untried) if self.is_known_to_cut else (is_low and is_untried)
        # A prompt with fewer bytes than tokens has lost none.
        return is_due and tokens < len(_text_of(request).encode(errors="replace"))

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
        self._largest_whole = max(self._largest_whole, _size(request))
        return False


def _size(request: Request) -> int:
    return sum([len(each["content"]) for each in request.messages])


def _text_of(request: Request) -> str:
    return "\n".join(each["content"] for each in request.messages)


def _is_too_few(tokens: int, request: Request) -> bool:
    text = _text_of(request)
    return tokens * _TIGHTEST_PACKING < len(text) or tokens < len(text.split())


def _lengthened(request: Request) -> Request:
    """Add words where a server cuts first, and start at random, so that none of it is cached."""
    messages = list(request.messages)
    oldest = next((i for i, each in enumerate(messages) if each["role"] != "system"), 0)
    for index, words in (oldest, "and " * _ADDED_WORDS), (0, f"{secrets.token_hex(4)} "):
        messages[index] = {**messages[index], "content": words + messages[index]["content"]}
    return replace(request, messages=messages)
