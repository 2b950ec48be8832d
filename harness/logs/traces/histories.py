"""What the history in a model's prompt holds besides what the user said and saw.

One trace cannot tell these from earlier turns, but a log's traces together can.
"""

from collections import Counter
from collections.abc import Iterator

from harness.core.messages import Message
from harness.logs.traces.calls import final_words
from harness.logs.traces.turns import TracedTurn

_EXAMPLES = "prompts start with examples, which are not turns"


class Histories:
    """Is shown every turn, and can then clean each one's history. It keeps only hashes."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._asked: set[int] = set()
        self._answered: set[int] = set()
        self._own_prompts: set[int] = set()
        """Each of these three has texts together with their session."""
        self._next_question: dict[int, int | None] = {}
        """For each start of a history, the question that follows it, or None if that varies."""

    def add(self, turn: TracedTurn, session: str | None) -> None:
        asked = turn.request[-1]["content"].strip() if turn.request else ""
        self._asked.add(hash((session, asked)))
        self._own_prompts.update(hash((session, text)) for text in turn.own_prompts)
        self._answered.add(hash((session, final_words(turn.reply))))
        if not turn.has_stated_history:
            for end, start, _, _ in _starts(turn.request):
                following = hash(turn.request[end]["content"])
                if self._next_question.setdefault(start, following) != following:
                    self._next_question[start] = None

    def cleaned(
        self, messages: list[Message], session: str | None, has_stated_history: bool
    ) -> list[Message]:
        messages = self._without_own_prompts(messages, session)
        return messages if has_stated_history else self._without_examples(messages, session)

    def _without_own_prompts(self, messages: list[Message], session: str | None) -> list[Message]:
        """Leave out what the application wrote in the user's role, and the drafts before that."""
        kept: list[Message] = []
        for each in messages:
            text = hash((session, each["content"].strip())) if each["role"] == "user" else None
            if text not in self._own_prompts or text in self._asked:
                kept.append(each)
                continue
            while final_words(kept):
                kept.pop()
        return kept

    def _without_examples(self, messages: list[Message], session: str | None) -> list[Message]:
        """Examples are exchanges that no trace has, and that come before different questions."""
        examples_end = 0
        for end, start, asked, answer in _starts(messages):
            if hash((session, asked)) in self._asked or hash((session, answer)) in self._answered:
                break
            if self._next_question.get(start, 0) is None:
                examples_end = end
        self._notes[_EXAMPLES] += bool(examples_end)
        system = [each for each in messages[:examples_end] if each["role"] == "system"]
        return system + messages[examples_end:]


def _starts(messages: list[Message]) -> Iterator[tuple[int, int, str, str]]:
    """For each exchange that a question follows: its end, a hash of all up to it, and its texts."""
    start, asked, answer = 0, None, ""
    for index, each in enumerate(messages):
        if each["role"] == "assistant":
            answer = final_words([each])
        elif each["role"] == "user":
            if asked is not None and answer:
                start = hash((start, asked, answer))
                yield index, start, asked, answer
            asked, answer = each["content"].strip(), ""
