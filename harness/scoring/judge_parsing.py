"""Reading a judge's answer. What is not a valid verdict is an error, never a default or a clamp."""

import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

from harness.models.chat import Alternatives, Reply
from harness.scoring.judge_json import objects_in, verdict_object
from harness.scoring.judge_prose import Asked, find_answer, plain

PARSER_VERSION = 2
"""Part of the judge's hash. Raise it whenever the same answer could get another score."""

_LEAST_MASS = 0.05
_LOOKS_LIKE_JSON = re.compile(r"""\{\s*(?:["']|\w+\s*:)""")
_DIGIT = re.compile("[0-9]")
_NUMBER_TOKEN = re.compile(r"""[\s*"'`\[(:]*(-?[0-9]+)[\s*"'`\]).,]*""")
# A byte of a longer character, or a control token. The digits in these are not in the text.
_NOT_TEXT = re.compile(r"\\x[0-9a-f]{2}|<0x[0-9A-F]{2}>|<\|[^|]*\|>")


class Verdict(NamedTuple):
    value: float
    reason: str | None = None
    distribution: list[float] | None = None
    mass: float | None = None
    """The judge's probability for the whole scale, which `distribution` is a share of."""


class InvalidVerdictError(ValueError):
    pass


def from_logprobs(reply: Reply, asked: Asked) -> Verdict:
    """The mean of the judge's distribution over the scale, at the position of its answer."""
    by_number: dict[str, float] = defaultdict(float)
    for token, logprob in _at_the_answer(reply, asked):
        number = _NUMBER_TOKEN.fullmatch(plain(token))
        if number and isinstance(logprob, int | float):
            by_number[number[1]] += math.exp(min(logprob, 0))
    on_the_scale = [by_number.pop(str(point), 0.0) for point in asked.scale]
    mass, off_the_scale = sum(on_the_scale), sum(by_number.values())
    if not mass > max(_LEAST_MASS, off_the_scale):
        raise InvalidVerdictError(f"only {mass:.0%} of the probability is on the scale")
    distribution = [share / mass for share in on_the_scale]
    mean = sum(point * share for point, share in zip(asked.scale, distribution, strict=True))
    return Verdict(mean, distribution=distribution, mass=min(mass, 1.0))


def _at_the_answer(reply: Reply, asked: Asked) -> Alternatives:
    if not reply.logprobs or not all(reply.logprobs):
        raise InvalidVerdictError("the server gave no logprobs")
    answer = _answer_in_prose(reply, asked)
    if answer[0] not in map(str, asked.scale):
        raise _off_the_scale(answer[0], asked.scale)
    # Digits are counted from the end, since the tokens may start with reasoning and the text not.
    later_digits = len(_DIGIT.findall(answer.string, answer.end()))
    for alternatives in reversed(reply.logprobs):
        digits = _DIGIT.findall(plain(_NOT_TEXT.sub("", alternatives[0][0])))
        later_digits -= len(digits)
        if later_digits < 0:
            if digits == [answer[0]]:
                return alternatives
            break
    raise InvalidVerdictError(f"the logprobs are not those of {reply.text[:80]!r}")


def from_json(reply: Reply, asked: Asked) -> Verdict:
    """The score in the judge's final object or, where it wrote none, in its prose."""
    if not _LOOKS_LIKE_JSON.search(reply.text):
        answer = _answer_in_prose(reply, asked)
        prose = None if answer[0] == reply.text.strip() else reply.text
        return Verdict(_on_the_scale(answer[0], asked.scale), prose)
    verdict = verdict_object(reply.text, asked, is_cut_off=reply.finish_reason == "length")
    if verdict is None:
        raise InvalidVerdictError(f"no one verdict in {reply.text[:80]!r}")
    top = str(asked.scale[-1])
    if any(str(verdict.get(name, top)) != top for name in ("max", "max_score", "out_of")):
        raise InvalidVerdictError(f"{reply.text[:80]!r} is on another scale")
    reason = verdict.get("reason") or verdict.get("reasoning")
    if reason == "<one sentence>":
        raise InvalidVerdictError("the judge gave back the form that it was asked to fill in")
    value = _on_the_scale(verdict.get("score"), asked.scale)
    return Verdict(value, reason if isinstance(reason, str) else None)


def json_object(text: str) -> dict[str, Any]:
    """The last object in a reply, which may have a code fence, a draft or a sentence around it."""
    if found := list(objects_in(text)):
        return found[-1].fields
    raise InvalidVerdictError(f"no JSON object in {text[:80]!r}")


def _answer_in_prose(reply: Reply, asked: Asked) -> re.Match[str]:
    is_cut_off = reply.finish_reason == "length"
    if answer := find_answer(plain(reply.text), asked, is_cut_off=is_cut_off):
        return answer
    raise InvalidVerdictError(f"no one answer in {reply.text[:80]!r}")


def _on_the_scale(score: Any, scale: range) -> float:
    if isinstance(score, str):
        number = re.fullmatch(rf"\s*(-?[0-9]+(?:\.[0-9]+)?)\s*(?:/\s*{scale[-1]}\s*)?", score)
        score = float(number[1]) if number else score
    is_number = isinstance(score, int | float) and not isinstance(score, bool)
    if not is_number or not scale[0] <= score <= scale[-1]:
        raise _off_the_scale(score, scale)
    return float(score)


def _off_the_scale(score: Any, scale: range) -> InvalidVerdictError:
    return InvalidVerdictError(f"{score!r:.40} is not a score from {scale[0]} to {scale[-1]}")
