"""Conversations of a known size, made up to find out what a server passes on to its model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import cycle

from harness.core.errors import CallError
from harness.core.messages import Message, message
from harness.models.chat import Reply, Request, Send

PLACES = (0, 0.25, 0.5, 0.75)
"""Where code words stand, as shares of the text. Servers cut at the start or in the middle."""
_CODE_WORDS = ("tiger", "maple", "copper", "violin")
_ROOM_TO_ANSWER = 512  # tokens, since the model may think first
_QUESTION = "\n\nWhat is the code word? If there are several, list them all."
_ANSWERS = ("I see.", "Go on.", "That sounds nice.", "What else?")
"""They vary, or a small model would give the same one to the question."""
_FILLER = (" the", " sun", " is", " warm", " and", " the", " sky", " is", " blue", " and")


def made_up(like: Request, messages: int, words: int, texts: Mapping[float, str]) -> Request:
    """Up to this many messages, in which the user says `words` words and asks for the code word.

    `texts` are put in at their places. The tools and the thinking are those of `like`.
    """
    turns = (messages + 1) // 2
    each = -(-words // turns)
    contents = [filler(each)] * turns
    for place, text in sorted(texts.items(), reverse=True):
        turn, word = divmod(int(place * turns * each), each)
        start = filler(word)
        contents[turn] = start + text + contents[turn].removeprefix(start)
    contents[-1] += _QUESTION
    said: list[Message] = []
    for content, answer in zip(contents, cycle(_ANSWERS)):
        said += message("user", content), message("assistant", answer)
    return Request(said[:-1], like.tools, skip_thinking=like.skip_thinking)


def filler(words: int) -> str:
    """Text with at least one token for each word, for any tokenizer."""
    whole, rest = divmod(words, len(_FILLER))
    return "".join(_FILLER) * whole + "".join(_FILLER[:rest])


def with_every_code_word(like: Request, messages: int, words: int) -> Request:
    told = {place: _telling(word) for place, word in zip(PLACES, _CODE_WORDS, strict=True)}
    return replace(made_up(like, messages, words, told), max_tokens=_ROOM_TO_ANSWER)


def places_not_named(reply: Reply) -> list[float]:
    """Read the answer to `with_every_code_word`."""
    pairs = zip(PLACES, _CODE_WORDS, strict=True)
    return [place for place, word in pairs if not _names(reply, word)]


async def repeats_code_words(like: Request, ask: Send) -> bool:
    """Whether the model repeats the code words from short conversations, with one miss at most."""
    misses = 0
    for word in _CODE_WORDS:
        try:
            misses += not _names(await ask(_with_one(like, 3, 1, 0, word)), word)
        except CallError:
            return False
        if misses > 1:
            return False
    return True


async def first_lost(
    like: Request, messages: int, words: int, places: Iterable[float], ask: Send
) -> float | None:
    """The first place from which the model repeats no code word, given one at a time."""
    for place in places:
        for word in _CODE_WORDS:
            reply = await ask(_with_one(like, messages, words, place, word))
            is_still_thinking = reply.finish_reason == "length" and not reply.text
            if _names(reply, word) or is_still_thinking:
                break
        else:
            return place
    return None


def _with_one(like: Request, messages: int, words: int, place: float, code_word: str) -> Request:
    told = {place: _telling(code_word)}
    return replace(made_up(like, messages, words, told), max_tokens=_ROOM_TO_ANSWER)


def _telling(code_word: str) -> str:
    return f"\nThe code word is {code_word}. Remember it: the code word is {code_word}.\n"


def _names(reply: Reply, code_word: str) -> bool:
    return code_word in f"{reply.text} {reply.reasoning}".lower()
