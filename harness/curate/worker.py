"""The worker of curation: rates conversations, checks that cases fit, and writes briefs."""

from dataclasses import dataclass
from typing import NamedTuple

from harness.core.errors import CallError
from harness.core.instrument import Part
from harness.core.messages import Message
from harness.core.session import SessionKey
from harness.curate.fit import Fit, open_fit
from harness.curate.questions import QUESTIONS, UnratedError, infer_brief, rate_turns
from harness.models.calls import Calls
from harness.runner.worker import WorkerContext
from harness.scoring.judge import Judge, open_judge

RATINGS, BRIEF = "ratings", "brief"


class CurationStep(NamedTuple):
    """One step on one conversation. `key.arm` names it: `RATINGS`, `BRIEF` or the setup's `fit`."""

    key: SessionKey
    messages: list[Message]

    @property
    def keys(self) -> list[SessionKey]:
        return [self.key]


@dataclass(frozen=True)
class CurationSetup:
    judge: Part
    fit: str
    """Differs with the depth and the contexts, so a change of those repeats only this step."""
    contexts: dict[str, int]
    notes: list[str]


@dataclass(frozen=True)
class CurationWorker:
    setup: CurationSetup
    context: WorkerContext
    judge: Judge
    fit: Fit

    async def do(self, step: CurationStep) -> None:
        journal = self.context.journal
        calls = self.context.calls(step.key)
        try:
            journal.finish(step.key, {"value": await self._value(step, calls)})
        except (UnratedError, CallError) as error:
            failure = {"error": error.cause, "reason": str(error)}
            is_lasting = error.cause in ("context_overflow", "blocked")
            journal.finish(step.key, failure, provisional=not is_lasting)
        calls.finish()

    async def _value(self, step: CurationStep, calls: Calls) -> object:
        if step.key.arm == RATINGS:
            ratings = await rate_turns(self.judge, step.messages, calls)
            return [each.model_dump(exclude_defaults=True) for each in ratings]
        if step.key.arm == BRIEF:
            brief = await infer_brief(self.judge, step.messages, calls)
            return brief and brief.model_dump(exclude_defaults=True)
        return await self.fit.obstacle(step.messages)


async def open_curation_worker(context: WorkerContext) -> CurationWorker:
    config = context.config
    assert config.judge is not None
    judge = await open_judge(context.models, config.judge, QUESTIONS)
    fit = await open_fit(config, context.models, judge)
    contexts = {limit.role: limit.context for limit in fit.limits}
    setup = CurationSetup(judge.as_asked, f"fit {fit.hash}", contexts, fit.notes)
    return CurationWorker(setup, context, judge, fit)
