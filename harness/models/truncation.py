"""Notices a server that silently cuts a prompt to fit its context, as Ollama does.

The only sign is a count of prompt tokens that is too low. But a low count can also mean cached
tokens that were left out of it, or text that packs well. So a sign is put to the test: the request
is sent again with words added to its oldest message, and a whole prompt's count grows by them.
"""

import secrets
import string
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from harness.core.errors import ContextOverflowError, RequestRefusedError
from harness.models.chat import Reply, Request

_SHORTEST_CUT = 1000
"""In characters. No context is smaller."""
_ADDED_WORDS = 64
_FEW_WORDS = 4
_CONTEXT_STEP = 1024
"""Contexts are usually a multiple of this many tokens."""
_ONE_TOKEN_EACH = (string.digits + string.punctuation + "\n").encode()
# Characters for each token: the most that prose usually has, and the most that is believed.
_USUAL_PACKING, _TIGHTEST_PACKING = 5, 8
_CASES_REMEMBERED = 4096


class TruncationCheck:
    def __init__(self) -> None:
        self.greeting_tokens = 0
        """What the server counted at start-up. One that always says the same counts nothing."""
        self.is_known_to_cut = False
        # The most of each measure among the prompts that were found whole.
        self._largest_whole = self._most_counted = self._most_estimated = 0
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
        if self.is_known_to_cut:
            # A shorter text can have more tokens, if it is in digits or in Chinese.
            is_untried = is_untried or tokens > self._most_counted
            is_due = is_low or is_untried or _estimated_tokens(request) > self._most_estimated
        else:
            is_due = (is_low or tokens % _CONTEXT_STEP == 0) and is_untried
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
            if not await _only_just_fits(request, reply, ask_briefly):
                return True
        self._largest_whole = max(self._largest_whole, _size(request))
        self._most_counted = max(self._most_counted, reply.prompt_tokens)
        self._most_estimated = max(self._most_estimated, _estimated_tokens(request))
        return False


async def _only_just_fits(
    request: Request, reply: Reply, ask_briefly: Callable[[Request], Awaitable[Reply]]
) -> bool:
    """Whether there is room for a few words, so that it was the added ones that overflowed."""
    try:
        longer = await ask_briefly(_with_words(request, _FEW_WORDS))
    except (ContextOverflowError, RequestRefusedError):
        return False
    return _FEW_WORDS / 2 <= longer.prompt_tokens - reply.prompt_tokens <= _FEW_WORDS * 2


def _estimated_tokens(request: Request) -> int:
    """A rough count, which is only compared with others of its kind."""
    text = _text_of(request).encode(errors="replace")
    in_words = len(text.translate(None, _ONE_TOKEN_EACH))
    return len(text) - in_words + in_words // 4


def _size(request: Request) -> int:
    return sum([len(each["content"]) for each in request.messages])


def _text_of(request: Request) -> str:
    return "\n".join(each["content"] for each in request.messages)


def _is_too_few(tokens: int, request: Request) -> bool:
    text = _text_of(request)
    return tokens * _TIGHTEST_PACKING < len(text) or tokens < len(text.split())


def _with_words(request: Request, count: int) -> Request:
    """Add words where a server cuts first."""
    oldest = next((i for i, each in enumerate(request.messages) if each["role"] != "system"), 0)
    return _prefixed(request, oldest, "and " * count)


def _lengthened(request: Request) -> Request:
    """Add words, and start at random, so that none of it is cached."""
    return _prefixed(_with_words(request, _ADDED_WORDS), 0, f"{secrets.token_hex(4)} ")


def _prefixed(request: Request, index: int, words: str) -> Request:
    messages = list(request.messages)
    messages[index] = {**messages[index], "content": words + messages[index]["content"]}
    return replace(request, messages=messages)
