"""The job of a rescore: find which scorers have changed, and give stored sessions to those."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from harness.core.case import Case
from harness.core.config.roles import JudgeSpec
from harness.core.config.root import Config
from harness.core.frozen import Frozen
from harness.core.instrument import Metric, Part
from harness.core.manifest import Manifest
from harness.core.session import ScoredSession, Session
from harness.models.calls import Calls
from harness.models.sources import locate, revision
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import open_scoring, scoring_inputs
from harness.runner.worker import Workshop
from harness.scoring.checks import ADHERENCE, CheckScorer
from harness.scoring.judge import Mode, judge_part
from harness.scoring.rubric import read_rubric, rubric_part
from harness.scoring.scorer import Scorer, score_sessions

Family = Literal["judge", "adherence", "checks", "classifier"]
"""Metrics that are scored again together, or kept together."""


def family_of(metric: Metric) -> Family:
    return "adherence" if metric.name == ADHERENCE else metric.scorer


def _is_same_judge(config: Config, spec: JudgeSpec, source: Manifest) -> bool:
    old = source.instrument
    if old.judge is None or spec.mode not in ("auto", mode := old.judge.details.get("mode")):
        return False
    weights = None if spec.base_url else revision(locate(spec.model, config.folder))
    judge = judge_part(spec, weights, cast(Mode, mode))
    parts = {"judge": judge, "rubric": rubric_part(read_rubric(config))}
    return not _differs(parts, source, parts)


def _differs(parts: dict[str, Part], source: Manifest, names: Collection[str]) -> bool:
    if source.accepted_exclusions:
        return True  # its scores have holes, which the same scorer may now fill
    old = source.instrument.hashes
    return any(parts[name].hash != old.get(name) for name in names if name in parts)


class Setup(Frozen):
    """What takes the place of the source's."""

    families: list[Family] = []
    parts: dict[str, Part] = {}
    metrics: list[Metric] = []


@dataclass(frozen=True)
class RescoreJob:
    config: Config
    """With only the scorers that may have changed, so that no other is loaded or called."""
    source: Manifest
    needs: SuiteRequirements
    asks: bool
    """Whether a constraint is a question for the judge."""
    new_checks: bool

    @classmethod
    def of(
        cls, config: Config, source: Manifest, needs: SuiteRequirements, asks: bool
    ) -> "RescoreJob":
        """`needs` are those of the source's cases."""
        had_checks = any(family_of(metric) == "checks" for metric in source.metrics)
        # A config with a suite is the suite's own, and so has the functions that its rules name.
        names_checks = bool(config.checks or (config.suite and needs.functions and not had_checks))
        rules = SuiteRequirements(
            judge=needs.judge if asks else None,
            constraints=needs.constraints,
            functions=needs.functions,
        )
        old_checks = source.instrument.hashes.get("checks")
        new_checks = names_checks and scoring_inputs(config, rules)["checks"] != old_checks
        new_judge = config.judge and not _is_same_judge(config, config.judge, source)
        narrowed = {
            "judge": config.judge if new_judge or (asks and new_checks) else None,
            "checks": config.checks if new_checks else (),
        }
        applies_rules = new_checks or (asks and new_judge)
        config = config.model_copy(update=narrowed)
        return cls(
            config, source, rules if applies_rules else SuiteRequirements(), asks, new_checks
        )

    @property
    def is_idle(self) -> bool:
        return not (self.config.judge or self.config.engagement or self.new_checks)

    async def __call__(self, workshop: Workshop) -> "Rescorer":
        scoring = await open_scoring(workshop, self.needs)
        scorers: list[Scorer] = []
        parts: dict[str, Part] = {}
        for scorer in scoring.scorers:
            if not isinstance(scorer, CheckScorer):
                parts |= scorer.parts  # a classifier that is the same may have a new card
                changed = _differs(scorer.parts, self.source, scorer.parts)
            elif changed := self.new_checks:
                parts |= scorer.parts
            else:
                changed = self.asks and _differs(scoring.parts, self.source, ["judge"])
            if changed:
                scorers.append(scorer)
        metrics = [metric for scorer in scorers for metric in scorer.metrics]
        families = sorted({family_of(metric) for metric in metrics})
        return Rescorer(Setup(families=families, parts=parts, metrics=metrics), workshop, scorers)


@dataclass(frozen=True)
class Rescorer:
    setup: Setup
    workshop: Workshop
    scorers: Sequence[Scorer]

    async def do(self, work: tuple[Case, list[Session]]) -> int:
        """The journal gets only the new scores, since the source has the text."""
        (case, given), journal = work, self.workshop.journal
        sessions = [session for session in given if not journal.is_finished(session.key)]
        calls = [Calls(journal.page(each.key), self.workshop.config.seed) for each in sessions]
        scored = await score_sessions(self.scorers, case, sessions, calls)
        for session, scores, made in zip(sessions, scored, calls, strict=True):
            provisional = ScoredSession(session, scores).retryable
            result = {"scores": scores, "usage": made.usage}
            journal.finish(session.key, result, provisional=provisional)
        return len(given)
