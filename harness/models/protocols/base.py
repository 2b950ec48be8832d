"""What `HttpModel` needs to know of a wire format."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar

from harness.core.config.model import ModelSpec
from harness.core.errors import CallError, RequestRefusedError
from harness.core.messages import Message
from harness.models.chat import ModelInfo, Reply, Request
from harness.models.endpoint import Endpoint

Ping = Callable[[], Awaitable[Reply]]
"""Sends a short greeting to one replica, with retries."""


class TransientError(CallError):
    """A failure that may be gone in a moment, so the call is retried."""

    retry_after = 0.0


class AccessError(CallError):
    """A wrong address, name or key, or no credit: not the request's fault, and no use retrying."""


class RoleOrderError(RequestRefusedError):
    """The chat template does not take these roles in this order."""


class WireProtocol(ABC):
    """One role's use of a format. It may remember what `check` learns of the server."""

    path: ClassVar[str]
    """Where requests go, below the `base_url`."""
    reply_name: ClassVar[str]
    """What a reply is called in error messages."""

    def __init__(self, spec: ModelSpec, api_key: str | None) -> None:
        self.spec = spec
        self.headers = {"Content-Type": "application/json"}

    @abstractmethod
    def request_body(self, request: Request, seed: int, max_tokens: int | None) -> bytes: ...

    @abstractmethod
    def parse_reply(self, body: bytes, request: Request) -> Reply:
        """Read a reply, or raise a `ValueError` for anything that is not a finished one."""

    @abstractmethod
    async def check(self, replica: Endpoint, ping: Ping) -> ModelInfo:
        """Make sure that the replica answers, and adapt later requests to what it takes."""

    async def count_tokens(self, replica: Endpoint, messages: Sequence[Message]) -> int | None:
        return None

    def error_kind(self, status: int, said: str) -> type[CallError]:
        """Classify a failure. Status 0 is no answer, and 200 an answer that could not be read."""
        if status in (0, 200, 408, 409, 429) or status >= 500:
            return TransientError
        return RequestRefusedError if status in (400, 413, 422) else AccessError
