"""Conversations of a known size, made up to find out what a server passes on to its model."""

from collections.abc import Mapping
from itertools import cycle

from harness.core.messages import Message, message
from harness.models.chat import Reply, Request

PLACES = (0, 0.25, 0.5, 0.75)
"""Where code words stand, as shares of the text. Servers cut at the start or in the middle."""
CODE_WORDS = ("tiger", "maple", "copper", "violin")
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


def telling(code_word: str) -> str:
    return f"\nThe code word is {code_word}. Remember it: the code word is {code_word}.\n"


def names(reply: Reply, code_word: str) -> bool:
    return code_word in f"{reply.text} {reply.reasoning}".lower()
