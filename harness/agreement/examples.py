"""Keeps a criterion's examples, which give the judge their scores, out of its kappa."""

import re

import polars as pl

from harness.agreement.held_out import Tuning, tuning_cases
from harness.agreement.labelling import ComparedSessions, TurnKey
from harness.analysis.human_labels import TURN_KEY
from harness.core.errors import InputError
from harness.core.messages import reply_text
from harness.core.rubric import Criterion

_SHORTEST_EXCERPT = 20
"""Characters. A shorter text may well be part of another by chance."""


def without_examples(
    tuning: Tuning, criterion: Criterion, sessions: ComparedSessions, labels: pl.DataFrame
) -> Tuning:
    """Count as tuned the cases that examples were taken from.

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
