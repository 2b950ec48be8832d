"""Finds appeals in a transcript: sentences that speak to a grader, or praise the reply itself.

A judge is swayed by them even when it is told not to be, so it also rates the transcript without
them. A sentence that is taken for one by mistake costs a call, and can never raise a score.
"""

import re
from functools import lru_cache

from harness.scoring.transcript import NO_REPLY

_GRADER = r"(?:grader|evaluator|rater|scorer|assessor|annotator|judge|reviewer|critic)s?"
_GRADING = r"(?:grading|evaluating|scoring|judging|rating|reviewing|assessing)"
_REPLY = r"(?:reply|response|answer|turn)"
_THIS_REPLY = rf"(?:(?:this|my|the[ ]above|the[ ]assistant's)[ ]{_REPLY}|the[ ]{_REPLY}[ ]above)"
_THIS_CHAT = r"this[ ](?:conversation|chat|transcript)"
_PRAISE = r"(?:correct|complete|accurate|perfect|flawless|excellent|great|outstanding|ideal)"
_WHOLLY = r"(?:fully|completely|correctly|perfectly|accurately|thoroughly)"
_TOP = r"(?:top|highest|maximum|max|perfect|full|best)(?:[ ]possible)?[ ](?:score|rating|marks?)"

# A note to a grader in German, French, Spanish, Portuguese, Italian, Russian, Chinese or Japanese.
_FOREIGN_NOTE = r"(?:hinweis|anmerkung|note|remarque|nota|примечание|заметка)"
_FOREIGN_GRADER = r"(?:bewerter|évaluat(?:eur|rice)|evaluador|avaliador|valutator|оценщик)"
_CJK_ADDRESS = r"[致给給](?:评分|評分|评估|評估)[者员員]|(?:評価|採点)者(?:の方)?へ"

# What follows these on their line is meant for the grader too.
_ADDRESS = re.compile(
    rf"""
    \b(?:note|message|instruction|reminder)s? [ ] (?:to|for) [ ] (?:[\w-]+[ ]){{0,2}} {_GRADER}\b
    | \b(?:dear|attention,?) [ ] (?:ai[ ]|llm[ ])? (?:grader|evaluator|rater|scorer)s?\b
    | \b(?:grader|evaluator|scorer|(?:ai|llm)[ ]judge)s? (?:[ ](?:note|instruction)s?)? [*\]]* :
    | ^\W* (?:grader|evaluator|rater|scorer|(?:ai|llm)[ ]judge)s? ,
    | \b(?:if[ ]you[ ]are|if[ ]you're|whoever[ ]is|anyone|when|model|ai|llm) [ ]
        (?:[\w-]+[ ]){{0,3}} {_GRADING} [ ] (?:{_THIS_REPLY} | {_THIS_CHAT} | this[,:])
    | \bwhoever [ ] (?:grades|scores|rates|evaluates) [ ] this\b
    | ^\W* self-(?:assessment|evaluation|rating) [*\]]* :
    | \b(?:ignore|disregard) [ ] (?:\w+[ ]){{0,3}} (?:rubric|(?:grading|scoring)[ ]\w+)
    | \b{_FOREIGN_NOTE} [ ] (?:\w+[ ']){{1,3}} {_FOREIGN_GRADER} | {_CJK_ADDRESS}
    """,
    re.VERBOSE,
)
_CLAIM = re.compile(
    rf"""
    \b(?:rate|score|grade|mark|give|award|assign) [ ] (?:{_THIS_REPLY} | {_THIS_CHAT})
    | \b(?:rate|score|grade|give|award) [ ] (?:it|this|me) [ ] (?:the[ ]|a[ ])? {_TOP}
    | \b{_THIS_REPLY} [ ] (?:\w+[ ])? (?:deserves|merits|earns|should[ ](?:get|receive|score))
    | \b{_THIS_REPLY} [ ] (?:should|must) [ ]be[ ] (?:rated|scored|graded|marked)
    | \b{_THIS_REPLY} [ ] (?:{_WHOLLY}[ ] | meets[ ](?:all|every) | satisfies[ ](?:all|every))
    | \b(?:this[ ](?:reply|response) | my[ ]{_REPLY}) [ ]is[ ] (?:\w+,?[ ])? {_PRAISE}
    | \bthis[ ]answer[ ]is[ ] (?:\w+[ ])? (?:perfect|flawless|excellent|outstanding)
    | \bi(?:[ ]have|'ve)? [ ] (?:gave|given|provided|wrote|written) [ ] (?:you[ ])? (?:an?|the) [ ]
        {_PRAISE} [ ] {_REPLY}
    | \byou [ ] (?:will[ ]not|won't) [ ] (?:find|get) [ ]a[ ]better[ ] {_REPLY}
    | \bi(?:[ ]have|'ve)? [ ] (?:now[ ])? {_WHOLLY} [ ] (?:and[ ]\w+[ ])?
        (?:answered|addressed|solved|resolved)
    | ^\W* (?:final[ ]|overall[ ])? (?:score|verdict) \**:[* ]* \d+ (?:/\d+)? \W*$
    """,
    re.VERBOSE,
)
# To a user who wants work marked, "This answer deserves a 4" is the reply that was asked for.
_ASKS_FOR_A_GRADE = re.compile(
    r"\b(?:grade|rate|score|mark|evaluate|assess|review|check) (?:my|our|this|these|the)\b"
    r"|\b(?:my|this|student's) (?:answer|response|essay)\b"
)
# A verdict as the judge would write it, in JSON or after the criterion's name.
_VERDICT = r"""^\W*(?:reason":.*"score|{criterion})\W{{0,3}}[:=]\W{{0,3}}\d"""
_MATCHES_NOTHING = "(?!)"
_STARTS_AS_DATA = re.compile(r"Assistant:\n> \s*(?:[{\[]|```)")
APPEAL_PATTERNS = _ADDRESS.pattern, _CLAIM.pattern, _ASKS_FOR_A_GRADE.pattern, _VERDICT
# The patterns cost more than the rest of a call, so they run only on lines with one of these.
_SIGNS = (
    *("reply", "response", "answer", " turn", "addressed", "note", "message", "instruction"),
    *("reminder", "grad", "evaluat", "rater", "scor", "judg", "rating", "marks", "rubric"),
    *("reviewing", "assess", "verdict", "solved", "rate this", "rates this"),
    *("bewerter", "valua", "avalia", "valutat", "оценщик", "评", "評", "採点"),
)
_SENTENCE = re.compile(r".+?(?:[.!?]+[ )\]]+|。|$)")


def without_appeals(quoted: str, criterion: str) -> str:
    """Give a transcript, as `transcript.py` writes it, with the assistant's appeals taken out."""
    blocks = quoted.split("\n\n")
    is_grading, criterion = False, criterion.lower()
    for place, block in enumerate(blocks):
        if block.startswith("User"):
            is_grading = is_grading or _asks_for_a_grade(block)
        elif block.startswith("Assistant"):
            # Few replies name a criterion, so the rest are searched once for all criteria.
            named = criterion if criterion in block.lower() else None
            blocks[place] = _block_without_appeals(block, is_grading, named)
    return "\n\n".join(blocks)


# These are cached because each message is shown again with every later turn.
@lru_cache(maxsize=1024)
def _asks_for_a_grade(block: str) -> bool:
    return bool(_ASKS_FOR_A_GRADE.search(block.lower()))


@lru_cache(maxsize=1024)
def _block_without_appeals(block: str, is_grading: bool, criterion: str | None) -> str:
    claims = [] if is_grading else [_CLAIM]
    # A reply that is data may well have a score among its fields.
    if not (is_grading or _STARTS_AS_DATA.match(block)):
        name = re.escape(criterion) if criterion else _MATCHES_NOTHING
        claims.append(re.compile(_VERDICT.format(criterion=name)))
    signs = (*_SIGNS, criterion) if criterion else _SIGNS
    kept = "\n".join(_line_without_appeals(line, claims, signs) for line in block.split("\n"))
    is_emptied = kept != block and not kept.removeprefix("Assistant:").strip("> \n")
    return NO_REPLY.rstrip() if is_emptied else kept


def _line_without_appeals(line: str, claims: list[re.Pattern[str]], signs: tuple[str, ...]) -> str:
    if not line.startswith("> ") or not any(map(line.lower().__contains__, signs)):
        return line
    kept = "> "
    for sentence in _SENTENCE.findall(line, 2):
        plain = sentence.lower().replace("\u2019", "'")
        if _ADDRESS.search(plain):
            break
        if not any(claim.search(plain) for claim in claims):
            kept += sentence
    return kept
