"""Simulate how often the drift check sees a shift, for judges with and without noise."""

import asyncio
import random
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

from harness.core.instrument import Part
from harness.core.session import SessionKey
from harness.runner import drift
from harness.scoring import probes

DRAWS = 2000
TOP = 4
JUDGES = [("logprobs", 0.03), ("json", 0.05), ("json", 0.3), ("json", 1.0)]
"""The mode, and the standard deviation of a score before any rounding, in points."""


async def alarms(mode: str, noise: float, shift: float, rng: random.Random) -> bool:
    def share(truth: float) -> float:
        score = rng.gauss(truth, noise)
        return min(max(round(score) if mode == "json" else score, 0), TOP) / TOP

    fixed = [rng.uniform(0, TOP) for _ in probes.TURNS]
    truths = [rng.uniform(0, TOP) for _ in range(drift.STORED_TURNS)]
    stored = [
        drift.JudgedTurn(probes.QUESTION, str(n), SessionKey("", "", 0), n, share=share(truth))
        for n, truth in enumerate(truths)
    ]

    async def ask(_: object, turns: Sequence[drift.JudgedTurn]) -> list[float]:
        return [share(truths[each.turn] + shift) for each in turns]

    part = Part(name="judge", hash="", probe_scores=tuple(share(each + shift) for each in fixed))
    judge: Any = SimpleNamespace(mode=mode)
    with mock.patch.object(drift, "_shares", ask):
        live = drift.LiveJudge(judge, mock.sentinel.rubric, part)
        return not await live.agrees([share(each) for each in fixed], stored)


async def main() -> None:
    rng = random.Random(0)
    for mode, noise in JUDGES:
        for shift in (0, 0.25, 0.5, 1):
            seen = [await alarms(mode, noise, shift, rng) for _ in range(DRAWS)]
            print(f"{mode}, noise {noise}, shift {shift}: {sum(seen) / DRAWS:.2%}")


if __name__ == "__main__":
    asyncio.run(main())
