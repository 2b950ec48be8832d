"""Finds the judge's answer in free text, which also holds counts, ranges and quotations.

An answer has one of a few forms: it opens the text, or its sentence opens with a label such as
"Score:", and its clause ends with it. It counts only if nothing else in the text could be read as a
different answer. When in doubt there is none, and the judge is asked again: a lost verdict costs
one call, and a wrong number is never noticed.
"""

import re
import unicodedata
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
_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_IN_WORDS = rf"\b(?:{'|'.join(_WORDS)})\b"
_ANY_NUMBER = re.compile(rf"{_NUMBER.pattern}|{_IN_WORDS}", re.IGNORECASE)
_LABELS = (
    "score|rating|answer|verdict|grade|scale|bewertung|punktzahl|puntuaci[oó]n|pontua[cç][aã]o"
    "|punteggio|nota|оценка|评分|評分|得分|分数|答案|評価|点数|スコア|점수"
)
_MARKUP = r"""[\s*_#"'`\[({<>]*"""
_OPENS_A_SENTENCE = r"""(?:\A|(?<=[\n。])|(?<=[.!?])(?=[ *<]))[ \t*_#"'`\[({<,-]*"""
_GIVES = r"I(?: would| will|'d|'ll)? (?:give|rate|score) (?:it|this|(?:this|the)(?: \w+){1,2})"
_ENDS_A_CLAUSE = re.compile(
    r"""
    (?: [ ]*(?:points?|[分点점]) )? [ \t*_"'`\])}>]*
    (?: \r?$ | </ | [.,;:!。](?![ ]*[0-9]) | (?<=[ ])[-\u2013](?![ ]*[0-9]) | \u2014
      | \( [^0-9()]* (?:\)|$) | (?:because|since|as)\b )
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_OPENS_A_LIST = re.compile(r"1[.)][\s*]+\w")
_COUNTED = (
    r"(?: +|-)(?!(?:because|since|as|for|on|out of|points?|stars?|is|seems|would|but)\b)[^\W\d]"
)
_COUNTS_SOMETHING = re.compile(_COUNTED, re.IGNORECASE)
_SPEAKS_OF_A_SCORE = re.compile(
    rf"(?:(?:{_LABELS})[*_ ]*(?:[:=]| is| of| should be)|{_GIVES})(?: an?)?{_MARKUP}\Z",
    re.IGNORECASE,
)
# "So one" and "Verdict: one" name a number, and "a good one" does not.
_BEFORE_A_NUMERAL = re.compile(r"(?:\b(?:a|so|it|is|be)|[:,.\n])[ *]*\Z", re.IGNORECASE)
_ANOTHER_SCALE = re.compile(
    rf"\bscale\W+(?:of|from|is) [0-9]|[0-9](?:[- ]point)? scale\b"
    rf"|\bout of (?:[0-9]+\b|{_IN_WORDS})(?!{_COUNTED})",
    re.IGNORECASE,
)
_TAKES_IT_BACK = re.compile(
    rf"{_OPENS_A_SENTENCE}(?:(?:no|but),? )?"
    r"(?:actually|wait|correction|scratch that|on (?:reflection|second thoughts?))\b"
    rf"|\b{_GIVES}(?![^.\n]{{0,30}}[0-9])",
    re.IGNORECASE,
)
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
    numbers = _NUMBER.finditer(_without_the_scale(text, asked.scale))
    answers = [number for number in numbers if _stands_as_an_answer(number, asked, is_cut_off)]
    if len({answer[0] for answer in answers}) != 1:
        return None
    first = answers[0]
    if disagrees(text, first[0], asked) or is_taken_back(text[first.end() :]):
        return None
    return _NUMBER.match(text, first.start())


def disagrees(text: str, score: str, asked: Asked) -> bool:
    """Whether the text names another scale, or a number that could be another score."""
    text = _without_the_scale(plain(text), asked.scale)
    others = _possible_scores(text, asked) - _possible_scores(score, asked)
    return bool(others or _ANOTHER_SCALE.search(text))


def is_taken_back(later: str) -> bool:
    """Whether the words after a verdict open a correction, or give another without a number."""
    return bool(_TAKES_IT_BACK.search(later))


def is_quoted(text: str, position: int) -> bool:
    """Whether what starts at this position is introduced as somebody else's words."""
    return bool(_QUOTES.search(text, max(0, position - _NEARBY), position))


def _without_the_scale(text: str, scale: range) -> str:
    """The text with spaces where it describes the right scale, as in "4/5" and "(1 to 5)"."""
    low, high = scale[0], scale[-1]
    ends = rf"(?<![0-9]){low} ?(?:[-\u2013~]|to) ?{high}"
    named = rf"(?:on )?(?:(?:a|the) )?(?:scale (?:of |from )?{ends}|{ends}(?: scale(?!:))?)"
    share = rf"(?:/|\bout of|(?<=[0-9] )of) ?{high}"
    described = re.compile(rf"(?:{named}|{share})(?![0-9])", re.IGNORECASE)
    return described.sub(lambda found: " " * len(found[0]), text)


def _possible_scores(text: str, asked: Asked) -> set[float]:
    """The numbers on the scale, in digits or words, that count nothing, as "2 tickets" does."""
    found = set()
    for number in _ANY_NUMBER.finditer(text):
        spelt = number[0].lower()
        nearby = text, max(0, number.start() - _NEARBY), number.start()
        if _COUNTS_SOMETHING.match(text, number.end()) and not _SPEAKS_OF_A_SCORE.search(*nearby):
            continue
        if spelt == "one" and not _BEFORE_A_NUMERAL.search(*nearby):
            continue
        if spelt in _WORDS:
            found.add(float(_WORDS.index(spelt)))
        elif re.fullmatch(r"-?[0-9]{1,3}(?:\.[0-9]+)?", spelt):
            found.add(float(spelt))
    return {each for each in found if asked.scale[0] <= each <= asked.scale[-1]}


def _stands_as_an_answer(number: re.Match[str], asked: Asked, is_cut_off: bool) -> bool:
    text, (start, end) = number.string, number.span()
    if not _ENDS_A_CLAUSE.match(text, end):
        return False
    if start < _NEARBY and re.fullmatch(_MARKUP, text[:start]):
        return not _OPENS_A_LIST.match(text, start)
    if is_cut_off and not text[end:].strip(" .-/"):
        return False  # it may have gone on, as "10" or "2 out of 10"
    if (label := _label_of(number, asked)) is None:
        return False
    at = label.start("label")
    is_copied = text[at:end] in asked.transcript and any(map(str.isalpha, text[:at]))
    return not is_copied and not is_quoted(text, at)


def _label_of(number: re.Match[str], asked: Asked) -> re.Match[str] | None:
    """The words that open the number's sentence, if they announce the verdict and nothing else."""
    criterion = re.escape(asked.criterion).replace("_", "[_ ]")
    name = "|".join(filter(None, (_LABELS, criterion)))
    named = rf"""(?:{name})(?:[_ ](?:{name}))?(?: ?\( *\))?[*_"' ]*(?:[:=>]| is:?| of\b)"""
    lead = r"(?:(?:so|thus|therefore|overall|final|the|my)[,*_ ]+|最终|最終)*"
    label = rf"{_OPENS_A_SENTENCE}(?P<label>{lead}(?:{named}|{_GIVES}(?: a {named})?))"
    pattern = re.compile(rf"{label}(?: an?)?{_MARKUP}\Z", re.IGNORECASE)
    return pattern.search(number.string, max(0, number.start() - _NEARBY), number.start())
