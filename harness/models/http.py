"""A model on one or more servers: retries, rate limits and replicas, for any wire protocol.

A case keeps to one replica, whose cache holds its history. A transient failure is retried on the
next replica that is up, after a growing wait. A long outage stops the run.
"""

import asyncio
import random
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tenacity

from harness.core import jsonio
from harness.core.errors import (
    BlockedError,
    CallError,
    ContextOverflowError,
    InputError,
    MeasurementError,
    OutputBlockedError,
    RequestRefusedError,
)
from harness.core.hashing import derive_seed
from harness.core.messages import Message
from harness.core.redaction import redact
from harness.models.chat import (
    GREETING,
    PAUSED,
    ModelInfo,
    Reply,
    Request,
    Send,
    SentMessage,
    alternating,
)
from harness.models.endpoint import LARGEST_RESPONSE, OVERLOADED, Endpoint, Response
from harness.models.limits import RateLimiter
from harness.models.protocols.base import WireProtocol
from harness.models.protocols.failures import (
    AccessError,
    QuotaError,
    RoleOrderError,
    TransientError,
    error_inside,
    error_kind,
)
from harness.models.startup import refused_defaults, what_to_change
from harness.models.thinking import OpenedBlocks
from harness.models.trials import made_once, tried_once
from harness.models.truncation import TruncationCheck

OUTAGE_SECONDS = 900
OUTAGE_FAILURES = 50
_LONGEST_RETRY_AFTER = 600
_LONGEST_BACKOFF = 30
_BYTES_PER_TOKEN = 4
_CHECK_RETRIES = 3
_MOST_PAUSES = 10


@dataclass
class _Asking:
    """How to ask. Start-up checks differ from a session's calls in all of these."""

    replicas: Sequence[Endpoint]
    seed: int
    retries: int
    dropped: Collection[str]
    is_a_greeting: bool = False


class HttpModel:
    """`secrets` never show in an error. `tools` are what an arm's requests will offer.

    A server that `is_managed` was started by the harness, so nothing stands in front of it.
    """

    def __init__(
        self,
        protocol: WireProtocol,
        replicas: Sequence[Endpoint],
        secrets: Sequence[str],
        tools: Sequence[dict[str, Any]] = (),
        is_managed: bool = False,
    ) -> None:
        self._protocol = protocol
        self._spec = spec = protocol.spec
        self._replicas = replicas
        self._tools = tools
        self._dropped: set[str] = set()
        self._is_managed = is_managed
        self._truncation = TruncationCheck()
        self._opened_blocks = OpenedBlocks()
        self._answered_at = time.monotonic()
        self._failures_since = 0
        self._secrets = [secret for replica in replicas for secret in replica.secrets]
        self._secrets += [secret for secret in secrets if len(secret) > 3]
        self._requests = RateLimiter(spec.requests_per_minute) if spec.requests_per_minute else None
        self._tokens = RateLimiter(spec.tokens_per_minute) if spec.tokens_per_minute else None

    async def check(self) -> ModelInfo:
        """Try each replica. One that is down may return, but one that refuses is set up badly."""
        # Sampling has no bearing on what a server cuts, and a drift check has its own.
        request = Request([GREETING], self._tools, max_tokens=1)
        greeting = self._protocol.request_body(request, 0, ["temperature"])
        key = TruncationCheck, self._destination(self._replicas), greeting
        self._truncation = made_once(key, TruncationCheck)
        outcomes = await asyncio.gather(*map(self._check, self._replicas), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, AccessError):
                raise InputError(str(outcome))
            if isinstance(outcome, BaseException) and not isinstance(outcome, CallError):
                raise outcome
        infos = [outcome for outcome in outcomes if isinstance(outcome, ModelInfo)]
        if not infos:
            raise MeasurementError(str(outcomes[0]))
        context = min((info.context for info in infos if info.context), default=None)
        self._truncation.context = context
        return ModelInfo(context, dropped=tuple(sorted(self._dropped)))

    async def chat(self, request: Request, seed: int, affinity: str = "") -> Reply:
        replicas = self._replicas
        if len(replicas) > 1:  # rendezvous hashing: only a lost replica's cases move
            replicas = sorted(replicas, key=lambda replica: derive_seed(affinity, replica.name))
        usual = _Asking(replicas, seed, self._spec.retries, self._dropped)
        ask = partial(self._adapting, usual)
        try:
            reply = await ask(request)
        except RoleOrderError:
            adapted = alternating(request.messages)
            if adapted == list(request.messages):
                raise
            request = replace(request, messages=adapted)
            reply = await ask(request)
        ask_briefly = partial(self._briefly, usual)
        if not self._is_managed and await self._truncation.was_cut(request, reply, ask_briefly):
            raise ContextOverflowError(
                f"{replicas[0].name} passed only a part of the prompt on to {self._spec.model} "
                "(on Ollama, raise OLLAMA_CONTEXT_LENGTH)"
            )
        if reply.finish_reason == PAUSED:
            reply = await _continued(request, reply, ask)
        return await self._opened_blocks.sorted_out(request, reply, ask)

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        for form in (messages, alternating(messages)):
            count = await self._protocol.count_tokens(_pick(self._replicas, 0), form)
            if count is not None:
                return count
        return None

    async def _check(self, replica: Endpoint) -> ModelInfo:
        greet = partial(self._greet, replica, self._tools)
        try:
            refused = await refused_defaults(greet, self._protocol.defaults)
        except RequestRefusedError as refusal:
            raise InputError(f"{refusal}{await self._advice(replica, str(refusal))}") from None
        self._dropped |= refused
        return await self._protocol.describe(replica)

    async def _advice(self, replica: Endpoint, refusal: str) -> str:
        advice = what_to_change(self._spec, refusal)
        if self._tools:
            with suppress(CallError):
                await self._greet(replica, (), self._protocol.defaults)
                advice += ". The server refuses this only with `tools`"
                if self._spec.api == "chat":
                    advice += ", which OpenAI's reasoning models take with `api: responses`"
        return advice

    async def _greet(
        self, replica: Endpoint, tools: Sequence[dict[str, Any]], dropped: Collection[str]
    ) -> None:
        retries = min(self._spec.retries, _CHECK_RETRIES)
        asking = _Asking([replica], 0, retries, dropped, is_a_greeting=True)
        try:
            reply = await self._briefly(asking, Request([GREETING], tools))
        except RequestRefusedError as refusal:
            # The request was taken, and the short limit cut off a thought or a call.
            if isinstance(refusal, OutputBlockedError) or "Could not finish" in str(refusal):
                return
            raise
        self._truncation.greeting_tokens = reply.prompt_tokens

    async def _briefly(self, asking: _Asking, request: Request) -> Reply:
        limit = max(request.max_tokens or 0, self._protocol.short_limit() or 0) or None
        return await self._adapting(asking, replace(request, max_tokens=limit))

    async def _adapting(self, asking: _Asking, request: Request) -> Reply:
        """Ask, and ask again for as long as a refusal shows the protocol another way to."""
        write = partial(self._protocol.request_body, request, asking.seed, asking.dropped)
        body = write()
        while True:
            try:
                send = self._once_in_a_command if asking.is_a_greeting else self._retried
                return await send(asking, body, request)
            except BlockedError:
                raise
            except RequestRefusedError as refusal:
                self._protocol.adapt(str(refusal))
                refused, body = body, write()
                if body == refused:
                    raise

    async def _once_in_a_command(self, asking: _Asking, body: bytes, request: Request) -> Reply:
        key = self._destination(asking.replicas), body
        return await tried_once(key, partial(self._retried, asking, body, request))

    def _destination(self, replicas: Sequence[Endpoint]) -> bytes:
        """Where requests go. A drift check's differ only in their user agent."""
        headers = self._protocol.headers | {"User-Agent": ""}
        return jsonio.dumps([[each.url for each in replicas], headers], sort_keys=True)

    async def _retried(self, asking: _Asking, body: bytes, request: Request) -> Reply:
        try:  # tenacity costs a third as much as a call, so it starts at the first failure
            return await self._attempt(body, request, _pick(asking.replicas, 0))
        except TransientError as error:
            failures = [error]
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_worth_waiting_for),
            stop=tenacity.stop_after_attempt(asking.retries + 1),
            wait=backoff,
            reraise=True,
        ):
            with attempt:
                retry = attempt.retry_state.attempt_number - 1
                if retry == 0:
                    raise failures[0]
                try:
                    reply = await self._attempt(body, request, _pick(asking.replicas, retry))
                except TransientError as error:
                    failures.append(error)
                    raise
        # Or a model that hangs would seem as quick as one that does not.
        reply.latency = round((reply.latency or 0) + sum(each.seconds for each in failures), 6)
        return reply

    async def _attempt(self, body: bytes, request: Request, replica: Endpoint) -> Reply:
        estimate = len(body) / _BYTES_PER_TOKEN
        if self._requests:
            await self._requests.spend(1)
        if self._tokens:
            await self._tokens.spend(estimate)
        protocol = self._protocol
        response = await replica.send(protocol.path, body, protocol.headers, self._spec.timeout)
        if response.status != 200:
            raise self._failure(replica, response)
        if response.is_too_large:
            raise CallError(
                f"{replica.name} sent more than {LARGEST_RESPONSE >> 20} MiB for "
                f"{self._spec.model}, which is the limit for one response"
            )
        try:
            reply = protocol.parse_reply(response.body, request)
        except ValueError:
            status, error = error_inside(response.body)
            raise self._failure(replica, replace(response, status=status, body=error)) from None
        self._answered_at = time.monotonic()
        self._failures_since = 0
        if self._tokens and reply.prompt_tokens:
            self._tokens.correct(reply.prompt_tokens + reply.completion_tokens - estimate)
        reply.latency = round(response.seconds, 6)
        return reply

    def _failure(self, replica: Endpoint, response: Response) -> CallError:
        status = response.status
        said = redact(jsonio.scrub(response.body.decode(errors="replace")), self._secrets)
        unanswered = {0: "gave no answer", 200: f"gave no {self._protocol.reply_name}"}
        what = unanswered.get(status, f"said {status}")
        problem = f"{replica.name} {what} for {self._spec.model}: {' '.join(said.split())[:400]}"
        kind = error_kind(status, said)
        if kind is QuotaError:
            raise MeasurementError(f"stopped for lack of quota; the same --out resumes. {problem}")
        if kind is AccessError and status in (404, 405) and "model" not in said.lower():
            problem += " (a `base_url` usually ends in /v1)"
        error = kind(problem)
        if isinstance(error, TransientError):
            self._stop_if_in_an_outage(problem)
            error.retry_after = response.seconds_to_wait()
            if status not in OVERLOADED:  # being turned away is not the model's doing
                error.seconds = response.seconds
        return error

    def _stop_if_in_an_outage(self, problem: str) -> None:
        """Stop the run, or each session left would wait out its retries, only to be excluded."""
        self._failures_since += 1
        silence = time.monotonic() - self._answered_at
        if self._failures_since >= OUTAGE_FAILURES and silence >= OUTAGE_SECONDS:
            raise MeasurementError(
                f"stopped after {silence / 60:.0f} minutes without a reply, "
                f"and the same --out resumes. {problem}"
            )


async def _continued(request: Request, reply: Reply, ask: Send) -> Reply:
    """Send a paused reply back until it is finished. It comes back whole, with more at its end."""
    for _ in range(_MOST_PAUSES):
        so_far: SentMessage = {"role": "assistant", "content": reply.text, "echo": reply.echo or {}}
        longer = await ask(replace(request, messages=[*request.messages, so_far]))
        tokens = ("prompt_tokens", "completion_tokens", "cached_tokens", "cache_write_tokens")
        spent = (*tokens, "latency")
        sums = {name: getattr(reply, name) + getattr(longer, name) for name in spent}
        reply = replace(longer, **sums)
        if reply.finish_reason != PAUSED:
            return reply
    raise CallError(f"the reply was still paused (pause_turn) after {_MOST_PAUSES} continuations")


def _pick(replicas: Sequence[Endpoint], retry: int) -> Endpoint:
    if len(replicas) == 1:
        return replicas[0]
    up = [replica for replica in replicas if replica.is_up] or replicas
    return up[retry % len(up)]


def _worth_waiting_for(error: BaseException) -> bool:
    return isinstance(error, TransientError) and error.retry_after <= _LONGEST_RETRY_AFTER


def backoff(state: tenacity.RetryCallState) -> float:
    """The seconds before the next try: what the server asked for, and a growing random wait."""
    error = state.outcome.exception() if state.outcome else None
    asked = max(0, error.retry_after) if isinstance(error, TransientError) else 0
    return asked + wait_after(state.attempt_number)


def wait_after(failures: int) -> float:
    longest = min(_LONGEST_BACKOFF, 0.2 * 3.0 ** min(failures - 1, 10))
    return random.uniform(longest / 2, longest)
