"""What the user saw, from the application's own output and from what its models wrote."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from harness.core.messages import Message, message
from harness.files.values import key
from harness.logs.payloads import decoded, looks_structured, unquoted
from harness.logs.requests.request import DISTINCT_LENGTH, final_words, split_at_user
from harness.logs.traces.calls import Call, index_of
from harness.logs.traces.span import Span
from harness.logs.traces.speech import SpeechReader

_STATUS = re.compile(
    r"""(?ix) (?: \d{3}\ )? (?: ok | success(?:ful)? | done | completed? | finished | accepted
    | created | true | none
    | (?: message | request | reply | response )\ \w+ed (?: \ successfully )?
    | (?: message | reply | response )\ sent (?: \ successfully )? ) [.!]? | 2\d\d"""
)
_NO_ANSWER = re.compile("question|query|title")
_DEEPEST_FIELD = 3

_ONLY_A_STATUS = "outputs of the application are only a status, so a model's reply was taken"
_NO_MODEL_WROTE = "replies are what the application gave out, although no model call wrote that"


class Answer(NamedTuple):
    state: list[Message]
    """The messages before the reply, where an agent gives out its whole state."""
    reply: list[Message]
    is_stated: bool
    """Whether the output says that this is the reply, and does not only suggest it."""


def answer_of(
    span: Span,
    question: list[Message],
    calls: list[Call],
    speech: SpeechReader,
    notes: Counter[str],
) -> Answer:
    """The reply is empty where the output does not have it."""
    state, reply = _split(speech.output(span) or [], question)
    written = {final_words(call.reply) for call in calls} - {""}
    said = final_words(reply)
    if said and written and said not in written:
        if not state and _STATUS.fullmatch(said) and not speech.is_answer_named:
            notes[_ONLY_A_STATUS] += 1
            reply = []
        elif not any(said in text or text in said for text in written):
            notes[_NO_MODEL_WROTE] += 1
    if reply:
        return Answer(state, reply, is_stated=True)
    fields = _texts_in(decoded(unquoted(span.output)), "output")
    fitting = [(path, text) for path, text in fields if text in written and _is_prose(text)]
    if not fitting:
        return Answer(state, [], is_stated=False)
    path, text = max(fitting, key=lambda field: len(field[1]))
    notes[f"replies were taken from `{path[:60]}`, which holds what a model wrote"] += 1
    return Answer(state, [message("assistant", text)], is_stated=False)


def _split(output: list[Message], question: list[Message]) -> tuple[list[Message], list[Message]]:
    """An agent's state may end on a message of its own in the user's role."""
    state, reply = split_at_user(output)
    at = index_of(question[-1]["content"], state) if question else None
    if reply or at is None or at == len(state) - 1:
        return state, reply
    spoken = [n for n in range(at, len(state)) if final_words([state[n]])]
    if spoken:  # a critic had the last word
        return state, [state[spoken[-1]]]
    return state, [message("assistant", state[-1]["content"])]  # a worker's report


def _texts_in(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value.strip()
    elif isinstance(value, dict) and depth < _DEEPEST_FIELD:
        for name, field in value.items():
            if not _NO_ANSWER.search(key(str(name))):
                yield from _texts_in(field, f"{path}.{name}", depth + 1)


def _is_prose(text: str) -> bool:
    """A model also writes routes and grades, which are one word or JSON."""
    return (" " in text or len(text) >= DISTINCT_LENGTH) and not looks_structured(text)
