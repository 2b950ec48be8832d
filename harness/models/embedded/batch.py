"""A running batch that sequences join and leave between steps, within a budget of memory."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from harness.models.embedded.attention import Chunk, Forward, KvCache, room_for
from harness.models.embedded.decoding import Decoder

MAX_RUNNING = 64
MAX_KEPT = 512
STEP_TOKENS = 1024
_WORTH_A_STEP = 16
"""A shared prefix of this many tokens is worth waiting for."""


@dataclass(eq=False)
class Generation:
    tokens: list[int]
    """The prompt, and then the reply as it grows."""
    decoder: Decoder
    memory: KvCache = field(default_factory=KvCache)
    cached_tokens: int | None = None
    abandoned: bool = False
    known: NDArray[np.int64] = field(init=False)
    """The tokens when the job last joined or left the batch, for comparing prefixes."""

    def __post_init__(self) -> None:
        self.known = np.array(self.tokens)

    def shared_with(self, other: "Generation") -> int:
        length = min(len(self.known), len(other.known))
        differs = self.known[:length] != other.known[:length]
        return int(differs.argmax()) if differs.any() else length


class RunningBatch:
    """Holds at most `capacity` tokens, or one sequence where that alone is longer."""

    def __init__(self, forward: Forward, capacity: int) -> None:
        self._forward = forward
        self._capacity = capacity
        self._waiting: deque[Generation] = deque()
        self._running: list[Generation] = []
        self._kept: list[Generation] = []
        """Finished jobs whose memory may serve again, the least recently used first."""

    def clear(self) -> list[Generation]:
        """Forget everything, and give the jobs that were not finished."""
        jobs = [*self._running, *self._waiting]
        self._waiting, self._running, self._kept = deque(), [], []
        return jobs

    @torch.inference_mode()
    def step(self, arrivals: list[Generation]) -> list[Generation]:
        """Make one forward pass, and give the jobs that it finished."""
        self._waiting += arrivals
        self._running = [job for job in self._running if not job.abandoned]
        self._admit()
        self._make_room()
        chunks = self._chunks()
        if not chunks:
            return []
        finished = []
        for job, logits in zip(chunks, self._forward(list(chunks.values())), strict=True):
            if job.memory.length == len(job.tokens):
                job.tokens += job.decoder.advance(logits.float(), job.tokens)
                if job.decoder.finish_reason:
                    self._retire(job)
                    finished.append(job)
        return finished

    def _admit(self) -> None:
        unread = sum(len(job.tokens) - job.memory.length for job in self._running)
        held = _room(self._running)
        held_back: list[Generation] = []
        while self._waiting and unread < STEP_TOKENS:
            if len(self._running) >= MAX_RUNNING or len(held_back) >= MAX_RUNNING:
                break
            job = self._waiting.popleft()
            if job.abandoned:
                continue
            if self._running and held + _room([job]) + _WORTH_A_STEP > self._capacity:
                held_back.append(job)
                break
            if self._forward.shares_prefixes and not self._take_prefix(job):
                held_back.append(job)
                continue
            if job.cached_tokens is None:
                job.cached_tokens = job.memory.length
            self._running.append(job)
            unread += len(job.tokens) - job.memory.length
            held += _room([job])
        self._waiting.extendleft(reversed(held_back))

    def _take_prefix(self, job: Generation) -> bool:
        """Start from the longest prefix in memory, or say no if a longer one is on its way."""
        most = len(job.tokens) - 1  # the last token is always read, for its logits
        shared = {other: min(job.shared_with(other), most) for other in self._kept + self._running}
        ready = {other: min(length, other.memory.length) for other, length in shared.items()}
        length = max(ready.values(), default=0)
        if any(shared[other] >= length + _WORTH_A_STEP for other in self._running):
            return False
        if length:
            source = max(ready, key=ready.__getitem__)
            job.memory = source.memory.prefix(length)
            if source in self._kept:
                self._kept.remove(source)
                self._kept.append(source)
        return True

    def _make_room(self) -> None:
        """Drop old prefixes first. Then the youngest jobs step out, to be read again later."""
        over = _room(self._running) + _room(self._kept) - self._capacity
        while self._kept and (over > 0 or len(self._kept) > MAX_KEPT):
            over -= _room([self._kept.pop(0)])
        while over > 0 and len(self._running) > 1:
            job = self._running.pop()
            job.memory, job.known = KvCache(), np.array(job.tokens)
            self._waiting.appendleft(job)
            over -= _room([job])

    def _chunks(self) -> dict[Generation, Chunk]:
        chunks = {}
        left = STEP_TOKENS
        for job in self._running:
            start = job.memory.length
            end = start + max(left, 1) if self._forward.shares_prefixes else None
            new = job.tokens[start:end]
            chunks[job] = job.memory, new
            left -= len(new)
        return chunks

    def _retire(self, job: Generation) -> None:
        self._running.remove(job)
        if self._forward.shares_prefixes:
            job.known = np.array(job.tokens[: job.memory.length])
            # A conversation's earlier turn has little in it that this one lacks.
            self._kept = [
                old for old in self._kept if len(old.known) - job.shared_with(old) >= _WORTH_A_STEP
            ]
            self._kept.append(job)


def _room(jobs: list[Generation]) -> int:
    return sum(room_for(len(job.tokens)) for job in jobs)
