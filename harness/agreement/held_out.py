"""Keeps the tuning of a judge from flattering its agreement with people.

A hash of its id puts each case in the tuning half or the held-out half, for good. Disagreements are
only ever quoted from the first. The store notes each judge and rubric that is measured. A rubric
may have been written to fit tuning cases that were measured before it, so those do not count for
it. And the best of several tries is partly luck, so intervals widen with their number.
"""

import re
from pathlib import Path
from typing import NamedTuple

import polars as pl

from harness.agreement.labelling import ComparedSessions, TurnKey
from harness.analysis.human_labels import TURN_KEY
from harness.core.errors import InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash, derive_seed
from harness.core.instrument import Instrument
from harness.core.messages import reply_text
from harness.core.rubric import Criterion
from harness.store.records import read_records, write_record

TRIES = "tries"
_SHORTEST_EXCERPT = 20
"""Characters. A shorter text may well be part of another by chance."""


class _StoredTry(Versioned):
    judge: str
    rubric: str
    cases: list[str]
    """The labelled cases on which they were measured."""
    first: list[str]
    """Those on which nothing had been measured before."""


class Tuning(NamedTuple):
    """What went before the measuring of a judge and rubric."""

    cases: list[str]
    """Those that the rubric may have been fitted to."""
    tries: int


def tuning_cases(labels: pl.DataFrame) -> list[str]:
    return [case for case in labels["case_id"].unique() if derive_seed("held out", case) % 2]


def note_try(store: Path, instrument: Instrument, labels: pl.DataFrame) -> Tuning:
    """Note that a judge and rubric are measured against these labels."""
    cases = set(labels["case_id"])
    judge, rubric = instrument.parts["judge"].settings_hash, instrument.parts["rubric"].hash
    tries = {(t.judge, t.rubric): t for t in read_records(store / TRIES, "", _StoredTry)}
    unseen = cases.difference(*(each.cases for each in tries.values()))
    own = tries.get((judge, rubric)) or _StoredTry(judge=judge, rubric=rubric, cases=[], first=[])
    update = {"cases": sorted({*own.cases, *cases}), "first": sorted({*own.first, *unseen})}
    tries[judge, rubric] = own = own.model_copy(update=update)
    write_record(store / TRIES, content_hash((judge, rubric)), own)

    shown = {case for each in tries.values() if each.rubric != rubric for case in each.first}
    rivals = sum(not cases.isdisjoint(each.cases) for each in tries.values())
    count = 1 if cases.issubset(own.first) else max(rivals - 1, 1)
    return Tuning([case for case in tuning_cases(labels) if case in shown], count)


def without_examples(
    tuning: Tuning, criterion: Criterion, sessions: ComparedSessions, labels: pl.DataFrame
) -> Tuning:
    """Count as tuned the cases that a criterion's examples, with their scores, were taken from.

    Once the judge's misses are known, examples are chosen among them. To leave those out of the
    held-out half would flatter the rest, so such an example is refused.
    """
    keys = map(TurnKey._make, labels.select(TURN_KEY).unique().iter_rows())
    replies = [(turn.key.case_id, _words(reply_text(turn.reply))) for turn in sessions.turns(keys)]
    tuned = set(tuning.cases)
    for number, example in enumerate(criterion.examples, 1):
        words = _words(example.reply)
        cases = {case for case, reply in replies if _is_copy(words, reply)}
        if len(cases) != 1:  # a stock reply is no one case's
            continue
        if tuning.cases and cases.isdisjoint(tuning_cases(labels)):
            raise InputError(
                f"example {number} of {criterion.name} is a labelled reply of case {min(cases)}, "
                "which is held out to measure the rubric: take examples from the disagreements "
                "that `harness judge agreement` quotes, or from replies without a label"
            )
        tuned |= cases
    return tuning._replace(cases=sorted(tuned))


def _words(text: str) -> str:
    """Leave out what copying changes: case, spacing, punctuation and a sheet's quote marks."""
    return " ".join(re.findall(r"\w+", text.removeprefix("Assistant:").casefold()))


def _is_copy(example: str, reply: str) -> bool:
    return example == reply or (len(example) >= _SHORTEST_EXCERPT and example in reply)
