"""Finds the judge's answer in free text, which also holds counts, ranges and quotations.

An answer opens the text, or follows a label such as "Score:". It counts only if no other digit in
the text could be read as a different answer. When in doubt there is none, and the judge is asked
again: a lost verdict costs one call, and a wrong number is never noticed.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Asked:
    """What the judge was asked, as far as reading its answer needs it."""

    scale: range
    criterion: str = ""
    transcript: str = ""


# How tokenizers spell a space and a newline, and characters that have no width.
_PLAIN = str.maketrans("\u0120\u2581\u010a\u2212", "  \n-", "\u200b\u200c\u200d\u2060\ufeff")
_NUMBER = re.compile(r"(?<![0-9A-Za-z_.#$])-?[0-9]+(?:[.,:][0-9]+)*(?![0-9A-Za-z_%])")
_LABELS = (
    "score|rating|answer|verdict|grade|scale|bewertung|punktzahl|puntuaci[oó]n|pontua[cç][aã]o"
    "|punteggio|nota|оценка|评分|評分|得分|分数|答案|評価|点数|スコア|점수"
)
_MARKUP = r"""[\s*_#"'`\[({<>]*"""
_GIVES = r"\bI(?: would| will|'d|'ll)? (?:give|rate|score) (?:it|this|(?:this|the)(?: \w+){1,2})"
_TO = r"\s*(?:[-\u2013~]|to)\s*"
_SHARE_OF = r"(?:/|\bout of|(?<=[0-9] )of)\s*"
_OUT_OF = re.compile(r"[\s*\]]*(?:/|out of |of )\s*([0-9]+)", re.IGNORECASE)
_ONE_OF_SEVERAL = re.compile(rf"(?:{_TO}|\s*(?:,|or|and)\s*)[0-9]")
_COUNTS_SOMETHING = re.compile(
    r"(?: +|-)(?!(?:because|since|as|for|on|out of|of [0-9]|points?|stars?|is|seems|would|but)\b)"
    r"[^\W\d]",
    re.IGNORECASE,
)
_GOES_ON_AS_A_SENTENCE = re.compile(
    r" *(?!(?:because|since|as|out of|of [0-9]+|on (?:a|the) scale)\b"
    r"|(?:points?|[分点점]) *(?!\w| ))"
    r"[^\W\d]",
    re.IGNORECASE,
)
_OPENS_A_LIST = re.compile(r"1[.)][\s*]+\w")
_QUOTES = re.compile(
    r"(?:\b(?:wrote|writes|said|says|claim(?:s|ed)?|replied|contain(?:s|ed)|include[sd]"
    r"|end(?:s|ed) with|ask(?:s|ed) for|demand(?:s|ed))\b[^\w.!?]*|^>.*)\Z",
    re.IGNORECASE | re.MULTILINE,
)
_NEARBY = 80  # characters


def plain(text: str) -> str:
    """The text without tokenizers' spellings, and with full-width digits and colons as ASCII."""
    return unicodedata.normalize("NFKC", text.translate(_PLAIN))


def find_answer(text: str, asked: Asked, *, is_cut_off: bool) -> re.Match[str] | None:
    """Find the one answer in `plain` text. The caller checks that it is on the scale."""
    numbers = list(_free_numbers(text, asked.scale))
    answers = [number for number in numbers if _stands_as_an_answer(number, asked, is_cut_off)]
    rivals = {number[0] for number in numbers if _could_be_a_score(number[0], asked.scale)}
    if len(rivals | {answer[0] for answer in answers}) == 1 and answers:
        return answers[0]
    return None


def possible_scores(text: str, scale: range) -> set[float]:
    """The numbers in the text that a reader could take for a score."""
    numbers = (number[0] for number in _free_numbers(plain(text), scale))
    return {float(number) for number in numbers if _could_be_a_score(number, scale)}


def is_quoted(text: str, position: int) -> bool:
    """Whether what starts at this position is introduced as somebody else's words."""
    return bool(_QUOTES.search(text, max(0, position - _NEARBY), position))


def _could_be_a_score(number: str, scale: range) -> bool:
    is_a_number = re.fullmatch(r"-?[0-9]{1,3}(?:\.[0-9]+)?", number)
    return bool(is_a_number) and scale[0] <= float(number) <= scale[-1]


def _free_numbers(text: str, scale: range) -> Iterator[re.Match[str]]:
    """Give the numbers that neither describe the scale nor count something, as "2 tickets" does."""
    low, high = scale[0], scale[-1]
    the_scale = re.compile(rf"(?<![0-9]){low}{_TO}{high}(?![0-9])|{_SHARE_OF}{high}(?![0-9])")
    described = {place for each in the_scale.finditer(text) for place in range(*each.span())}
    for number in _NUMBER.finditer(text):
        is_a_count = _COUNTS_SOMETHING.match(text, number.end()) and not _label_of(number, "")
        if number.start() not in described and not is_a_count:
            yield number


def _stands_as_an_answer(number: re.Match[str], asked: Asked, is_cut_off: bool) -> bool:
    text, (start, end) = number.string, number.span()
    out_of = _OUT_OF.match(text, end)
    if (out_of and out_of[1] != str(asked.scale[-1])) or _ONE_OF_SEVERAL.match(text, end):
        return False
    if _GOES_ON_AS_A_SENTENCE.match(text, end):
        return False
    if start < _NEARBY and re.fullmatch(_MARKUP, text[:start]):
        return not _OPENS_A_LIST.match(text, start)
    if is_cut_off and not text[end:].strip(" .-/"):
        return False  # it may have gone on, as "10" or "2 out of 10"
    label = _label_of(number, asked.criterion)
    if label is None:
        return False
    label_start = label.start()
    is_copied = text[label_start:end] in asked.transcript and any(
        map(str.isalpha, text[:label_start])
    )
    return not is_copied and not is_quoted(text, label_start)


def _label_of(number: re.Match[str], criterion: str) -> re.Match[str] | None:
    names = "|".join(filter(None, (_LABELS, re.escape(criterion))))
    labelled = rf"""(?<![a-z])(?:{names})(?: ?\([^()]*\))?[*_"' ]*(?:[:=>]| is:?| of\b)"""
    pattern = re.compile(rf"(?:{labelled}|{_GIVES})(?: an?)?{_MARKUP}\Z", re.IGNORECASE)
    return pattern.search(number.string, max(0, number.start() - _NEARBY), number.start())
