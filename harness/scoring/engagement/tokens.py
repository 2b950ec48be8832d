"""The one way from a conversation to tokens, for training and for scoring.

Each message is tokenized once and alone, so the tokens of a turn begin with those of the turn
before, and a special token that is typed in a message stays text.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.scoring.engagement.recipe import Layout
from harness.scoring.engagement.transcript import Transcript

Ids = NDArray[np.int64]

_SLOT = "MESSAGE0SLOT"
_PROBE = " Isn't it naïve?\n\n  12345 你好 🙂"


class Input(NamedTuple):
    """One reply with its context."""

    ids: Ids
    reply_start: int
    truncated: bool


def layout_of(tokenizer: Any) -> Layout:
    """The tokenizer's chat template, or else speakers' names inside its special tokens."""
    if tokenizer.chat_template and len(gaps := _template_gaps(tokenizer)) == 5:
        start, to_assistant, to_user, to_reply, end = gaps
    else:
        marked = tokenizer("a", return_special_tokens_mask=True)
        words = tokenizer.convert_ids_to_tokens(marked["input_ids"])
        pieces = zip(words, marked["special_tokens_mask"], strict=True)
        before, *_, after = "".join(w if special else _SLOT for w, special in pieces).split(_SLOT)
        start, to_user, end = before + "User:\n", "\nUser:\n", after or "\n"
        to_assistant = to_reply = "\nAssistant:\n"
    return Layout(
        start=start, to_user=to_user, to_assistant=to_assistant, to_reply=to_reply, end=end
    )


def _template_gaps(tokenizer: Any) -> list[str]:
    chat = [{"role": role, "content": _SLOT} for role in ("user", "assistant") * 2]
    # A template that prints today's date would make a new instrument every day.
    template = re.sub(r"strftime_now\([^)]*\)", "'2025-01-01'", tokenizer.get_chat_template())
    try:
        text: str = tokenizer.apply_chat_template(chat, chat_template=template, tokenize=False)
    except TemplateError:
        return []
    return text.split(_SLOT)


class Reader:
    """Turns transcripts into model inputs. It is safe to use from several threads."""

    def __init__(self, tokenizer: Any, layout: Layout, max_length: int, causal: bool) -> None:
        self.layout = layout
        self.max_length = max_length

        def markup(text: str) -> Ids:
            return np.array(tokenizer.encode(text, add_special_tokens=False), np.int64)

        self._start, self._end = markup(layout.start), markup(layout.end)
        self._to_reply = markup(layout.to_reply)
        self._before = {"user": markup(layout.to_user), "assistant": markup(layout.to_assistant)}
        if layout.to_user.startswith(layout.end):  # then let the tokens nest as the text does
            rest = markup(layout.to_user.removeprefix(layout.end))
            self._before["user"] = np.concatenate([self._end, rest])
        self._room = max_length - len(self._start) - len(self._to_reply) - len(self._end)
        if self._room < 1:
            raise InputError(f"a length of {max_length} tokens leaves no room for a reply")
        # Context is dropped in steps, so that turns over the limit still share their passes.
        self._step = max_length // 8 if causal else 1
        self._text = copy.deepcopy(tokenizer.backend_tokenizer)
        self._text.no_padding()
        self._text.no_truncation()
        self._text.encode_special_tokens = True

    @property
    def hash(self) -> str:
        """A hash of all that decides the tokens, but for the limit."""
        probe = self._text.encode(_PROBE, add_special_tokens=False).ids
        return content_hash([self.layout.model_dump(), self._text.get_vocab(), probe])

    def read(self, transcripts: Sequence[Transcript]) -> list[Input]:
        """One input for each reply to score, in order."""
        texts = list({m["content"] for each in transcripts for m in each.messages})
        encoded = self._text.encode_batch_fast(texts, add_special_tokens=False)
        ids = {text: np.array(e.ids, np.int64) for text, e in zip(texts, encoded, strict=True)}
        return [one for each in transcripts if each.replies for one in self._inputs(each, ids)]

    def _inputs(self, transcript: Transcript, ids: dict[str, Ids]) -> list[Input]:
        pieces = []
        for index, each in enumerate(transcript.messages):
            before = self._before[each["role"]]
            opens = index == 0 and each["role"] == "user"
            pieces += [before[:0] if opens else before, ids[each["content"]]]
        body, offsets = np.concatenate(pieces), np.cumsum([0, *map(len, pieces)])
        return [self._fit(body[: offsets[2 * i]], pieces[2 * i + 1]) for i in transcript.replies]

    def _fit(self, context: Ids, reply: Ids) -> Input:
        excess = len(context) + len(reply) - self._room
        if excess > 0:
            context, reply = context[excess + -excess % self._step :], reply[: self._room]
        ids = np.concatenate([self._start, context, self._to_reply, reply, self._end])
        return Input(ids, len(ids) - max(1, len(reply) + len(self._end)), excess > 0)
