"""Adds to an agent's step the tool calls and usage that were recorded, and that it left out."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations, product
from typing import Any

from harness.core.messages import Message, ToolCall, arguments_of
from harness.logs.parts import Fields
from harness.rollout.frameworks.recording import Recording, SeenCall
from harness.rollout.returned import AgentStep, step_from, usage_in
from harness.scoring.comparisons import equal

_KINDS = "prompt_tokens", "completion_tokens", "cached_tokens"


def with_inner_calls(step: AgentStep, recording: Recording) -> AgentStep:
    others, own = list(recording.calls), []
    shown_as: dict[SeenCall, tuple[int, ToolCall]] = {}
    for at, each in enumerate(step.messages):
        for nth, call in enumerate(each.get("tool_calls", ())):
            if seen := _best_match(call, others):
                others.remove(seen)
                own.append((at, seen))
                shown_as[seen] = nth, call
    replies: dict[Any, list[SeenCall]] = {}
    for seen in filter(lambda seen: seen.was_tried, others):
        replies.setdefault(seen.reply, []).append(seen)
    placed = [
        (at, True, each, [seen for place, seen in own if place == at])
        for at, each in enumerate(step.messages)
    ]
    for calls in replies.values():
        at, (asked, *results) = _place(calls[0], own, step.messages), _messages_of(calls)
        placed += [(at, False, asked, calls), *((at, False, each, []) for each in results)]
        shown_as |= {seen: (nth, seen.call) for nth, seen in enumerate(calls)}
    placed.sort(key=lambda each: each[:2])
    usage = _all_usage(step.usage, list(usage_in(recording.usage)))
    return step._replace(
        messages=[each for _, _, each, _ in placed],
        added=[at for at, (_, is_own, _, _) in enumerate(placed) if not is_own],
        overlaps=list(_overlaps([calls for *_, calls in placed])),
        usage=[*usage, *_left_out(usage, list(usage_in(list(recording.client_usage.values()))))],
        unseen_calls=recording.unseen or recording.always_unseen,
        tool_parts=sorted(recording.tools),
        ran_with=[
            (at, shown_as[seen][0], seen.ran_with)
            for at, (*_, calls) in enumerate(placed)
            for seen in calls
            if seen.ran_with and seen.ran_with != arguments_of(shown_as[seen][1])
        ],
    )


def _best_match(call: ToolCall, among: list[SeenCall]) -> SeenCall | None:
    """An agent may report a call under a new id, and two agents may use one id."""

    def likeness(seen: SeenCall) -> tuple[bool, bool]:
        is_alike = equal(arguments_of(seen.call), arguments_of(call), more_keys=seen.is_direct)
        return is_alike, seen.call["id"] == call["id"]

    named = [seen for seen in among if seen.name == call["function"]["name"]]
    return max((seen for seen in named if any(likeness(seen))), key=likeness, default=None)


def _overlaps(calls_by_message: list[list[SeenCall]]) -> Iterator[tuple[int, int]]:
    made = {at: calls for at, calls in enumerate(calls_by_message) if calls}
    began = {at: min(seen.began for seen in calls) for at, calls in made.items()}
    for at, other in permutations(made, 2):
        pairs = product(made[at], made[other])
        if began[other] < began[at] and any(one.may_not_wait_for(its) for one, its in pairs):
            yield at, other


def _place(inner: SeenCall, own: list[tuple[int, SeenCall]], messages: list[Message]) -> int:
    """Before the agent's own reply whose calls were running, or else before its next message."""
    latest = max((at for at, seen in own if seen.began < inner.began), default=-1)
    if any(at == latest and not (seen.ended and seen.ended < inner.began) for at, seen in own):
        return latest
    later = (at for at in range(latest + 1, len(messages)) if messages[at]["role"] != "tool")
    return next(later, len(messages))


def _messages_of(calls: list[SeenCall]) -> list[Message]:
    asked = {"tool_calls": [seen.call for seen in calls]}
    results = [
        {"role": "tool", "tool_call_id": seen.call["id"], "content": seen.result}
        | {"is_error": seen.failed}
        for seen in calls
    ]
    return step_from([asked, *results], ()).messages


def _all_usage(reported: Sequence[Fields], recorded: list[Fields]) -> Sequence[Fields]:
    """Both accounts, where what is reported stands for the recorded calls that add up to it."""
    if _are_the_same(reported, recorded):
        return _with_a_cost(reported, recorded)
    own: list[Fields] = []
    shared: list[Fields] = []
    for entry in reported:
        spans = (slice(*ends) for ends in combinations(range(len(recorded) + 1), 2))
        if span := next((each for each in spans if _are_the_same([entry], recorded[each])), None):
            shared += _with_a_cost([entry], recorded[span])
            del recorded[span]
        else:
            own.append(entry)
    could_include = all(map(operator.ge, _tokens(own), _tokens(recorded)))
    if recorded and own and (could_include or not any(_tokens(own))):
        own = list(usage_in([{}]))  # unknown, since to add it or to leave it out would be a guess
    return [*shared, *own, *recorded]


def _left_out(usage: Sequence[Fields], of_clients: Sequence[Fields]) -> list[Fields]:
    """The tokens that providers' clients read beyond an account that claims to have them all."""
    if not usage or not all(any(_tokens([each])) for each in usage):
        return []
    counted, read = (
        Counter({kind: sum(each[kind] for each in side) for kind in _KINDS})
        for side in (usage, of_clients)
    )
    more = read - counted
    return list(usage_in(more)) if more["prompt_tokens"] and more["completion_tokens"] else []


def _are_the_same(one: Sequence[Fields], other: Sequence[Fields]) -> bool:
    return any(_tokens(one)) and _tokens(one) == _tokens(other)


def _with_a_cost(reported: Sequence[Fields], recorded: Sequence[Fields]) -> Sequence[Fields]:
    return reported if any(each["cost"] is not None for each in reported) else recorded


def _tokens(usage: Sequence[Fields]) -> list[int]:
    return [sum(each[kind] for each in usage) for kind in _KINDS[:2]]
