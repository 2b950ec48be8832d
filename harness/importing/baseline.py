"""Which of a log's arms the others are compared with."""

import re

from harness.core.display import say
from harness.core.errors import InputError
from harness.core.wording import listed
from harness.files.values import key

_OF_A_BASELINE = "baseline control ctrl old before current production prod off false"
_OF_A_CANDIDATE = {"candidate", "treatment", "experiment", "test", "new", "after"}
_SERIAL = re.compile(r"v?(\d+)|([a-f])")


def baseline_among(arms: list[str], given: str | None) -> str:
    """The arm that was `given`, or else the one that the names point to, which the user is told."""
    if given is not None:
        if given not in arms:
            raise InputError(f"--baseline: the log has no arm {given!r}, only {listed(arms, 12)}")
        return given
    named = _by_name(arms)
    if len(arms) > 1:
        reason = "by its name" if named else "as the first in the log"
        say(f"The baseline is {named or arms[0]!r}, {reason}. For another, give --baseline NAME.")
    return named or arms[0]


def _by_name(arms: list[str]) -> str | None:
    """Which arm a log has first is often chance, so the words in which the names differ decide."""
    words = {arm: set(key(arm).split("_")) for arm in arms}
    shared = set.intersection(*words.values())
    own = {arm: its - shared for arm, its in words.items()}
    others = [arm for arm in arms if own[arm].isdisjoint(_OF_A_CANDIDATE)]
    for word in _OF_A_BASELINE.split():
        if named := [arm for arm in others or arms if word in own[arm]]:
            return min(named, key=lambda arm: (len(own[arm]), arm))
    if len(others) == 1:
        return others[0]
    serials = {arm: _SERIAL.fullmatch("_".join(its)) for arm, its in own.items()}
    ranks = {arm: (found[2] or "", int(found[1] or 0)) for arm, found in serials.items() if found}
    return min(arms, key=ranks.__getitem__) if len(ranks) == len(arms) else None
