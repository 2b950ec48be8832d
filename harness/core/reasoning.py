"""Keeps a model's reasoning apart from what it says, where its server has not done so.

Each family of models marks reasoning in its own way. A marker counts only where a model would put
one, so that a reply which speaks of a marker stays whole.
"""

import re
from collections.abc import Iterator

_CLOSING_OF = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # Gemini
    "<reasoning>": "</reasoning>",
    "◁think▷": "◁/think▷",  # Kimi
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Magistral
    "<|channel>thought": "<channel|>",  # Gemma
}
# A prompt may ask for this block as a part of the answer, so it counts only where it comes first.
_ONLY_AT_THE_START = ("<reasoning>", "</reasoning>")
_TAG = re.compile("|".join(re.escape(tag) for pair in _CLOSING_OF.items() for tag in pair))
_CODE = re.compile(r"^[ ]*```.*?^[ ]*```|`[^`\n]+`", re.DOTALL | re.MULTILINE)
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019", "()", "**")
_SENTENCE_BEFORE = re.compile(r"[\w,:] ")
_SENTENCE_AFTER = re.compile(r" [a-z(]|[.,;:?!]\s?\Z")

# gpt-oss writes each message on a channel. Where control tokens are dropped, the names remain.
_CHANNELS = re.compile(r"\s*(?:<\|start\|>assistant)?<\|channel\|>")
_CHANNEL = re.compile(
    r"<\|channel\|>(\w*)[^<]*(?:<\|constrain\|>[^<]*)?<\|message\|>"
    r"(.*?)(?=<\|(?:end|return|call|start|channel)\|>|\Z)",
    re.DOTALL,
)
_BARE_CHANNELS = re.compile(r"analysis(?=[A-Z]|.*assistantfinal)", re.DOTALL)

MARKER_TOKENS = frozenset(
    [*_CLOSING_OF, *_CLOSING_OF.values(), "<|channel>"]
    + [f"<|{name}|>" for name in ("channel", "message", "start", "end", "constrain")]
)
"""Control tokens that must be kept in a decoded reply, for its reasoning to be found."""


def split_reasoning(text: str) -> tuple[str, str | None]:
    """The visible text, and the reasoning: in a block that is closed, unclosed or only closed."""
    if _CHANNELS.match(text):
        messages = _CHANNEL.findall(text)
        said = [content for channel, content in messages if channel == "final"]
        thoughts = [content for channel, content in messages if channel != "final"]
    elif bare := _BARE_CHANNELS.match(text):
        thought, _, final = text[bare.end() :].partition("assistantfinal")
        said, thoughts = [final], [thought]
    elif ("<" in text or "[" in text or "◁" in text) and _TAG.search(text):
        said, thoughts = _split_at_tags(text)
    else:
        return text, None
    visible = "".join(said).lstrip() if thoughts else "".join(said)
    return visible, "\n".join(filter(None, map(str.strip, thoughts))) or None


def _split_at_tags(text: str) -> tuple[list[str], list[str]]:
    said, thoughts = [], []
    last = {closing: text.rfind(closing) for closing in _CLOSING_OF.values()}
    start, awaited = 0, None
    first = len(text) - len(text.lstrip())
    for tag, is_mention in _tags(text):
        before = slice(start, tag.start())
        if awaited:
            if tag[0] != awaited or (is_mention and tag.start() < last[awaited]):
                continue
            thoughts.append(text[before])
            awaited = None
        elif is_mention or (tag[0] in _ONLY_AT_THE_START and tag.start() > first):
            continue
        elif closing := _CLOSING_OF.get(tag[0]):
            opens_a_line = tag.start() == start or text[tag.start() - 1] == "\n"
            if last[closing] < tag.start() and not (opens_a_line or text[before].isspace()):
                continue
            said.append(text[before])
            awaited = closing
        else:  # the template opened the block in the prompt
            thoughts.append(text[before])
        start = tag.end()
    (thoughts if awaited else said).append(text[start:])
    return said, thoughts


def _tags(text: str) -> Iterator[tuple[re.Match[str], bool]]:
    """Each tag, and whether it is only mentioned: in code, in quotes, or within a sentence."""
    code = (span.span() for span in _CODE.finditer(text))
    code_start = code_end = 0
    for tag in _TAG.finditer(text):
        start, end = tag.span()
        while code_end <= start:
            code_start, code_end = next(code, (len(text), len(text)))
        before, after = text[max(start - 2, 0) : start], text[end : end + 2]
        is_quoted = before[-1:] + after[:1] in _QUOTES
        in_a_sentence = _SENTENCE_BEFORE.match(before) and _SENTENCE_AFTER.match(after)
        yield tag, code_start <= start or is_quoted or bool(in_a_sentence)


def opened_block(prompt: str) -> str:
    """The tag with which a prompt ends, if it makes the reply start inside a block."""
    return next((tag for tag in _CLOSING_OF if prompt.rstrip().endswith(tag)), "")


def begins_in_a_block(text: str) -> bool:
    """Whether the first marker closes a block, which the chat template must then have opened."""
    first = next((tag[0] for tag, is_mention in _tags(text) if not is_mention), None)
    return first in _CLOSING_OF.values() and first not in _ONLY_AT_THE_START
