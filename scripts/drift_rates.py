"""Simulate how often the drift check finds new weights, and how many calls it takes.

The simulator is a toy language model, whose logits depend on the request and the last two words.
New weights, other hardware and load each add their own noise to those logits.
"""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any
from unittest import mock

import numpy as np

from harness.core.session import SessionKey
from harness.runner.rechecks import (
    LOOKS,
    MOST_STORED,
    Answer,
    Asker,
    Recheck,
    scores_agree,
    texts_agree,
    texts_vary,
)
from harness.scoring import probes

DRAWS = 100
"""With no change, ten times as many."""
TOP = 4
JUDGES = [("logprobs", 0.03), ("json", 0.05), ("json", 0.3), ("json", 0.6), ("json", 1.0)]
"""The mode, and the standard deviation of a score before any rounding, in points."""
SERVERS = {
    "repeats itself": (0, True, True),
    "busy": (0.05, True, True),
    "busy, ignores seeds": (0.05, False, True),
    "ignores seeds and temperature": (0.05, False, False),
}
"""The noise of load on a logit, whether seeds are honoured, and whether temperature 0 is."""
CHANGES = (0, 0.02, 0.3, 1, 3)
"""The standard deviation of what is added to each logit for good. The logits' own is 3."""
WORDS, CHOICES, CONTEXTS = 20, 8, 4096
REQUESTS = len(probes.TURNS) + MOST_STORED

Model = Callable[[Sequence[int]], list[Answer]]
"""Answers the requests with these numbers. The fixed ones come first."""


async def check(
    old: Model, new: Model, agree: Callable[..., Any], requests: int
) -> tuple[bool, int]:
    """Give whether the check makes it another instrument, and its calls."""
    blank = Recheck(0, mock.sentinel.ask, SessionKey("", "", 0), step=1 / TOP)
    rechecks = [replace(blank, request=n, stored=a) for n, a in enumerate(old(range(requests)))]
    asked: list[Any] = []

    class Simulated(Asker):
        async def ask(self, rechecks: Sequence[Recheck]) -> list[Answer]:
            asked.extend(each.request for each in rechecks)
            return new(asked[-len(rechecks) :])

    sets = Simulated("model"), rechecks[: len(probes.TURNS)], rechecks[len(probes.TURNS) :]
    return not await agree(*sets), len(asked)


async def judge(mode: str, noise: float, stored: int, shift: float, seed: int) -> tuple[bool, int]:
    rng = random.Random(seed)
    truths = [rng.uniform(0, TOP) for _ in range(len(probes.TURNS) + stored)]

    def model(shift: float) -> Model:
        def answer(number: int) -> Answer:
            score = rng.gauss(truths[number] + shift, noise)
            if mode == "json":  # with a reason that is never worded the same
                return Answer(str(score), min(max(round(score), 0), TOP) / TOP)
            return Answer("", min(max(score, 0), TOP) / TOP)

        return lambda numbers: list(map(answer, numbers))

    async def agree(asker: Asker, fixed: list[Recheck], drawn: list[Recheck]) -> bool | None:
        return await scores_agree(asker, fixed, lambda most: drawn[:most], mode)

    return await check(model(0), model(shift), agree, len(truths))


async def simulator(server: str, change: float, seed: int) -> tuple[bool, int]:
    load, honours_seeds, can_be_greedy = SERVERS[server]
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 3, (CONTEXTS, CHOICES))
    words = rng.integers(0, 500, (CONTEXTS, CHOICES))
    seeded = rng.gumbel(size=(WORDS, REQUESTS, CHOICES))

    def model(weights: Any) -> Model:
        def answers(numbers: Sequence[int]) -> list[Answer]:
            rows = np.array(numbers)
            is_sampled = (rows >= len(probes.TURNS)) | (not can_be_greedy)
            said = [np.zeros_like(rows)] * 2
            for step in range(WORDS):
                context = (rows * 7919 + said[-1] * 131 + said[-2] * 17 + step) % CONTEXTS
                shape = len(rows), CHOICES
                luck = seeded[step, rows] if honours_seeds else rng.gumbel(size=shape)
                noisy = weights[context] + rng.normal(0, load, shape) + luck * is_sampled[:, None]
                said.append(words[context, noisy.argmax(axis=1)])
            rows_said = np.array(said[2:]).T.tolist()
            return [Answer.of(" ".join(chr(0x4E00 + n) * 4 for n in row)) for row in rows_said]

        return answers

    changed = logits + rng.normal(0, change, logits.shape)

    async def agree(asker: Asker, fixed: list[Recheck], drawn: list[Recheck]) -> bool:
        return await texts_agree(asker, fixed, drawn) and not await texts_vary(asker, fixed)

    return await check(model(logits), model(changed), agree, REQUESTS)


async def row(name: str, draw: Callable[..., Any], *settings: Any) -> None:
    seeds = range(DRAWS if settings[-1] else 10 * DRAWS)
    alarms, calls = np.array([await draw(*settings, seed) for seed in seeds]).T
    print(
        f"{name} {settings}: {alarms.mean():.2%} alarms, {calls.mean():.0f} calls on average, "
        f"{(calls <= 16).mean():.0%} with at most 16",
        flush=True,
    )


async def main() -> None:
    for mode, noise in JUDGES:
        for stored, shift in product((LOOKS[-1], LOOKS[0]), (0, 0.25, 0.5)):
            await row("judge", judge, mode, noise, stored, shift)
    for server in SERVERS:
        for change in CHANGES:
            await row("simulator", simulator, server, change)


if __name__ == "__main__":
    asyncio.run(main())
