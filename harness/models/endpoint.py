"""One server: its connections, the load that it takes, and whether it is up."""

import asyncio
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, partial
from typing import Any

import aiohttp
from yarl import URL

from harness.core import jsonio
from harness.core.config.model import origin
from harness.models.limits import Slots

LARGEST_RESPONSE = 16 * 2**20
"""In bytes, once decompressed. The longest replies that models give are under 1 MiB."""
_USUAL_RESPONSE = 2**19
_LARGE_RESPONSES_AT_ONCE = 4
OVERLOADED = (429, 503, 529)
_FAILURES_WHEN_DOWN = 3
_SECONDS_DOWN = 2.0
_timeouts = cache(partial(aiohttp.ClientTimeout, sock_connect=10))


@dataclass(slots=True)
class Response:
    status: int
    """0 when no answer came, and then the body says why."""
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    is_too_large: bool = False
    """Whether the body went on past the limit, so that only its start is here."""
    seconds: float = 0.0
    """From sending the request to the end of the answer, or of the wait for it."""

    def field(self, name: str) -> Any:
        """A field of the JSON body, or None, for an answer that not every server gives."""
        try:
            return jsonio.loads(self.body)[name] if self.status == 200 else None
        except (ValueError, LookupError, TypeError):
            return None

    def seconds_to_wait(self) -> float:
        """OpenAI's header is in milliseconds. The standard one is in seconds, or a date."""
        if milliseconds := self.headers.get("retry-after-ms"):
            with suppress(ValueError):
                return max(0.0, float(milliseconds) / 1000)
        if not (retry_after := self.headers.get("Retry-After")):
            return 0.0
        try:
            if retry_after[0].isdigit():
                return float(retry_after)
            return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError):
            return 0.0


_TIMED_OUT = b"timed out"


class Endpoint:
    """Sends requests to one address, for all the roles that use it."""

    def __init__(self, base_url: str, http: aiohttp.ClientSession, overall: Slots, ceiling: int):
        self.url, base = base_url, URL(base_url)
        self.name = origin(base_url)
        self._url_of = cache(partial(_url_below, base))
        long_parts = [part for part in (*base.parts, *base.query.values()) if len(part) >= 12]
        self.secrets = [secret for secret in (base.password, *long_parts) if secret]
        self._http = http
        self._overall_slots = overall
        self._slots = Slots(ceiling)
        self._large_responses = asyncio.Semaphore(_LARGE_RESPONSES_AT_ONCE)
        # Looked up once, and for TLS only: a proxy could read plain HTTP to a server nearby.
        proxied = base.scheme == "https" and not urllib.request.proxy_bypass(base.host or "")
        self._proxy = urllib.request.getproxies().get("https") if proxied else None
        self._in_flight = 0
        self._failures = 0
        self._down_until = 0.0

    @property
    def is_up(self) -> bool:
        return time.monotonic() >= self._down_until

    async def send(
        self, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Response:
        """POST the body to a path below the base URL, or without a body GET it."""
        async with self._slots, self._overall_slots:
            self._in_flight += 1
            sent_at = time.monotonic()
            try:
                async with self._http.request(
                    "GET" if body is None else "POST",
                    self._url_of(path),
                    data=body,
                    headers=headers,
                    timeout=_timeouts(timeout),
                    proxy=self._proxy,
                    allow_redirects=False,  # suite text goes only where the config says
                ) as answer:
                    response = await self._read(answer, sent_at)
            except aiohttp.ConnectionTimeoutError:
                response = Response(0, _TIMED_OUT)
            except TimeoutError:
                response = Response(0, _TIMED_OUT, seconds=timeout)
            except aiohttp.ClientError as error:
                response = Response(0, f"{type(error).__name__}: {error}".encode(errors="replace"))
            finally:
                self._in_flight -= 1
            self._learn_from(response)
            return response

    async def _read(self, answer: aiohttp.ClientResponse, sent_at: float) -> Response:
        status, headers, body = answer.status, answer.headers, answer.content.read_nowait()
        if not answer.content.at_eof():
            body = await _with_more(answer, body, _USUAL_RESPONSE)
        if len(body) > _USUAL_RESPONSE:
            # Or a server that never stops would fill the limit once for each request in flight.
            async with self._large_responses:
                body = await _with_more(answer, body, LARGEST_RESPONSE)
            if len(body) > LARGEST_RESPONSE:
                return Response(status, body[:4096], headers, True)
        return Response(status, body, headers, False, time.monotonic() - sent_at)

    def _learn_from(self, response: Response) -> None:
        status = response.status
        if status in OVERLOADED or response.body is _TIMED_OUT:
            self._slots.shrink(to=self._in_flight)
        elif status == 200:
            self._slots.grow()
        self._failures = self._failures + 1 if status == 0 or status >= 500 else 0
        if self._failures >= _FAILURES_WHEN_DOWN:
            self._down_until = time.monotonic() + _SECONDS_DOWN


async def _with_more(answer: aiohttp.ClientResponse, start: bytes, limit: int) -> bytes:
    """Read on until the answer ends, or is longer than the limit."""
    body = bytearray(start)
    while len(body) <= limit and not answer.content.at_eof():
        body += await answer.content.readany()
    return bytes(body)


def _url_below(base: URL, path: str) -> URL:
    if path.startswith("../"):
        return _url_below(base.parent.with_query(base.query), path.removeprefix("../"))
    return base.with_path(f"{base.path.rstrip('/')}/{path}", keep_query=True)
