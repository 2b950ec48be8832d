"""Numbered placeholders for e-mail addresses, phone and card numbers and API keys.

The patterns read the text as `_plainly_spelt` gives it. Each starts only where a run of its
characters starts, which keeps the search linear. A group named `value` is a value that only the
words around it give away.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from harness.core import jsonio
from harness.core.messages import Message, ToolCall
from harness.core.redaction import redacted_for_good
from harness.models.reasoning import without_reasoning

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

_KEY = r"""(?ax)
    -----BEGIN[A-Z ]{0,30}PRIVATE\ KEY(?:\ BLOCK)?-----
    (?:[^-]|-(?!----))*+ (?:-----END[A-Z ]{0,50}-----)?
  | (?<![\w-])(?:
        (?:sk|pk|rk|xai|pplx|nvapi|glpat|xox[a-z]|xapp|pypi)[-_](?=[\w-]{0,80}[\dA-Z])[\w-]{16,}
      | (?:gh[pousr]|github_pat|hf|gsk|r8|npm|whsec|shpat|dop_v1)_(?=\w{0,80}[\dA-Z])\w{20,}
      | (?:AKIA|ASIA)[A-Z\d]{16} | AIza[\w-]{30,} | ya29\.[\w-]{20,} | SG\.[\w-]{16,}\.[\w-]{16,}
      | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    )"""
_QUOTING = r"""[\s\\"'`*]{0,24}"""
_NAMED_KEY = rf"""(?aix)
    (?: (?:(?:api|access|secret)[ _-]?key|secret|token|password|passwd)
        {_QUOTING} (?:[:=]|\bis\b:?) {_QUOTING}
      | bearer\ | authorization:\ basic\ )
    (?P<value>(?=[\w+/=.~-]{{0,80}}\d)[\w+/=.~-]{{11,}}[\w=])"""
_URL_PASSWORD = r"://[^\s/:@]{0,64}:(?P<value>[^\s/@\[]{1,256})@"

# Letters of alphabets only, since Chinese and Japanese put no space around an address.
_WORD = r"0-9A-Za-z_\u00c0-\u052f\u1e00-\u1eff"
_EMAIL = rf"""(?x)
    (?<![{_WORD}.%+-]) [{_WORD}.%+-]+ (?:(?:'|\\_)[{_WORD}.+-]+){{0,3}}
    (?:@|%40) (?:[{_WORD}-]+\.)+ [A-Za-z\u0400-\u052f]{{2,}}"""

_START = r"(?=[\d+(])(?<![\dA-Za-z])(?<!\d[.-])"
_END = r"(?![\dA-WYZa-wyz]|[xX](?!\d)|\.\d)"  # x12 is an extension
_GAP = r"[ .\u30fc-]"  # Japanese is often typed with its long-vowel mark for a dash
_WIDE_GAP = rf"(?:{_GAP}|\ [-/]?\ )"
_CARD = rf"""(?x){_START}(?=2[2-7]|[3-6])(?:
        \d{{4}} (?:{_WIDE_GAP}\d{{4}}){{3}}
      | \d{{4}} {_WIDE_GAP}\d{{6}} {_WIDE_GAP}\d{{4,5}}
      | \d{{13,19}}
    ){_END}"""
_PHONE = rf"""(?x){_START}(?:
        \+\d(?:{_GAP}?\(\d{{1,4}}\))?(?:{_GAP}?\d|{_GAP}?\(\d{{1,4}}\)){{6,14}}
      | 00[1-9](?:{_GAP}?\d){{8,13}}
      # North America and East Asia
      | (?:1{_GAP})?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_WIDE_GAP})\d{{3,4}}{_WIDE_GAP}\d{{4}}
      | [2-9]\d{{9}} | 1\d{{10}}
      # Russia, then India
      | (?:8{_GAP}?)?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}\d\d{_GAP}\d\d | [78]9\d{{9}}
      | [6-9]\d{{4}}[ -]\d{{5}}
      # An area code in brackets, or a leading 0 that starts no date
      | \(\d{{2,5}}\){_GAP}?\d{{3,5}}{_GAP}?\d{{3,4}}
      | (?!\d\d[.-]\d\d[.-]\d{{4}})0[1-9](?:(?:{_GAP}|/(?=\d{{5}}))?\d){{8,10}}
      | 0[1-9]\d{{1,3}}\ [-/]\ \d(?:\ ?\d){{5,8}}
    ){_END}"""
_PHONE_WORD = re.compile(
    r"phone|t[eé]l[eé]fo|mobil|m[oó]vil|cel+ular|whatsapp|wa\.me|(?:call|text|reach) me\b"
    r"|\b(?:t[eé]l|cell|fax|handy|тел)\b|телефон|电话|電話|手机|手機|携帯|전화|هاتف|جوال|फोन|मोबाइल",
    re.IGNORECASE,
)
_NAMED_PHONE = (
    rf"(?i)(?:{_PHONE_WORD.pattern})[^\d\n\[]{{0,20}}"
    rf"(?!\d{{4}}-\d\d-\d\d)(?P<value>\d(?:{_GAP}?\d){{6,14}}){_END}"
)

_DETECTORS = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        ("API_KEY", _KEY),
        ("API_KEY", _NAMED_KEY),
        ("API_KEY", _URL_PASSWORD),
        ("EMAIL", _EMAIL),
        ("CARD", _CARD),
        ("PHONE", _PHONE),
        ("PHONE", _NAMED_PHONE),
    )
]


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
        for kind, pattern in _DETECTORS:
            if (replaced := self._replace(kind, pattern, text, plain)) != text:
                text, plain = replaced, _plainly_spelt(replaced)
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
            if each["role"] == "user" and done and _PHONE_WORD.search(done[-1]["content"]):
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
            if (same := _identity(kind, plain[start:end])) is None:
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


def _plainly_spelt(text: str) -> str:
    """The text with ASCII digits, spaces and dashes, and every character where it was."""
    return _ESCAPED_SPACE.sub("  ", text if text.isascii() else text.translate(_PLAIN))


def _identity(kind: str, value: str) -> str | None:
    """A key that two spellings of one value share, or None for digits that are no card."""
    digits = re.sub(r"\D", "", value)
    if kind == "CARD":
        return None if value == digits and not _passes_luhn(digits) else digits
    if kind == "PHONE":
        return digits[-9:]  # with or without a country code
    return value.lower().replace("%40", "@").replace("\\", "") if kind == "EMAIL" else value


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
