"""From the leads of every search to findings: corrected for their number, merged and described."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile

import numpy as np

from harness.analysis.result import Share
from harness.analysis.scales import ExpenseMetric
from harness.explaining.features import Played, words
from harness.explaining.pairs import Contrasted
from harness.explaining.result import Example, Finding
from harness.explaining.search import Lead, Table, are_alike, find_leads, shares_of_loss
from harness.stats.distributions import is_significant
from harness.stats.multiple_testing import holm

_EXAMPLES = 3
_EXCERPT, _BEFORE_A_PHRASE = 200, 60  # characters
_MOST_WORDS_ADDED = 8


def findings_in(
    searches: Sequence[tuple[Contrasted, Table]], gated: Collection[tuple[str, str]]
) -> list[Finding]:
    """The findings that hold on the second half, from the one that accounts for most.

    Those of the `gated` candidates and metrics come first.
    """
    leads = [find_leads(table) if table.features else [] for _, table in searches]
    adjusted = iter(holm([lead.p for each in leads for lead in each]))
    found = []
    for (contrast, table), of_search in zip(searches, leads, strict=True):
        corrected = [lead._replace(p=next(adjusted)) for lead in of_search]
        confirmed = [lead for lead in corrected if is_significant(lead.p)]
        metric = contrast.paired.metric
        losses = shares_of_loss(confirmed, table.loss)
        if contrast.has_failures:  # a failure is the cause of all that its rows lose
            losses = [table.loss[lead.column != 0].sum() for lead in confirmed]
        for lead, lost in zip(confirmed, losses, strict=True):
            if lost > 0:  # or else the other findings account for all of it
                size = lost / len(contrast.whole) / (metric.high - metric.low)
                rank = (contrast.paired.arms[1], metric.name) not in gated, -size
                found.append((rank, contrast, lead, _finding(contrast, table, lead, lost)))

    kept: list[tuple[Contrasted, Lead, Finding]] = []
    for _, contrast, lead, finding in sorted(found, key=lambda each: each[0]):
        for its_contrast, its_lead, earlier in kept:
            said = [earlier.description, *earlier.also]
            if earlier.candidate == finding.candidate and finding.description in said:
                break
            if its_contrast is contrast and are_alike(lead.column, its_lead.column):
                earlier.also.append(finding.description)
                break
        else:
            kept.append((contrast, lead, finding))
    return [finding for *_, finding in kept]


def _finding(contrast: Contrasted, table: Table, lead: Lead, lost: float) -> Finding:
    paired, total = contrast.paired, -contrast.whole.deltas.sum()
    old, new = (
        Share.of(int(arm[:, [lead.feature]].sum()), len(paired))
        for arm in (table.baseline, table.candidate)
    )
    feature = table.features[lead.feature]
    rows = np.flatnonzero((lead.column > 0) & (table.loss > 0))
    examples: dict[str, Example] = {}
    for row in rows[np.argsort(-table.loss[rows], kind="stable")]:
        if len(examples) < _EXAMPLES:
            example = _example(contrast, row, feature.text if feature.kind == "phrase" else "")
            examples.setdefault(example.case_id, example)
    return Finding(
        description=_describe(contrast, table, lead),
        kind=feature.kind,
        baseline=paired.arms[0],
        candidate=paired.arms[1],
        metric=paired.metric.name,
        baseline_rate=old,
        candidate_rate=new,
        share_of_loss=round(min(lost / total, 1), 3) if total > 0 else None,
        p_adjusted=lead.p,
        also=[_describe(contrast, table, each) for each in lead.also if is_significant(each.p)],
        examples=list(examples.values()),
    )


def _describe(contrast: Contrasted, table: Table, lead: Lead) -> str:
    kind, text = table.features[lead.feature]
    if kind == "situation":
        return f"Does worse when {text}"
    rows = [arm[:, [lead.feature]].nonzero()[0] for arm in (table.baseline, table.candidate)]
    turns = [contrast.pairs[row][arm] for arm in (0, 1) for row in rows[arm]]
    if kind == "phrase":
        text = f'says "{_whole_phrase(text, [each.reply for each in turns])}"'
    if kind == "error" and len({each.failure for each in turns}) == 1:
        text = f"fails with {_excerpt(turns[0], '')}"  # with its numbers, since they never vary
    if lead.is_less:
        text = f"less often {text}"
    where = " (nearly always, so it may be harmless)" if lead.is_everywhere else ""
    return f"{text[0].upper()}{text[1:]}{where}"


def _whole_phrase(phrase: str, replies: Sequence[str]) -> str:
    """Add the words that stand around a phrase in all of these replies."""
    sides = [f" {' '.join(words(reply))} ".partition(f" {phrase} ") for reply in replies]
    before = _shared_start([left.split()[::-1] for left, _, _ in sides])
    after = _shared_start([right.split() for _, _, right in sides])
    whole = [*reversed(before), *phrase.split(), *after]
    written = _find(" ".join(whole), replies[-1])
    return " ".join(written[0].split() if written else whole)


def _shared_start(texts: Sequence[list[str]]) -> list[str]:
    shared = takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False))
    return [each[0] for each in shared][:_MOST_WORDS_ADDED]


def _find(phrase: str, text: str) -> re.Match[str] | None:
    pattern = r"\W*".join(map(re.escape, phrase.replace("'", " ").split()))
    return re.search(rf"(?<![a-z]){pattern}(?![a-z])", text, re.IGNORECASE) if phrase else None


def _example(contrast: Contrasted, row: int, phrase: str) -> Example:
    old, new = contrast.pairs[row]
    sign = -1 if isinstance(contrast.paired.metric, ExpenseMetric) else 1
    return Example(
        case_id=new.session.case_id,
        repeat=new.session.repeat,
        turn=new.number,
        baseline_score=sign * contrast.paired.baseline[row],
        candidate_score=sign * contrast.paired.candidate[row],
        baseline_reply=_excerpt(old, phrase),
        candidate_reply=_excerpt(new, phrase),
    )


def _excerpt(played: Played, phrase: str) -> str:
    text = " ".join((played.failure or played.reply).split())
    start = max(found.start() - _BEFORE_A_PHRASE, 0) if (found := _find(phrase, text)) else 0
    end = start + _EXCERPT
    return f"{'…' if start else ''}{text[start:end]}{'…' if text[end:] else ''}"
