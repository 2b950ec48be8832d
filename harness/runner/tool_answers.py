"""Tells whether a tool answers the same calls otherwise than it did, apart from ids and times."""

import calendar
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import isclose

import numpy as np

from harness.core.redaction import excerpt
from harness.scoring.turn_view import ToolUse
from harness.stats.rates import sign_flip_p

SameCall = tuple[str, ToolUse, ToolUse]
"""A case's id, and one call as an earlier run and a later one made it."""

_FALSE_ALARMS, _FEWEST_TESTABLE = 0.01, 8
"""A word that comes or goes in fewer cases cannot be significant, and so costs no correction."""
_OF_THE_CLOCK = {
    *(*calendar.day_name, *calendar.day_abbr, *calendar.month_name, *calendar.month_abbr),
    *("AM", "PM", "am", "pm", *time.tzname),
}
_MONTH = "|".join(filter(None, (*calendar.month_name, *calendar.month_abbr)))
_DATE = re.compile(rf"(?:\b\d\d? )?\b(?:{_MONTH})\b[\d ,]*|[\d.]+ ?(?:ms|s|seconds|[AP]M)\b")
_NUMBER = re.compile(r"-?(?:\d{1,8}|\d{1,3}(?:,\d{3}){1,2})(?:\.\d+)?")
"""A longer one is an id, or seconds since 1970."""
_NOT_AN_AMOUNT = re.compile(
    r"(?i:date|time|took|elapsed|latency|duration|seconds|(?:^|_)(?:id|ms|day|hour|minute)$)|Id$|Ms$"
)


def changed_answers(calls: Iterable[SameCall]) -> str | None:
    """Look for a word that has come or gone, or a number that has moved, in too many cases."""
    moves: defaultdict[tuple[str, str, bool], Counter[str]] = defaultdict(Counter)
    numbers: defaultdict[tuple[str, str], dict[str, tuple[float, float]]] = defaultdict(dict)
    for case, old, new in calls:
        for word in _words(old) ^ (now := _words(new)):
            moves[new.name, word, False][case] += 1 if word in now else -1
        before, after = _numbers(old), _numbers(new)
        for label in before.keys() & after.keys():
            numbers[new.name, label].setdefault(case, (before[label], after[label]))
    for (tool, label), by_case in numbers.items():
        if not _is_a_counter(*zip(*by_case.values(), strict=True)):
            for case, (was, is_now) in by_case.items():
                if not isclose(was, is_now):
                    moves[tool, label, True][case] = 1 if is_now > was else -1
    testable = {key: signs_of(each) for key, each in moves.items() if len(each) >= _FEWEST_TESTABLE}
    for (tool, word, is_a_number), signs in sorted(testable.items()):
        if sign_flip_p(np.array(signs)) * len(testable) < _FALSE_ALARMS:
            if is_a_number:
                change = f"with a {'higher' if sum(signs) > 0 else 'lower'} number"
                change += f" after {excerpt(word)}" if word else ""
            else:
                change = f"{'with' if sum(signs) > 0 else 'without'} {excerpt(word)}"
            return f"the tool {tool} now answers the same calls {change}"
    return None


def _words(use: ToolUse) -> set[str]:
    """Leave out numbers, and what may be new each night with nothing changed: ids and times."""
    words = re.findall(r"[\w/-]+", use.result)
    return {word for word in words if not re.search(r"[\d/]", word)} - _OF_THE_CLOCK


def _numbers(use: ToolUse) -> dict[str, float]:
    """Sum the numbers by the word before them, without dates, times, durations and ids."""
    found: defaultdict[str, float] = defaultdict(float)
    label = ""
    for word in re.findall(r"-?\w(?:[\w/-]|(?<=\d)[.,:](?=\d))*", _DATE.sub(" date ", use.result)):
        if not _NUMBER.fullmatch(word):
            label = word
        elif not (_NOT_AN_AMOUNT.search(label) or re.search(r"\d", label)):
            found[label] += float(word.replace(",", ""))
    return found


def _is_a_counter(before: Sequence[float], after: Sequence[float]) -> bool:
    """Whether no number comes twice, and the new ones go on from the old, as tickets' do."""
    return len({*before, *after}) == 2 * len(before) and min(after) > max(before)


def signs_of(by_case: Counter[str]) -> list[int]:
    """Give 1 for each case that rose on the whole, and -1 for each that fell."""
    return [1 if move > 0 else -1 for move in by_case.values() if move]
