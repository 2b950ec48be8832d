"""Links a record to the one whose messages it starts with, word for word."""

from array import array
from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from harness.core.messages import Message
from harness.logs.requests.request import Request, is_empty_reply


def exact_links(
    records: Iterable[tuple[int, Request]], openings: Sequence[int], *, is_newest_first: bool
) -> dict[int, int]:
    """Pair records one to one, so that two users who open alike stay two conversations."""
    hashes: dict[int, array[int]] = {}
    times: dict[int, datetime | None] = {}
    failed = set()
    for index, each in records:
        hashes[index] = array("q", _starts(each.conversation.messages, openings[index]))
        times[index] = each.conversation.started_at
        if is_empty_reply(each.conversation.messages[-1]):
            failed.add(index)
    has_times = all(times.values())
    direction = -1 if not has_times and is_newest_first else 1
    order = sorted(hashes, key=lambda index: (has_times and times[index]) or direction * index)
    failed = {n for n, index in enumerate(order) if index in failed}
    pairs = _paired([hashes[index] for index in order], failed, is_by_time=has_times)
    return {order[n]: order[before] for n, before in pairs.items()}


def _paired(hashes: list["array[int]"], failed: set[int], *, is_by_time: bool) -> dict[int, int]:
    """For each record's `_starts`, the record that it continues. Both go by their index here.

    Records that others go on from choose first, since a dead end may be an edit or a side call.
    One that is left over branches beside the nearest of those that chose. One that `failed` may be
    tried again by one later request, and others that open alike are no retry.
    """
    ending: dict[int, list[int]] = defaultdict(list)
    for index in reversed(range(len(hashes))):
        ending[hashes[index][-1]].append(index)
    continued = {end for starts in hashes for end in starts[:-1] if end in ending}
    links: dict[int, int] = {}
    chosen_by: dict[int, list[int]] = defaultdict(list)
    for index in sorted(range(len(hashes)), key=lambda n: hashes[n][-1] not in continued):
        for end in reversed(hashes[index][:-1]):
            free = ending.get(end)
            if free and not (is_by_time and free[-1] in failed and free[-1] > index):
                links[index] = free.pop()
                if links[index] not in failed:
                    insort(chosen_by[end], index)
                break
            if others := chosen_by.get(end):
                after = bisect(others, index)
                nearest = min(others[max(after - 1, 0) : after + 1], key=lambda n: abs(n - index))
                links[index] = links[nearest]
                break
    return links


def _starts(messages: list[Message], seed: int) -> Iterator[int]:
    """A hash of each start of the messages.

    Later requests may drop the tool calls of earlier turns, change the system prompt, and try
    again where the reply was empty.
    """
    speech = latest = seed
    for each in messages:
        if each["role"] == "tool" or "tool_calls" in each:
            latest = hash((latest, "step"))
        elif each["role"] == "system" or not each["content"]:
            continue
        else:
            speech = latest = hash((speech, each["role"], each["content"].strip()))
        yield latest
