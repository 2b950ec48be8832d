"""Puts a numbered placeholder for each personal value, alike all through a conversation."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from harness.core import jsonio
from harness.core.messages import Message, ToolCall
from harness.curate.personal import DETECTORS, PHONE_WORD, identity, plainly_spelt
from harness.models.reasoning import without_reasoning

_MOST_REMEMBERED = 100
_SHORTEST_REMEMBERED = 7
_SHORTEST_USER_ID = 4  # a shorter one is part of many ids by chance
_AS_LONG_AS_A_PHONE_NUMBER = re.compile(r"(?<![^\W_])\d{10,15}(?![^\W_])")


def for_models(messages: Sequence[Message], mask: bool) -> list[Message]:
    """The messages without the logged assistant's reasoning, and without personal data."""
    visible = [without_reasoning(each) for each in messages]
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
        plain = plainly_spelt(text)
        for kind, pattern in DETECTORS:
            if (replaced := self._replace(kind, pattern, text, plain)) != text:
                text, plain = replaced, plainly_spelt(replaced)
        for value, placeholder in self._remembered.items():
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
            if each["role"] == "user" and done and PHONE_WORD.search(done[-1]["content"]):
                content = self.data(content, "phone")  # the answer to "What is your phone number?"
            done.append({**each, "content": content})
            if "tool_calls" in each:
                done[-1]["tool_calls"] = [self._call(call) for call in each["tool_calls"]]
        return done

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

    def _replace(self, kind: str, pattern: re.Pattern[str], text: str, plain: str) -> str:
        is_named = "value" in pattern.groupindex
        pieces, done = [], 0
        for found in pattern.finditer(plain):
            start, end = found.span("value" if is_named else 0)
            if (same := identity(kind, plain[start:end])) is None:
                continue
            numbers = self._numbers[kind]
            placeholder = f"[{kind}_{numbers.setdefault(same, len(numbers) + 1)}]"
            if is_named:
                self._remember(text[start:end], placeholder)
            pieces += [text[done:start], placeholder]
            done = end
        return "".join([*pieces, text[done:]])

    def _remember(self, value: str, placeholder: str) -> None:
        is_a_word = value.isalpha()  # as in db://user:password@host
        if is_a_word or len(value) < _SHORTEST_REMEMBERED:
            return
        if len(self._remembered) < _MOST_REMEMBERED:
            self._remembered[value] = placeholder
