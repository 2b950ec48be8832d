"""Numbered placeholders for the personal data and credentials that `detectors` finds."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from harness.core import jsonio
from harness.core.messages import Message, ToolCall, without_reasoning
from harness.core.redaction import redacted_for_good
from harness.curate.detectors import (
    CARD_CODE_WORD,
    DETECTORS,
    PASSWORD_WORD,
    PHONE_WORD,
    SSN_WORD,
    Detector,
    identity,
)

_MOST_REMEMBERED = 100
_SHORTEST_REMEMBERED = 7
_SHORTEST_USER_ID = 4  # a shorter one is part of many ids by chance
_AS_LONG_AS_A_PHONE_NUMBER = re.compile(r"(?<![^\W_])\d{10,15}(?![^\W_])")

_PLAIN = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width ASCII
    | {code: ord("0") + int(chr(code)) for code in range(0x660, 0x1100) if chr(code).isdecimal()}
    | {code: ord(" ") for code in range(0xA0, 0x3001) if unicodedata.category(chr(code)) == "Zs"}
    | {code: ord("-") for code in (*range(0x2010, 0x2014), 0x2212)}
)
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_MARKDOWN_ESCAPE = re.compile(r"\\([_-])")
_SHORT_ANSWER = re.compile(r"(?i)(?P<lead>\s*(?:it'?s |it is )?)(?P<answer>\S*\d[\d -]*\S*\s*)")
_LONGEST_SHORT_ANSWER = 60
_QUESTIONS = {"cvv": CARD_CODE_WORD, "ssn": SSN_WORD, "password": PASSWORD_WORD}


def for_models(messages: Sequence[Message], mask: bool) -> list[Message]:
    """The messages without the logged assistant's reasoning, and without personal data."""
    visible: list[Message] = redacted_for_good([without_reasoning(each) for each in messages])
    return Masker().messages(visible) if mask else visible


def masked(text: str) -> str:
    """Mask a text that stands alone, such as a line of a report."""
    return Masker().text(text)


def is_personal_id(conversation_id: str, user_id: str | None) -> bool:
    """Whether a conversation is named after its user's id, address or phone number."""
    if user_id and len(user_id) >= _SHORTEST_USER_ID and user_id in conversation_id:
        return True
    if _AS_LONG_AS_A_PHONE_NUMBER.search(conversation_id):
        return True
    return masked(conversation_id) != conversation_id


class Masker:
    """Numbers the values of one conversation as it finds them."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        self._remembered: dict[str, str] = {}
        """Values that only the words around them gave away, and that may also stand without."""

    def messages(self, messages: Sequence[Message]) -> list[Message]:
        first_pass = self._messages(messages)
        return self._messages(messages) if self._remembered else first_pass

    def text(self, text: str) -> str:
        plain = _plainly_spelt(text)
        for detector in DETECTORS:
            if not detector.sign.search(plain):
                continue
            if (replaced := self._replace(detector, text, plain)) != text:
                text, plain = replaced, _plainly_spelt(replaced)
        for value, placeholder in self._remembered.items():
            if value.isdigit():  # but not inside another number
                text = re.sub(rf"(?<![\w.,-]){value}(?!\w|[.,-]\d)", placeholder, text)
            else:
                text = text.replace(value, placeholder)
        return text

    def data(self, value: Any, name: str = "") -> Any:
        """Mask a JSON value, in which a key such as `phone` tells what stands under it."""
        if isinstance(value, dict):
            return {self.text(key): self.data(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.data(item, name) for item in value]
        if not isinstance(value, str | int):
            return value
        cue = re.sub(r"[\W\d_]", " ", name) + ": "
        text = self.text(f"{cue}{value}").removeprefix(cue)
        return value if text == str(value) else text

    def _messages(self, messages: Sequence[Message]) -> list[Message]:
        done: list[Message] = []
        for each in messages:
            content = self._json_or_text(each["content"])
            if each["role"] == "user" and done:
                content = self._answer(content, done[-1]["content"])
            done.append({**each, "content": content})
            if "tool_calls" in each:
                done[-1]["tool_calls"] = [self._call(call) for call in each["tool_calls"]]
        return done

    def _answer(self, text: str, question: str) -> str:
        """Mask what only a question such as "What is your password?" gives away."""
        if PHONE_WORD.search(question):
            text = self.data(text, "phone")
        for name, word in _QUESTIONS.items():
            short = len(text) <= _LONGEST_SHORT_ANSWER and _SHORT_ANSWER.fullmatch(text)
            if short and word.search(question):
                text = short["lead"] + self.data(short["answer"], name)
        return text

    def _call(self, call: ToolCall) -> ToolCall:
        arguments = self._json_or_text(call["function"]["arguments"])
        return {**call, "function": {**call["function"], "arguments": arguments}}

    def _json_or_text(self, text: str) -> str:
        """Mask JSON as data, so that it stays valid and its escapes hide nothing."""
        if not text.lstrip().startswith(("{", "[")):
            return self.text(text)
        try:
            value = jsonio.loads(text)
            changed = self.data(value)
            return text if changed == value else jsonio.dumps(changed).decode()
        except (ValueError, TypeError, RecursionError):
            return self.text(text)

    def _replace(self, detector: Detector, text: str, plain: str) -> str:
        kind, is_named = detector.kind, "value" in detector.pattern.groupindex
        pieces, done = [], 0
        for found in detector.pattern.finditer(plain):
            start, end = found.span("value" if is_named else 0)
            if (value := detector.check(found, plain[start:end])) is None:
                continue
            end = start + len(value)
            numbers = self._numbers[kind]
            placeholder = f"[{kind}_{numbers.setdefault(identity(kind, value), len(numbers) + 1)}]"
            if is_named:
                self._remember(text[start:end], placeholder)
            pieces += [text[done:start], placeholder]
            done = end
        return "".join([*pieces, text[done:]])

    def _remember(self, value: str, placeholder: str) -> None:
        is_a_word = value.isalpha()  # as in db://user:password@host
        is_a_pin = value.isdigit() and placeholder.startswith("[PASSWORD")
        if is_a_word or (len(value) < _SHORTEST_REMEMBERED and not is_a_pin):
            return
        if len(self._remembered) < _MOST_REMEMBERED:
            self._remembered[value] = placeholder


def _plainly_spelt(text: str) -> str:
    """The text with ASCII digits, spaces and dashes, and every character where it was."""
    plain = text if text.isascii() else text.translate(_PLAIN)
    if "\\" not in plain:
        return plain
    return _MARKDOWN_ESCAPE.sub(r"\1\1", _ESCAPED_SPACE.sub("  ", plain))
