"""Scores a session on its case's own checklist."""

from dataclasses import replace

from harness.core.case import Case
from harness.core.instrument import CHECKLIST
from harness.core.session import Score
from harness.models.calls import Calls
from harness.scoring.judge import Best, Judge, yes_or_no


async def score_checklist(judge: Judge, case: Case, quoted: str, turn: int, calls: Calls) -> Score:
    """An item that the judge cannot answer leaves the whole checklist without a score."""
    holding, losses = [], []
    for index, item in enumerate(case.checklist):
        is_yes_bad = item.answer == (item.points < 0)
        best: Best = "lowest" if is_yes_bad else "highest"
        question = yes_or_no(f"<checklist {index}>", item.ask, best=best)
        answer = await judge.answer(question, quoted, turn, calls)
        if answer.value is None:
            return replace(answer, metric=CHECKLIST.name)
        if holds := bool(answer.value) == item.answer:
            holding.append(item)
        if item.points and holds == (item.points < 0):
            losses.append(f"Lost {abs(item.points):g}: {item.ask}")
    reason = "\n".join(losses) or None
    return Score(turn, CHECKLIST.name, case.checklist_score(holding), reason=reason)
