"""Reading a judge's answer. What is not a valid verdict is an error, never a default or a clamp."""

import math
import re
from typing import Any, NamedTuple

from harness.core import jsonio
from harness.models.chat import Alternatives, Reply

_PADDING = -9000.0  # vLLM fills the list with -9999 once the constraint has no tokens left
_REASONING = re.compile(r".*</think(?:ing)?>", re.DOTALL)
_ANSWER = re.compile(
    r"""
    (?:\A|:) [\s*"'`\[(]* (?P<digit>\d)                 # at the start, or after a colon
    (?! [\d\-\u2013] | [.,)][ ]?\w | \s+(?:to|or)\s )   # not a longer number, a list or a range
    (?P<counted> [ ]+ (?!out[ ]of) [^\W\d] )?           # as in "1 clear step": less likely
    """,
    re.VERBOSE,
)
_LEAST_MASS = 0.05


class Verdict(NamedTuple):
    value: float
    reason: str | None = None
    distribution: list[float] | None = None


class InvalidVerdictError(ValueError):
    pass


def from_logprobs(reply: Reply, scale: range) -> Verdict:
    """The mean of the judge's distribution over the scale, at the position of its answer."""
    mass = dict.fromkeys(map(str, scale), 0.0)
    for token, logprob in _at_the_answer(reply):
        if token.strip() in mass and logprob is not None and logprob > _PADDING:
            mass[token.strip()] += math.exp(logprob)
    total = sum(mass.values())
    if not total >= _LEAST_MASS:
        raise InvalidVerdictError(f"no probability on the scale in {reply.text[:80]!r}")
    distribution = [share / total for share in mass.values()]
    mean = sum(point * share for point, share in zip(scale, distribution, strict=True))
    return Verdict(mean, distribution=distribution)


def _at_the_answer(reply: Reply) -> Alternatives:
    if not reply.logprobs or not all(reply.logprobs):
        raise InvalidVerdictError("the server gave no logprobs")
    tokens = [alternatives[0][0] for alternatives in reply.logprobs]
    whole = "".join(tokens)
    reasoning = _REASONING.match(whole)
    start = reasoning.end() if reasoning else 0
    answers = list(_ANSWER.finditer(whole[start:])) if reply.text.strip() else []
    answers = [each for each in answers if not each["counted"]] or answers
    if len({each["digit"] for each in answers}) == 1:
        offset = start + answers[0].start("digit")
        for token, alternatives in zip(tokens, reply.logprobs, strict=True):
            offset -= len(token)
            if offset < 0:
                return alternatives
    raise InvalidVerdictError(f"no one answer in {reply.text[:80]!r}")


def from_json(reply: Reply, scale: range) -> Verdict:
    is_bare = reply.text.strip() in map(str, scale)
    verdict: dict[str, Any] = {"score": reply.text} if is_bare else json_object(reply.text)
    score = verdict.get("score")
    if isinstance(score, str) and score.strip() in map(str, scale):
        score = int(score)
    is_number = isinstance(score, int | float) and not isinstance(score, bool)
    if score is None or not is_number or not scale[0] <= score <= scale[-1]:
        raise InvalidVerdictError(f"{score!r:.40} is not a score from {scale[0]} to {scale[-1]}")
    reason = verdict.get("reason") or verdict.get("reasoning")
    return Verdict(float(score), reason if isinstance(reason, str) else None)


def json_object(text: str) -> dict[str, Any]:
    """The one object in a reply, which may have a code fence or a sentence around it."""
    try:
        found: dict[str, Any] = jsonio.loads(text[text.index("{") : text.rindex("}") + 1])
    except ValueError:
        raise InvalidVerdictError(f"no JSON object in {text[:80]!r}") from None
    return found
