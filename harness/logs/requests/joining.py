"""The requests of one conversation as that conversation, with each turn once."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness.core.conversation import LATENCY, MODEL_CALLS, Conversation, user_turns
from harness.logs.requests.request import (
    Entry,
    LoggedTurn,
    Request,
    bare_words,
    hash_of,
    is_empty_reply,
    with_entries,
)

REPLACED = "turns that were edited or answered again gave way to the later version"


def joined(requests: list[Request], notes: Counter[str]) -> Conversation:
    """Join requests that are in order. A history may be whole, a window, or left out."""
    if len(requests) == 1:
        return requests[0].conversation
    notes["requests were joined to an earlier one of their conversation"] += len(requests) - 1
    conversations = [each.conversation for each in requests]
    shared = _shared_fields(conversations)
    has_histories = any(len(each.turns) > 1 for each in requests)
    turns: list[LoggedTurn] = []
    for request in requests:
        if request.turns:
            own = {k: v for k, v in request.conversation.metadata.items() if k not in shared}
            last = request.turns[-1].entries[-1].fields
            last.update(own | last)
            notes[REPLACED] += _add(turns, request.turns, has_histories)
        elif turns:  # the server keeps the history, and this brings a tool's result
            turns[-1].entries += [e for e in request.opening if e.message["role"] != "system"]
    entries = requests[0].opening + [entry for turn in turns for entry in turn.entries]
    return replace(
        with_entries(conversations[-1], entries),
        place=conversations[0].place,
        metadata=shared,
        user_id=next(filter(None, (each.user_id for each in conversations)), None),
        arm=next(filter(None, (each.arm for each in conversations)), None),
        started_at=min(filter(None, (each.started_at for each in conversations)), default=None),
        ended_at=max(filter(None, (each.ended_at for each in conversations)), default=None),
    )


def with_whole_turns(requests: list[Request]) -> Iterator[Request]:
    """Put back what a history lacks, from the request whose reply it ends with.

    A window may keep the first message and the latest few, or only the latest steps of a turn.
    """
    by_reply: dict[int, Request] = {}
    by_ends: dict[tuple[int, int | None], list[Request]] = defaultdict(list)
    for each in requests:
        previous = each.previous_hash
        if each.turns:
            earlier = by_ends.get((hash_of(each.turns[0].entries[0].message), previous), [])
        else:
            earlier = [by_reply[previous]] if previous in by_reply else []
        if earlier:
            own = _said(each)
            end = max(n for n, (m, _) in enumerate(own[:-1]) if m["role"] == "assistant") + 1
            if not each.turns or all(len(_said(other)) > end for other in earlier):
                start = each.opening if each.turns else earlier[-1].opening
                history = [Entry(message, {}) for message, _ in _said(earlier[-1])]
                whole = with_entries(each.conversation, start + history + own[end:])
                each = replace(each, conversation=whole)
        if each.turns:
            by_reply[each.reply_hash] = each
            by_ends[hash_of(each.turns[0].entries[0].message), each.reply_hash].append(each)
        yield each


def _said(request: Request) -> list[Entry]:
    return [entry for turn in request.turns for entry in turn.entries] or request.opening


def _shared_fields(conversations: list[Conversation]) -> dict[str, Any]:
    """The fields that all requests agree on. The others, such as a rating, describe a reply."""
    first, *others = (each.metadata for each in conversations)
    return {k: v for k, v in first.items() if all(k in each and each[k] == v for each in others)}


def _add(turns: list[LoggedTurn], logged: list[LoggedTurn], has_histories: bool) -> int:
    """Add a request's turns to those so far, and return how many lose an answer or a call."""
    *history, current = logged
    if turns and not has_histories and turns[-1].answer:
        _drop_earlier_questions(current, turns[-1])
    known, repeated = _overlap(turns, history)
    lost = 0
    if repeated and _is_corrected(turns[known - 1], history[repeated - 1]):
        lost += _take_over(history[repeated - 1], turns[known - 1])
        turns[known - 1] = history[repeated - 1]
    new = [*history[repeated:], current]
    later = turns[known:] if repeated else turns[-1:]
    is_asked_again = len(later) == 1 and later[0].questions[-1] in new[0].questions
    is_first_again = has_histories and len(turns) == 1
    # Examples that every request starts with are no earlier turn to branch from.
    branches = known == repeated > 0 and not turns[known - 1].is_from_history
    if len(later) == 1 and is_empty_reply(later[0].entries[-1].message) and not is_asked_again:
        branches = False  # a history leaves out a turn that failed, but the user met it
    if branches or (is_asked_again and (repeated or is_first_again or not later[0].answer)):
        del turns[len(turns) - len(later) :]
        lost += _take_over(new[0], later[0]) if is_asked_again else len(later)
    turns += new
    return lost


def _drop_earlier_questions(turn: LoggedTurn, earlier: LoggedTurn) -> None:
    """Some applications send the user's earlier messages again, without the answers."""
    if turn.questions[-2:-1] == earlier.questions[-1:] != turn.questions[-1:]:
        del turn.entries[: user_turns([each for each, _ in turn.entries])[-1] - 1]


def _overlap(turns: list[LoggedTurn], history: list[LoggedTurn]) -> tuple[int, int]:
    """How many of the turns so far, and of a history, run up to the last turn that both have."""
    count = min(len(history), len(turns))
    if count and all(_is_like(turns[n], history[n]) for n in (0, count - 1)):
        # A window seems to start with the first turn if the user asked the same again.
        answer = history[count - 1].answer
        is_a_window = answer and turns[count - 1].answer != answer
        if not (is_a_window and any(turn.answer == answer for turn in turns[count:])):
            return count, count
    for repeated in range(len(history), 0, -1):
        wanted = history[repeated - 1]
        for known in range(len(turns), 0, -1):
            is_open = known == len(turns) and known > 1 and not turns[-1].answer
            if is_open and _is_like(turns[-2], wanted):
                continue  # the user said the same twice, and this is the turn in progress
            if _is_like(turns[known - 1], wanted):
                return known, repeated
    if 0 < len(history) <= len(turns) and _is_reworded(turns[-1], history[-1]):
        return len(turns), len(history)
    return 0, 0


def _is_like(turn: LoggedTurn, repeated: LoggedTurn) -> bool:
    """A history may hold the user's message inside a template, or the answer cut short."""
    asked, again = turn.questions[-1], repeated.questions[-1]
    has_same_answer = bool(turn.answer) and turn.answer == repeated.answer
    return asked == again or (has_same_answer and (asked in again or again in asked))


def _is_reworded(turn: LoggedTurn, repeated: LoggedTurn) -> bool:
    """Whether the answers have the same words, or one turn's texts each lie in the other's."""
    short, long = sorted((bare_words(turn.answer), bare_words(repeated.answer)), key=len)
    asked, again = sorted((turn.questions[-1], repeated.questions[-1]), key=len)
    return bool(short) and (short == long or (short in long and asked in again))


def _is_corrected(turn: LoggedTurn, repeated: LoggedTurn) -> bool:
    """Whether a history shows that the user saw another answer than the one that was logged."""
    if not turn.answer:
        return bool(repeated.answer)
    is_the_same = repeated.answer.rstrip(".\N{HORIZONTAL ELLIPSIS}") in turn.answer
    return not (is_the_same or turn.answer in repeated.answer or turn.is_stated)


def _take_over(turn: LoggedTurn, earlier: LoggedTurn) -> bool:
    """Add an earlier attempt's calls and time. Returns whether its answer or a step is lost."""
    spent, fields = earlier.entries[-1].fields, dict(turn.entries[-1].fields)
    if isinstance(spent.get(MODEL_CALLS), list):
        fields[MODEL_CALLS] = [*spent[MODEL_CALLS], *fields.get(MODEL_CALLS, ())]
    times = spent.get(LATENCY), fields.get(LATENCY)
    if not earlier.answer and isinstance(times[0], float) and isinstance(times[1], float):
        fields[LATENCY] = round(times[0] + times[1], 3)
    turn.entries[-1] = turn.entries[-1]._replace(fields=fields)
    turn.is_from_history &= earlier.is_from_history
    made, kept = (sum("tool_calls" in each for each, _ in t.entries) for t in (earlier, turn))
    return bool(earlier.answer) or kept < made
