"""Sessions in which the history starts again, because their id is a user's or a browser's."""

from collections import Counter, defaultdict

from harness.logs.requests.request import Request

_SPLIT = "sessions hold several chats, each with its own history, and were split"
_KEPT = "sessions have a history that starts again, and were kept whole, but may be several chats"


def holds_several_chats(requests: list[Request], notes: Counter[str]) -> bool:
    """Whether chats of a session open alike or take turns, so that one would displace another.

    That the history starts again proves nothing, as a long reply may push all of it out.
    """
    for starts in _starts_by_prompt(requests):
        if len(starts) < 2:
            continue
        open_alike = len({requests[index].question for index in starts}) < len(starts)
        before = {each.reply_hash for each in requests[: starts[-1]]}
        before -= {each.reply_hash for each in requests[starts[-1] :]}
        take_turns = any(each.previous_hash in before for each in requests[starts[-1] :])
        notes[_SPLIT if open_alike or take_turns else _KEPT] += 1
        return open_alike or take_turns
    return False


def _starts_by_prompt(requests: list[Request]) -> list[list[int]]:
    """The indexes of the answered requests that have no history, and that others go on from."""
    histories = [each.turns[:-1] for each in requests]
    firsts = {turns[0].answer for turns in histories if len(turns) == 1}
    firsts -= {turn.answer for turns in histories for turn in turns[1:]} | {""}
    starts: dict[str, list[int]] = defaultdict(list)
    greeting = requests[0].opening
    just_given: set[int] = set()  # a request that was sent twice starts one chat
    for index, each in enumerate(requests):
        if len(each.turns) != 1 or len(each.opening) > len(greeting):
            just_given.clear()
        elif each.turns[0].answer in firsts and each.reply_hash not in just_given:
            starts[each.prompt_start].append(index)
            just_given.add(each.reply_hash)
    return list(starts.values())
