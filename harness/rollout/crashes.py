"""Decides whose fault it is when an agent raises, and writes down where it did."""

import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import pydantic_core

from harness.core.errors import ContextOverflowError, Unavailable
from harness.core.session import EndReason
from harness.files.usercode import describe
from harness.models.protocols.failures import (
    AccessError,
    QuotaError,
    TransientError,
    error_inside,
    error_kind,
)
from harness.rollout.agents import SessionEnded

_CLIENTS = r"openai|anthropic|google\.genai|litellm|groq|mistralai|cohere|ollama|botocore"
_PROVIDERS_CODE = re.compile(rf"({_CLIENTS}|langchain_openai|agents\.models\.openai\w+)\b")
_PROVIDERS_ERROR = re.compile(rf"({_CLIENTS}|pydantic_ai|langchain\w*)\b")
_NO_ANSWER = re.compile("Connect|Timeout|Transport|RateLimit|Throttling|Unavailable")
_HTTP_LIBRARY = re.compile(r"(requests|httpx\d?|aiohttp|urllib|http\.client)\b")
_NO_CONNECTION = re.compile("Connect|Disconnected|ClientOSError|ReadError|RemoteProtocolError")
_NOT_THE_AGENTS_DOING = (401, 429, 502, 503, 504)
"""Of the statuses from an agent's own API. A 500 is how that agent crashes."""
_ERROR_IN_A_BODY = re.compile(r"(?:^ValueError: |has no choices.*)\{.*?'code': '?([45]\d\d)\b")
"""How LangChain and the Agents SDK quote an error that a gateway sent with status 200."""
_UNREADABLE_ANSWER = ("ModelInvalidResponseError", "ModelEmptyResponseError")
"""What Pydantic AI raises for a status 200 with no reply in it. Its `body` may hold an error."""
_WRONG_LOOP = re.compile("to a different (event )?loop|^Event loop is closed")
_HARNESS = str(Path(__file__).parents[1])
_MOST_FRAMES, _MOST_CAUSES = 30, 5


def end_reason_of(raised: BaseException, *, was_handled: bool = False) -> EndReason:
    """`server_error` for an outage, and otherwise the way in which the arm failed.

    An HTTP error that a framework handled is a tool's answer, such as that a link is dead.
    """
    for error in _with_causes(raised):
        if isinstance(error, SessionEnded):
            return error.reason
        status = _providers_status(error)
        kind = None if status is None else error_kind(status, describe(error))
        if isinstance(error, Unavailable) or kind in (TransientError, QuotaError, AccessError):
            return EndReason.SERVER_ERROR
        if _is_an_http_outage(error) and not was_handled:
            return EndReason.SERVER_ERROR
        if kind is ContextOverflowError:
            return EndReason.ARM_CONTEXT_OVERFLOW
    return EndReason.ARM_ERROR


def mixes_event_loops(raised: BaseException) -> bool:
    """Whether it comes of a client that two loops have used, which strikes any arm by chance."""
    errors = (each for each in _with_causes(raised) if isinstance(each, RuntimeError))
    return any(_WRONG_LOOP.search(str(each)) for each in errors)


def _is_an_http_outage(error: BaseException) -> bool:
    """Whether an HTTP library says that a service is down or busy. A slow one is not down."""
    if not _HTTP_LIBRARY.match(type(error).__module__):
        return False
    response = getattr(error, "response", None)
    if status := getattr(response, "status_code", None) or getattr(error, "status", None):
        return status in _NOT_THE_AGENTS_DOING
    names = (each.__name__ for each in (type(error), type(getattr(error, "reason", None))))
    return any(map(_NO_CONNECTION.search, names))


def _providers_status(error: BaseException) -> int | None:
    """The HTTP status of a model provider's failure, 0 if it gave no answer, or else None.

    Some clients let the errors of their HTTP library through, which only the traceback shows.
    """
    frames = traceback.walk_tb(error.__traceback__)
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
    if not (
        _PROVIDERS_ERROR.match(type(error).__module__) or any(map(_PROVIDERS_CODE.match, modules))
    ):
        return None
    for name in ("status_code", "code"):
        if isinstance(status := getattr(error, name, None), int) and status >= 400:
            return status
    if type(error).__name__ in _UNREADABLE_ANSWER:
        body = getattr(error, "body", None)
        return error_inside(pydantic_core.to_json(body, serialize_unknown=True))[0]
    if quoted := _ERROR_IN_A_BODY.search(describe(error)):
        return int(quoted[1])
    return 0 if any(_NO_ANSWER.search(each.__name__) for each in type(error).__mro__) else None


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it, since frameworks wrap what they catch."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ if error.__suppress_context__ else error.__context__


def with_traceback(raised: BaseException) -> str:
    """The error and its causes, each above its frames. Lines of source could hold a key."""
    if isinstance(raised, SessionEnded):
        return raised.error or ""
    parts = []
    for error in _with_causes(raised):
        frames = [
            f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}'
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(_HARNESS)
        ]
        heading = ["Traceback (most recent call last):"] if frames else []
        parts.append("\n".join([describe(error), *heading, *frames[-_MOST_FRAMES:]]))
    return "\nCaused by ".join(parts)
