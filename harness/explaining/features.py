"""What can be said of a turn, or of a whole session, without a model.

A feature is true or false of one arm's turn. The features of a reply, its tool calls and its errors
are behaviours, in which arms can differ. Those of what came before it are situations.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from harness.core import jsonio
from harness.core.messages import Message, is_blank, reply_text
from harness.core.session import ARM_FAULTS, Session, Turn
from harness.explaining.result import Kind
from harness.scoring.turn_view import tool_uses_in

_LONGEST_PHRASE, _LONGEST_TOPIC = 3, 2  # words
_CHARACTERS_READ = 10_000
_LONGEST_QUOTE = 100
_SHORTEST_SAMPLE, _LONGEST_SAMPLE = 40, 160
"""Of the text that a language is told from."""
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts in which each sign counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:['\u2019]\w+)?")
_SENTENCE = re.compile(r"\w[^.!?\n\u3002]{6,}")
_BETWEEN_SENTENCES = re.compile(r"[.!?]\s|[\n\u3002]")
_NUMBER = re.compile(r"\d+")
_FORMS = {
    "has a list": re.compile(r"^\s*(?:[-*•]|\d+[.)]) ", re.MULTILINE),
    "has a heading": re.compile(r"^#{1,6} ", re.MULTILINE),
    "has a table": re.compile(r"^\|.*\|$", re.MULTILINE),
    "has a block of code": re.compile("```"),
    "has bold text": re.compile(r"\*\*\w"),
    "has a link": re.compile("https?://"),
    "has an emoji": re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]"),
    "has markup or JSON": re.compile(r"</?\|?\w+\|?>|\{\s*\""),
    "has a number": _NUMBER,
    "asks a question": re.compile("[?\uff1f]"),
    "ends mid-sentence": re.compile(r"[\w,]\s*\Z"),
}


class Feature(NamedTuple):
    kind: Kind
    text: str
    """A phrase's words, or else a clause such as `calls refund`."""


@dataclass(frozen=True)
class Played:
    """One arm's turn or, if `number` is None, its session. The arm may have failed before it."""

    session: Session
    number: int | None
    tags: Mapping[str, str]
    is_cut_off: bool = False

    @property
    def turns(self) -> Sequence[Turn]:
        return self.session.turns[self.number : None if self.number is None else self.number + 1]

    @property
    def start(self) -> int:
        return self.turns[0].start

    @property
    def messages(self) -> list[Message]:
        """From the user's message to the end of the reply."""
        return self.session.messages[self.start - 1 : self.turns[-1].end]

    @cached_property
    def reply(self) -> str:
        return reply_text(self.messages)[:_CHARACTERS_READ]

    @property
    def question(self) -> str:
        return self.messages[0]["content"][:_CHARACTERS_READ]

    @property
    def failure(self) -> str:
        session = self.session
        if session.end_reason in ARM_FAULTS and (self.number is None or not self.turns):
            first_line = (session.error or "").partition("\n")[0]
            return f"{session.end_reason}: {first_line}".strip(": ")
        return ""


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("\u2019", "'"))


def errors_of(own: Played) -> set[Feature]:
    return (
        {Feature("error", f"fails with {_without_numbers(own.failure)}")} if own.failure else set()
    )


def features_of(own: Played, other: Played) -> set[Feature]:
    """All that holds of an arm's turn, beside the other arm's. Neither arm has failed."""
    tools = list(_tools(own))
    texts: dict[Kind, Iterable[str]] = {
        "situation": chain(_situations(own), (f"an arm {each}" for each in tools)),
        "tool": tools,
        "form": _forms(own, other),
        "phrase": _phrases(own.reply, _LONGEST_PHRASE),
    }
    return {Feature(kind, text) for kind, each in texts.items() for text in each}


def _phrases(text: str, longest: int) -> Iterator[str]:
    for said in map(words, _BETWEEN_SENTENCES.split(text)):
        for length in range(1, longest + 1):
            yield from map(" ".join, zip(*(said[start:] for start in range(length)), strict=False))


def _situations(own: Played) -> Iterator[str]:
    yield from (f"the case has the tag {key}={value}" for key, value in own.tags.items())
    if own.number == 0:
        yield "it is the first turn"
    yield from (f"it is turn {n} or later" for n in range(1, min(own.number or 0, 20) + 1))
    if any(turn.correction for turn in own.turns):
        yield "it comes after a correction"
    asked = own.question
    yield from (f'the user says "{each}"' for each in _phrases(asked, _LONGEST_TOPIC))
    yield from (f"the user's message {form}" for form, rx in _FORMS.items() if rx.search(asked))
    if language := _language(asked[:_LONGEST_SAMPLE]):
        yield f"the user writes in the language `{language}`"
    before = sum(len(each["content"]) for each in own.session.messages[: own.start])
    sizes = (1_000, 2_000, 4_000, 8_000, 16_000, 32_000, 64_000)
    yield from (f"the conversation has over {n:,} characters" for n in sizes if before > n)


def _forms(own: Played, other: Played) -> Iterator[str]:
    reply, history = own.reply, own.session.messages[: own.start]
    sentences = _SENTENCE.findall(reply)
    earlier = [each["content"] for each in history if each["role"] == "assistant"]
    given = [*history, *(each for each in own.messages if each["role"] != "assistant")]
    numbers = set(_NUMBER.findall(reply))
    # A reply that is too short to tell takes the language around it, or length would pass for one.
    samples = (each[:_LONGEST_SAMPLE] for each in (reply, own.question, other.reply))
    language = next(filter(None, map(_language, samples)), None)
    holds = {
        "gives an empty reply": is_blank(reply),
        "is cut off at the token limit": own.is_cut_off,
        "repeats a sentence within its reply": len(set(sentences)) < len(sentences),
        "repeats an earlier reply": any(
            _is_mostly_in(sentences, each) and _is_mostly_in(_SENTENCE.findall(each), reply)
            for each in earlier
        ),
        "repeats the user's message": _is_mostly_in(sentences, own.question),
        f"answers in the language `{language}`": language,
        "gives a number that the conversation lacks": numbers
        and numbers.difference(*(_NUMBER.findall(each["content"]) for each in given)),
        "is shorter than the other arm by a third or more": 1.5 * len(reply) < len(other.reply),
        "is shorter than the other arm by two thirds or more": 3 * len(reply) < len(other.reply),
        "is longer than the other arm by half or more": 0 < 1.5 * len(other.reply) < len(reply),
        "is three times as long as the other arm, or more": 0 < 3 * len(other.reply) < len(reply),
    }
    yield from (text for text, is_so in holds.items() if is_so)
    yield from (text for text, pattern in _FORMS.items() if pattern.search(reply))


def _tools(own: Played) -> Iterator[str]:
    if any(turn.bad_tool_calls for turn in own.turns):
        yield "makes a tool call that cannot run"
    if any(turn.call_in_text for turn in own.turns):
        yield "writes a tool call as text"
    uses = tool_uses_in(own.session.messages[: own.turns[-1].end], own.turns, own.start)
    for place, use in enumerate(uses):
        yield f"calls {use.name}"
        if any(use.name == earlier.name for earlier in uses[:place]):
            yield f"calls {use.name} more than once"
        for name, value in use.arguments.items():
            yield f"calls {use.name} with `{name}`"
            yield f"calls {use.name} with {name}={jsonio.dumps(value).decode()[:_LONGEST_QUOTE]}"
        if use.failed:
            yield f"gets an error from {use.name}"
            yield f"gets an error from {use.name}: {_without_numbers(use.result)}"
    yield from (f"calls {a.name} and then {b.name}" for a, b in pairwise(uses) if a.name != b.name)
    if len({use.name for use in uses}) > 1:
        yield "calls several tools"


def _is_mostly_in(sentences: Sequence[str], text: str) -> bool:
    return sum(len(each) for each in sentences if each in text) > 0.8 * len("".join(sentences))


def _without_numbers(error: str) -> str:
    return _NUMBER.sub("#", " ".join(error.split()))[:_LONGEST_QUOTE]


@lru_cache(2**14)
def _language(text: str) -> str | None:
    if len(text.encode()) < _SHORTEST_SAMPLE:
        return None
    import py3langid  # type: ignore[import-untyped]

    return str(py3langid.classify(text)[0])
