"""A model on one or more servers: retries, rate limits and replicas, for any wire protocol.

A case keeps to one replica, whose cache holds its history. A transient failure is retried on the
next replica that is up, after a growing wait. A long outage stops the run.
"""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import tenacity

from harness.core import jsonio
from harness.core.config.model import ModelSpec
from harness.core.errors import CallError, InputError, MeasurementError, RequestRefusedError
from harness.core.hashing import derive_seed
from harness.core.messages import Message, message
from harness.core.redaction import redact
from harness.models.chat import ModelInfo, Reply, Request, alternating
from harness.models.endpoint import LARGEST_RESPONSE, Endpoint, Response
from harness.models.limits import RateLimiter
from harness.models.protocols.base import AccessError, RoleOrderError, TransientError, WireProtocol

OUTAGE_SECONDS = 900
OUTAGE_FAILURES = 50
_LONGEST_RETRY_AFTER = 600
_LONGEST_BACKOFF = 30
_BYTES_PER_TOKEN = 4
_CHECK_RETRIES = 3
_CHECK_TOKENS = 16


class HttpModel:
    def __init__(
        self, protocol: WireProtocol, replicas: Sequence[Endpoint], api_key: str | None
    ) -> None:
        self._protocol = protocol
        self._spec = spec = protocol.spec
        self._replicas = replicas
        self._answered_at = time.monotonic()
        self._failures_since = 0
        self._secrets = [secret for replica in replicas for secret in replica.secrets]
        if api_key and len(api_key) > 3:
            self._secrets.append(api_key)
        self._requests = RateLimiter(spec.requests_per_minute) if spec.requests_per_minute else None
        self._tokens = RateLimiter(spec.tokens_per_minute) if spec.tokens_per_minute else None

    async def check(self) -> ModelInfo:
        """Try each replica. One that is down may return, but one that refuses is set up badly."""
        checks = (self._protocol.check(each, partial(self._ping, each)) for each in self._replicas)
        outcomes = await asyncio.gather(*checks, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, RequestRefusedError | AccessError):
                raise InputError(str(outcome))
            if isinstance(outcome, BaseException) and not isinstance(outcome, CallError):
                raise outcome
        infos = [outcome for outcome in outcomes if isinstance(outcome, ModelInfo)]
        if not infos:
            raise MeasurementError(str(outcomes[0]))
        return ModelInfo(min((info.context for info in infos if info.context), default=None))

    async def chat(self, request: Request, seed: int, affinity: str = "") -> Reply:
        replicas = self._replicas
        if len(replicas) > 1:  # rendezvous hashing: only a lost replica's cases move
            replicas = sorted(replicas, key=lambda replica: derive_seed(affinity, replica.name))
        try:
            return await self._retried(self._spec, request, seed, replicas)
        except RoleOrderError:
            adapted = replace(request, messages=alternating(request.messages))
            if adapted.messages == list(request.messages):
                raise
            return await self._retried(self._spec, adapted, seed, replicas)

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        for form in (messages, alternating(messages)):
            count = await self._protocol.count_tokens(_pick(self._replicas, 0), form)
            if count is not None:
                return count
        return None

    async def _ping(self, replica: Endpoint) -> Reply:
        retries = min(self._spec.retries, _CHECK_RETRIES)
        brief = self._spec.model_copy(update={"max_tokens": _CHECK_TOKENS, "retries": retries})
        return await self._retried(brief, Request([message("user", "Say OK.")]), 0, [replica])

    async def _retried(
        self, spec: ModelSpec, request: Request, seed: int, replicas: Sequence[Endpoint]
    ) -> Reply:
        body = self._protocol.request_body(request, seed, spec.max_tokens)
        try:  # tenacity costs a third as much as a call, so it starts at the first failure
            return await self._attempt(body, request, _pick(replicas, 0))
        except TransientError as error:
            first_failure = error
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_worth_waiting_for),
            stop=tenacity.stop_after_attempt(spec.retries + 1),
            wait=_backoff,
            reraise=True,
        ):
            with attempt:
                retry = attempt.retry_state.attempt_number - 1
                if retry == 0:
                    raise first_failure
                reply = await self._attempt(body, request, _pick(replicas, retry))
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
            raise self._failure(replica, response) from None
        self._answered_at = time.monotonic()
        self._failures_since = 0
        if self._tokens and reply.prompt_tokens:
            self._tokens.correct(reply.prompt_tokens + reply.completion_tokens - estimate)
        return reply

    def _failure(self, replica: Endpoint, response: Response) -> CallError:
        status = response.status
        said = redact(jsonio.scrub(response.body.decode(errors="replace")), self._secrets)
        unanswered = {0: "gave no answer", 200: f"gave no {self._protocol.reply_name}"}
        what = unanswered.get(status, f"said {status}")
        problem = f"{replica.name} {what} for {self._spec.model}: {' '.join(said.split())[:400]}"
        kind = self._protocol.error_kind(status, said)
        if kind is AccessError and status in (404, 405) and "model" not in said.lower():
            problem += " (a `base_url` usually ends in /v1)"
        if kind is RequestRefusedError and "temperature" in said.lower():
            problem += " (`temperature: null` sends none)"
        error = kind(problem)
        if isinstance(error, TransientError):
            self._stop_if_in_an_outage(problem)
            error.retry_after = response.retry_after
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


def _pick(replicas: Sequence[Endpoint], retry: int) -> Endpoint:
    if len(replicas) == 1:
        return replicas[0]
    up = [replica for replica in replicas if replica.is_up] or replicas
    return up[retry % len(up)]


def _worth_waiting_for(error: BaseException) -> bool:
    return isinstance(error, TransientError) and error.retry_after <= _LONGEST_RETRY_AFTER


def _backoff(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = max(0, error.retry_after) if isinstance(error, TransientError) else 0
    longest = min(_LONGEST_BACKOFF, 0.2 * 3.0 ** min(state.attempt_number - 1, 10))
    return asked + random.uniform(longest / 2, longest)
