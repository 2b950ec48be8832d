"""Asks a model again what it has answered before, to see whether it still has the same weights.

A first look takes a small sample. Only if their answers differ are more asked, and tested.
A judge is asked until a shift is shown, or shown to be small, or its stored answers run out.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, TypeVar

from harness.core import drift
from harness.core.config.model import ModelSpec
from harness.core.drift import OPENING, ROUNDING, Share, distance, leans, rewording
from harness.core.errors import CallError, MeasurementError
from harness.core.session import SessionKey
from harness.models.calls import Calls
from harness.store.run_folder import RunFolder

SpecT = TypeVar("SpecT", bound=ModelSpec)

MOST_STORED, FIRST_TEXTS = 32, 8
LOOKS = (MOST_STORED, 64, 128, 256, 512)
"""How many stored answers a judge has been asked for again at each look."""
SHORT_LOOK, USUAL_LOOK = 9, LOOKS[1]
"""How many stored answers a judge is asked for first. A change that moves one score in ten by a
point is half a usual margin, and 64 answers miss it about once in a thousand times."""
_FAR, _SMALL = 1 / 8, 1 / 20
"""Shares of the scale: more than rounding ever moves one score, and what it may."""
_FEWEST_MOVED = {"logprobs": 3, "json": 5}
_FEWEST_REWORDED = 5
_MOST_REWORDED = 0.75
"""If a greater share of its texts varies, the tests miss most changes of a simulator."""


class Answer(NamedTuple):
    """It is empty where the model gave none."""

    text: str | None = None
    share: Share = None

    @classmethod
    def of(cls, text: str, share: Share = None) -> "Answer":
        return cls(text[:OPENING], share)


@dataclass(frozen=True)
class Recheck:
    """One request. It has the stored call's seed, so a server that honours it adds no noise."""

    request: Hashable
    """Tells it from others. Runs and arms may hold the same, which is no further evidence."""
    ask: Callable[[Calls], Awaitable[Answer]] = field(compare=False)
    key: SessionKey = field(compare=False)
    seed: int = 0
    stored: Answer = field(default=Answer(), compare=False)
    is_yes_or_no: bool = False
    """Such answers move by the whole scale, which would drown a shift of the ratings."""
    metric: str = field(default="", compare=False)
    """The one that the answer counts towards."""
    step: float = field(default=0, compare=False)
    """The share of its scale that one point is, if the judge writes whole numbers."""


@dataclass
class Asker:
    """Keeps a model's fresh answers, so that no test pays for one again."""

    role: str
    _known: dict[tuple[Recheck, int], Answer] = field(default_factory=dict)

    async def answers(self, rechecks: Sequence[Recheck], sample: int = 0) -> list[Answer]:
        if new := [each for each in rechecks if (each, sample) not in self._known]:
            for each, answer in zip(new, await self.ask(new), strict=True):
                self._known[each, sample] = answer
        return [self._known[each, sample] for each in rechecks]

    def possible_shift(self, rechecks: Iterable[Recheck]) -> float | None:
        """Give the shift that the answers so far do not rule out, if any of these were asked."""
        if not (asked := [each for each in rechecks if (each, 0) in self._known]):
            return None
        now = [self._known[each, 0].share for each in asked]
        seen = drift.possible_shift([each.stored.share for each in asked], now)
        texts = ((each.stored.text, answer.text) for (each, _), answer in self._known.items())
        if all(old == new for old, new in texts if old and new):
            return seen
        # Whole numbers seldom move, and a sample of n can miss what moves 3 in n. Only reasons that
        # repeat word for word rule that out.
        return max(seen, 3 * fmean(each.step for each in asked) / len(asked))

    async def ask(self, rechecks: Sequence[Recheck]) -> list[Answer]:
        failures: list[CallError] = []

        async def answer(recheck: Recheck) -> Answer:
            calls = Calls(scratch.journal.of_session(recheck.key), recheck.seed)
            try:
                return await recheck.ask(calls)
            except CallError as error:
                failures.append(error)
                return Answer()

        with RunFolder.temporary() as scratch:
            answers = await asyncio.gather(*map(answer, rechecks))
        outages = [error for error in failures if error.cause == "server_error"]
        if len(outages) > max(1, len(answers) / 2):
            raise MeasurementError(f"{self.role}: its weights cannot be checked: {outages[0]}")
        return answers


def marked(spec: SpecT) -> SpecT:
    """Give settings under which a server's log tells a check's calls from those of the run."""
    return spec.model_copy(update={"headers": {"User-Agent": "harness drift check"} | spec.headers})


def distinct(stored: Iterable[Recheck], most: int) -> tuple[list[Recheck], list[Recheck]]:
    """Take the first that differ, and apart the yes-or-no ones met on the way."""
    others: dict[Recheck, None] = {}
    yes_or_no: dict[Recheck, None] = {}
    for each in stored:
        (yes_or_no if each.is_yes_or_no else others).setdefault(each)
        if len(others) == most:
            break
    return list(others), list(yes_or_no)[:most]


async def scores_agree(
    asker: Asker,
    fixed: Sequence[Recheck],
    draw: Callable[[int], Sequence[Recheck]],
    mode: str,
    has_revision: bool = False,
    of_stored: int = USUAL_LOOK,
) -> bool | None:
    """Whether a judge could have given the stored scores, or None if it is too noisy to tell."""
    # Without a revision, the shift that is left open widens intervals, so more calls are worth it.
    small = _SMALL if has_revision else ROUNDING

    async def shares(rechecks: Sequence[Recheck], sample: int = 0) -> list[Share]:
        return [each.share for each in await asker.answers(rechecks, sample)]

    async def shifted(rechecks: Sequence[Recheck], **test: float) -> bool:
        return drift.has_shifted([r.stored.share for r in rechecks], await shares(rechecks), **test)

    async def may_have_moved(rechecks: Sequence[Recheck], by: float) -> bool:
        await asker.answers(rechecks)
        return (asker.possible_shift(rechecks) or 0) > by

    async def moved_far(rechecks: Sequence[Recheck]) -> list[Recheck]:
        pairs = zip(rechecks, await shares(rechecks), strict=True)
        return [each for each, now in pairs if distance(each.stored.share, now) > _FAR]

    async def is_steady(rechecks: Sequence[Recheck]) -> bool:
        moves = map(distance, await shares(rechecks), await shares(rechecks, 1))
        return max(moves, default=0) <= _SMALL

    stored = draw(max(MOST_STORED, of_stored))
    # Three fixed requests join the stored ones, or as many as make a short look of them.
    first_size = max(len(stored[:of_stored]), SHORT_LOOK) + 3
    first = _first_look(fixed, stored, first_size, of_stored)
    if not (
        await shifted(first, by=1) or await moved_far(first) or await may_have_moved(first, small)
    ):
        return True
    for size in (each for each in LOOKS if each >= of_stored):
        stored = list(dict.fromkeys([*stored, *draw(size)]))[:size]
        # Both sets together can show what neither does alone.
        if await shifted(fixed) or await shifted(stored) or await shifted([*stored, *fixed]):
            return False
        if len(stored) < size or not await may_have_moved(stored, small):
            break
    # A few scores show no shift by themselves, but in a judge with no noise they are one.
    moved = await moved_far(stored[:MOST_STORED])
    if (
        len(moved) >= _FEWEST_MOVED[mode]
        and await is_steady(moved)
        and await is_steady(stored[:MOST_STORED])
    ):
        return False
    return None if await may_have_moved([*stored, *fixed], _FAR) else True


async def texts_agree(
    asker: Asker, fixed: Sequence[Recheck], stored: Sequence[Recheck], first_look: int = FIRST_TEXTS
) -> bool:
    """Whether a model could have written the texts that the rechecks hold.

    A text that differs shows nothing, as the server may be busy or ignore seeds. So it is asked for
    once more: new weights write texts that are more like each other than like the stored one.
    """

    async def differing(rechecks: Sequence[Recheck]) -> list[tuple[str, str, str]]:
        """Give the stored text and two fresh ones, wherever the first of those is another."""
        pairs = zip(rechecks, await asker.answers(rechecks), strict=True)
        other = [each for each, now in pairs if now.text not in (None, each.stored.text)]
        fresh = zip(await asker.answers(other), await asker.answers(other, 1), strict=True)
        return [
            (each.stored.text, first.text, second.text)
            for each, (first, second) in zip(other, fresh, strict=True)
            if each.stored.text is not None and first.text is not None and second.text is not None
        ]

    async def reworded(rechecks: Sequence[Recheck], **test: float) -> bool:
        return leans([rewording(*texts) for texts in await differing(rechecks)], **test)

    if not await reworded(_first_look(fixed, stored, first_look, of_stored=3), by=1):
        return True
    if await reworded(fixed) or await reworded(stored) or await reworded([*fixed, *stored]):
        return False
    # A few texts show nothing by themselves, unless they are most, and each of them repeats.
    texts = await differing(stored)
    are_most = len(texts) >= max(_FEWEST_REWORDED, 0.9 * len(stored))
    return not (are_most and all(first == second for _, first, second in texts))


async def texts_vary(asker: Asker, fixed: Sequence[Recheck]) -> bool:
    """Whether a simulator's fixed answers vary so much that new weights would go unseen."""

    async def varying(rechecks: Sequence[Recheck]) -> float:
        pairs = zip(rechecks, await asker.answers(rechecks), strict=True)
        other = [each for each, now in pairs if now.text is None or each.stored.text != now.text]
        fresh = zip(await asker.answers(other), await asker.answers(other, 1), strict=True)
        return sum(a.text is None or a.text != b.text for a, b in fresh) / max(len(rechecks), 1)

    return await varying(fixed[:5]) > _MOST_REWORDED / 2 and await varying(fixed) > _MOST_REWORDED


def _first_look(
    fixed: Sequence[Recheck], stored: Sequence[Recheck], size: int, of_stored: int
) -> list[Recheck]:
    return [*stored[:of_stored], *fixed, *stored[of_stored:]][:size]
