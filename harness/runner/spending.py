"""For a dry run: how many of its calls a command would reuse, and what the others would cost.

Nothing is played, so no tool or agent runs. The counts come from the tables of the runs whose
replies are in the store. They hold if the judge and the simulator pass their drift checks.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from harness.analysis.stored import manifests_in
from harness.core.config.roles import ModelArm
from harness.core.config.root import Config
from harness.core.errors import HarnessError
from harness.core.frozen import Frozen
from harness.core.manifest import Manifest
from harness.core.rubric import Criterion
from harness.core.session import EndReason
from harness.runner.dependencies import changed_files
from harness.runner.new_cases import NewCases
from harness.runner.plan import Plan, role_of
from harness.runner.reuse import needs_latency, runs_with_replies
from harness.scoring.rubric import most_calls, read_rubric, rubric_questions
from harness.store.results import Results
from harness.store.sealed import is_sealed, read_manifest
from harness.store.suite import CaseEntry
from harness.store.tables import table_path

_DECIDE_A_SESSION = ("seed", "user", "tools", "cassettes.tools")
_ENDED_BY_ITSELF = (
    EndReason.USER_ENDED,
    EndReason.USER_GAVE_UP,
    EndReason.SCRIPT_ENDED,
    EndReason.GOAL_SATISFIED,
)
_PINNED = "\0pinned"  # a name that no arm has
_GUESSED_TOKENS = 1000, 150, 0
"""The prompt, completion and cached tokens of a call, in a store that has measured none."""

Tally = Counter[tuple[str, str]]
"""Calls by role and arm. The arm is empty where it decides no price."""


class Spending(Frozen):
    new: dict[str, int] = {}
    """The calls to pay for, by role."""
    reused: dict[str, int] = {}
    cost: float | None = None
    """Of the new calls of the roles that have a price, at the tokens of the store's latest run."""

    @classmethod
    def of(cls, config: Config, new: Tally, reused: Mapping[str, int], **fields: Any) -> Self:
        by_role: Counter[str] = Counter()
        costs = []
        for (role, arm), count in new.items():
            by_role[role] += count
            if price := config.prices(arm).get(role):
                costs.append((role, count, price))
        tokens = _tokens_per_call(config) if costs else {}
        cost = sum(n * price.of(*tokens.get(role, _GUESSED_TOKENS)) for role, n, price in costs)
        counts = {"new": +by_role, "reused": +Counter(reused), "cost": cost if costs else None}
        return cls(**counts, **fields)

    def describe(self) -> list[str]:
        cost = "" if self.cost is None else f", at a cost of about {self.cost:,.2f}"
        return [f"New calls, at most: {in_words(self.new)}{cost}. Reused: {in_words(self.reused)}."]


def in_words(calls: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {role}" for role, count in calls.items()) or "none"


def _tokens_per_call(config: Config) -> dict[str, tuple[float, ...]]:
    runs = sorted(manifests_in(config.path(config.store)), key=lambda run: run[1].created_at)
    for folder, _ in reversed(runs):
        with suppress(OSError, pl.exceptions.PolarsError):
            usage = pl.read_parquet(table_path(folder, "usage"), glob=False).group_by("role")
            means = usage.agg(pl.mean("prompt_tokens", "completion_tokens", "cached_tokens"))
            return {role: tuple(tokens) for role, *tokens in means.iter_rows()}
    return {}


class _Stored(NamedTuple):
    """What the store has of one session."""

    turns: int = 0
    is_over: bool = False
    """Whether it ended before its depth, as it would again."""
    criteria: Sequence[Criterion] | None = None
    """Those of the rubric's that it has the answers to. None if it had another judge."""


def calls_of_session(
    plan: Plan,
    case: CaseEntry,
    turns: int,
    criteria: Sequence[Criterion] | None,
    *,
    ends: bool = True,
) -> dict[str, int]:
    """Count by role the calls of a session's first turns. `ends` says if they are all of them."""
    endings = turns if plan.requirements.every_depth else ends
    judge = 0 if criteria is None else most_calls(criteria, turns, endings, case.checklist_items)
    return {"arm": turns, "user": max(turns - 1 - case.script_lines, 0), "judge": judge}


def calls_of_run(plan: Plan) -> tuple[Tally, Counter[str]]:
    """Count a plan's new calls and its reused ones."""
    config = plan.config
    criteria = read_rubric(config).criteria if config.judge else ()
    new: Tally = Counter()
    reused: Counter[str] = Counter()
    for arm in config.arms:
        stored = _stored_sessions(plan, arm)
        for entry, most in zip(plan.suite.entries, plan.most_turns(), strict=True):
            for repeat in range(config.repeats):
                had = stored.get((entry.hash, repeat), _Stored())
                kept = min(had.turns, most)
                turns = kept if had.is_over else most
                free = calls_of_session(plan, entry, kept, had.criteria, ends=kept == turns)
                if needs_latency(config):
                    free["arm"] = 0
                for role, needed in calls_of_session(plan, entry, turns, criteria).items():
                    new[role, arm] += needed - free[role]
                    reused[role] += free[role]
    return new, reused


def calls_with_baseline(plan: Plan, pinned: NewCases | None) -> tuple[Config, Tally, Counter[str]]:
    """Add the calls of the pinned arm on new cases, and give a config that has its price too."""
    config, (new, reused) = plan.config, calls_of_run(plan)
    if pinned is None or is_sealed(pinned.folder):
        return config, new, reused
    [(name, arm)] = pinned.plan.config.arms.items()
    own_new, own_reused = calls_of_run(pinned.plan)
    # A candidate that is still the pinned model has just made the same calls.
    is_repeated = (
        isinstance(arm, ModelArm)
        and arm in config.arms.values()
        and pinned.plan.config.seed == config.seed
        and pinned.plan.config.repeats <= config.repeats
        and runs_with_replies(pinned.plan.config, role_of(name))
    )
    for (role, _), count in own_new.items():
        if is_repeated:
            reused[role] += count
        else:
            new[role, _PINNED] += count
    priced = config.model_copy(update={"arms": config.arms | {_PINNED: arm}})
    return priced, new, reused + own_reused


def criteria_asked_in(run: Manifest, config: Config) -> list[Criterion] | None:
    """List the config's criteria that this run asked. None if it had another judge or seed."""
    inputs = run.inputs.get("scoring", run.inputs)
    if config.fresh or not (config.judge and run.rubric and isinstance(inputs, dict)):
        return None
    judge = config.judge.identity() | {"mode": config.judge.mode}
    files = run.instrument.parts["judge"].files
    if (inputs.get("judge"), inputs.get("seed")) != (judge, config.seed):
        return None
    rubric = read_rubric(config)
    asked = list(zip(run.rubric.criteria, rubric_questions(run.rubric), strict=True))
    wanted = zip(rubric.criteria, rubric_questions(rubric), strict=True)
    same = [criterion for criterion, question in wanted if (criterion, question) in asked]
    return None if changed_files(config, "judge", files) else same


def _stored_sessions(plan: Plan, arm: str) -> dict[tuple[str, int], _Stored]:
    """Find an arm's sessions in the store, by the case's hash and the repeat."""
    found: dict[tuple[str, int], _Stored] = {}
    for folder, manifest, name in _runs_of(plan, arm):
        if len(found) >= plan.sessions_per_arm:
            break
        with suppress(HarnessError, OSError, pl.exceptions.PolarsError):
            results = Results.read(folder, manifest)
            sessions = results.outcomes.filter(arm=name, outcome="scored")
            rows = sessions.join(results.cases, "case_id").filter(
                pl.col("hash").is_in([entry.hash for entry in plan.suite.entries]),
                pl.col("repeat") < plan.config.repeats,
            )
            criteria = criteria_asked_in(manifest, plan.config)
            for row in rows.iter_rows(named=True):
                session = _Stored(row["turns"], row["end_reason"] in _ENDED_BY_ITSELF, criteria)
                found.setdefault((row["hash"], row["repeat"]), session)
    return found


def _runs_of(plan: Plan, arm: str) -> Iterator[tuple[Path, Manifest, str]]:
    """Give the runs in which an arm played as it would now, each with its name there."""
    config, identity = plan.config, plan.inputs["arms"][arm]
    for folder in runs_with_replies(config, role_of(arm)):
        with suppress(HarnessError):
            run = read_manifest(folder)
            arms = run.inputs.get("arms")
            if isinstance(arms, dict) and all(
                run.inputs.get(key) == plan.inputs.get(key) for key in _DECIDE_A_SESSION
            ):
                for name in [name for name in arms if arms[name] == identity][:1]:
                    behind = {role_of(arm): run.arms[name], "tools": run.instrument.tools}
                    behind["user"] = run.instrument.user
                    if not any(changed_files(config, o, h.files) for o, h in behind.items() if h):
                        yield folder, run, name
