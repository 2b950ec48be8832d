"""Assembles the scorers that a config names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from harness.core.calibration import misfit
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.instrument import CHECKLIST, Metric, Part
from harness.core.manifest import Manifest
from harness.core.objects import NEW_OBJECT, Live
from harness.core.rubric import Rubric
from harness.core.session import ADHERENCE
from harness.files.codehash import source_hash
from harness.runner.dependencies import changed_files
from harness.runner.requirements import SuiteRequirements
from harness.runner.worker import WorkerContext
from harness.scoring.calibration import CalibratedScorer, read_calibration
from harness.scoring.checks import CheckScorer
from harness.scoring.judge import open_judge
from harness.scoring.rubric import RubricScorer, Turns, read_rubric, rubric_questions
from harness.scoring.rules import RuleEvaluator
from harness.scoring.scorer import Scorer

_RESERVED = (ADHERENCE, "completion", "engagement")
# It needs a new version whenever the same rule could get another answer on the same session.
_RULES = Part.of("version 2", 2)


@dataclass(frozen=True)
class Scoring:
    scorers: Sequence[Scorer]
    evaluator: RuleEvaluator
    rubric: Rubric | None
    rules: Part | None

    @property
    def parts(self) -> dict[str, Part]:
        parts = {name: part for scorer in self.scorers for name, part in scorer.parts.items()}
        return parts | {"rules": self.rules} if self.rules else parts

    @property
    def metrics(self) -> list[Metric]:
        return [metric for scorer in self.scorers for metric in scorer.metrics]


async def open_scoring(
    context: WorkerContext,
    requirements: SuiteRequirements,
    source: Manifest | None,
    only_turns: Turns | None = None,
) -> Scoring:
    """`source` is the run whose sessions are scored, or None if the config's own arms play them."""
    config = context.config
    _refuse_taken_names(config, requirements)
    judge = rubric = None
    scorers: list[Scorer] = []
    if config.judge:
        rubric = read_rubric(config)
        judge = await open_judge(context.models, config.judge, rubric_questions(rubric))
        room = await context.models.cache_room("judge", judge.model)
        own_prompts = {name: arm.system_prompt for name, arm in config.arms.items()}
        scorers.append(
            RubricScorer(
                judge,
                rubric,
                room,
                source.system_prompts if source else own_prompts,
                checklists=requirements.checklists,
                every_depth=source.origin.kind == "sweep" if source else requirements.every_depth,
                only_turns=only_turns,
            )
        )
        if calibration := read_calibration(config, rubric):
            scorers[-1] = CalibratedScorer(scorers[-1], calibration)
    evaluator = RuleEvaluator(
        _functions(config, requirements), config.folder, judge, config.seconds_for_a_check
    )
    part = _checks_part(config, requirements)
    if part or requirements.constraints:
        scorers.append(
            CheckScorer(evaluator, config.checks, part, constraints=requirements.constraints)
        )
    if config.engagement:
        scorers.append(await context.classifier())
    reads_rules = requirements.goals or requirements.rules_beyond_text
    return Scoring(scorers, evaluator, rubric, _RULES if reads_rules else None)


def scoring_inputs(config: Config, requirements: SuiteRequirements) -> dict[str, Any]:
    """Check the scoring with no model up, and return all of it that a resume must keep."""
    requirements.check_judge(config)
    rubric = read_rubric(config) if config.judge else None
    _refuse_taken_names(config, requirements)
    checks = _checks_part(config, requirements)
    undeclared = (each.python for each in config.functions if not each.revision)
    tokens = [each.token for each in undeclared if isinstance(each, Live)]
    new: dict[str, Any] = {f"check or user {NEW_OBJECT}": tokens} if tokens else {}
    return new | {
        "judge": config.judge and config.judge.identity() | {"mode": config.judge.mode},
        "rubric": rubric and rubric.hash,
        "calibration": _calibration_hash(config, rubric),
        "checks": checks and checks.hash,
        "engagement": config.engagement and config.engagement.model,
    }


def _calibration_hash(config: Config, rubric: Rubric | None) -> str | None:
    if (calibration := read_calibration(config, rubric)) is None:
        return None
    if config.arms and not config.judge:
        raise InputError("`calibration` needs a `judge`")
    if changed := changed_files(config, "judge", calibration.judge.files):
        raise misfit(f"a judge with another {changed[0]}")
    return calibration.part.hash


def metric_names(config: Config, requirements: SuiteRequirements) -> list[str]:
    present = (requirements.constraints, requirements.goals, config.engagement)
    return [*_chosen_names(config, requirements), *compress(_RESERVED, present)]


def _refuse_taken_names(config: Config, requirements: SuiteRequirements) -> None:
    names = Counter([*_chosen_names(config, requirements), *_RESERVED])
    if taken := [name for name, count in names.items() if count > 1]:
        raise InputError(f"the metric name {taken[0]!r} is taken: rename the criterion or check")


def _chosen_names(config: Config, requirements: SuiteRequirements) -> list[str]:
    criteria = read_rubric(config).criteria if config.judge else ()
    names = [CHECKLIST.name] if requirements.checklists else []
    names += [metric.name for criterion in criteria for metric in criterion.metrics]
    return names + [check.name for check in config.checks]


def _functions(config: Config, requirements: SuiteRequirements) -> list[str]:
    return sorted(requirements.functions | {check.python for check in config.checks})


def _checks_part(config: Config, requirements: SuiteRequirements) -> Part | None:
    sources = {ref: source_hash(ref, config.folder) for ref in _functions(config, requirements)}
    checks = [check.identity() for check in config.checks]
    return Part.of(", ".join(sources), (sources, checks)) if sources else None
