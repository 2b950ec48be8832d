"""Finds at start-up which of the harness's defaults a server refuses.

Servers word their refusals in too many ways to tell from the words, and some quote the whole
request. So a refused greeting is sent with no defaults at all, and they are put back one by one.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence

from harness.core import jsonio
from harness.core.config.model import ModelSpec
from harness.core.errors import RequestRefusedError

Greet = Callable[[Collection[str]], Awaitable[None]]
"""Sends a short greeting without these defaults."""


async def refused_defaults(greet: Greet, defaults: Sequence[str]) -> set[str]:
    """The defaults to do without. A refusal that is not about them is raised."""
    if await _is_taken(greet, ()):
        return set()
    refused = set(defaults)
    await greet(refused)
    for name in reversed(defaults):  # the last matters most, and some are refused only together
        if await _is_taken(greet, refused - {name}):
            refused.remove(name)
    return refused


async def _is_taken(greet: Greet, dropped: Collection[str]) -> bool:
    try:
        await greet(dropped)
    except RequestRefusedError:
        return False
    return True


def what_to_change(spec: ModelSpec, refusal: str) -> str:
    """Name the lines of the role's config that a refusal is about, as an ending for its message."""
    given: dict[str, str] = {
        name: f"`{name}: {value:g}`"
        for name in ("temperature", "top_p", "max_tokens")
        if name in spec.model_fields_set and (value := getattr(spec, name)) is not None
    }
    for name, value in spec.extra_body.items():
        if value is not None:
            given[name] = f"`{name}: {jsonio.dumps(value).decode()}` in `extra_body`"
    lines = [line for name, line in given.items() if re.search(rf"\b{re.escape(name)}\b", refusal)]
    if lines:
        return f". Change or remove {' or '.join(lines)}"
    return f". The config sets {', '.join(given.values())}" if given else ""
