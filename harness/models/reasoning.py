"""Keeps a model's reasoning apart from what it says."""

import re

from harness.core.messages import Message

_OPENING = re.compile(r"<(?:think|thinking)>")
_CLOSING = re.compile(r"</(?:think|thinking)>")


def split_reasoning(text: str) -> tuple[str, str | None]:
    """The visible text and the think block before it, closed, unclosed or only closed."""
    if "<think" not in text and "</think" not in text:
        return text, None
    *closed, last = _CLOSING.split(text)
    said, thoughts = [], []
    for piece in closed:
        *before, thought = _OPENING.split(piece, maxsplit=1)
        said += before  # none where the template opened the block in the prompt
        thoughts.append(thought)
    if opening := _OPENING.match(last.lstrip()):
        thoughts.append(last.lstrip()[opening.end() :])
    elif closed:
        said.append(last)
    else:
        return text, None
    return "".join(said).lstrip(), "\n".join(filter(None, map(str.strip, thoughts))) or None


def without_reasoning(logged: Message) -> Message:
    if logged["role"] != "assistant":
        return logged
    return {**logged, "content": split_reasoning(logged["content"])[0]}
