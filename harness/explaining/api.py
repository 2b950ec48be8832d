"""`explain`: what a candidate does differently where it loses."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.analysis.expenses import Expense
from harness.analysis.grid import Grid
from harness.analysis.pairs import ArmPair, Paired, pair
from harness.analysis.result import GateCheck
from harness.analysis.stored import read_report
from harness.core.config.model import origin
from harness.core.config.policy import EXPENSES
from harness.core.config.roles import JudgeSpec
from harness.core.config.root import Cassettes, Config
from harness.core.display import say
from harness.core.errors import HarnessError, InputError
from harness.core.wording import listed
from harness.explaining.findings import findings_in
from harness.explaining.limits import cases_beyond
from harness.explaining.pairs import Contrasted, contrast, first_half, units_of
from harness.explaining.result import Explanation, Unexplained, UnmetLimit
from harness.explaining.search import Table
from harness.files.config import USUAL_NAME, ConfigSource, load_config
from harness.files.documents import validate
from harness.files.opening import StrPath
from harness.report.next_steps import deciding_checks
from harness.report.source import OpenedRun, open_run
from harness.scoring.rule_names import refuse_unknown
from harness.stats.distributions import Flags
from harness.stats.estimates import mean_of
from harness.store.sealed import store_of

if TYPE_CHECKING:
    from harness.runner.spending import Spending

_MOST_CANDIDATES = _MOST_CASES = 3
_FEWEST_UNITS = 20
_WORTH_A_JUDGE = 0.2
"""The p of a loss on the first half, below which the judge is asked about it."""
_JUDGE_SETTINGS = ("judge", "concurrency", "token_budget", "seed")


def explain(
    run: StrPath,
    *,
    baseline: StrPath | None = None,
    baseline_arm: str | None = None,
    arm: str | None = None,
    judge: bool = True,
    config: ConfigSource | None = None,
) -> Explanation:
    """Say what the candidates do differently where they lose, and how much of the loss that is.

    The baseline is that of the run's report, unless another run is given. The judge is that of
    `config`, or else the run's own. Findings are leads, and decide no gate.
    """
    opened = open_run(run, baseline, baseline_arm)
    settings = None if config is None else load_config(config)
    checks = _deciding_checks(opened, arm)
    contrasts, notes = _contrasts(opened, arm, checks)
    searches = [(each, each.table_without_a_model()) for each in contrasts if each.can_be_tested]
    if judge and (losing := list(filter(_shows_a_loss, contrasts))):
        try:
            searches += _with_the_judge(losing, settings or _settings_of(opened))
        except HarnessError as error:
            notes.append(f"The judge was left out ({error}). --config names another.")
    findings = findings_in(searches, _gated(checks))
    explained = {(each.candidate, each.metric) for each in findings}
    unexplained = _gated([each for each in checks if each.baseline]) - explained
    return Explanation(
        run=opened.folder,
        baseline_run=None if baseline is None else opened.folders[0],
        baseline_arm=baseline_arm,
        findings=findings,
        notes=notes,
        unexplained=[_unexplained(*each, contrasts) for each in sorted(unexplained)],
        limits=[_unmet_limit(opened, each) for each in checks if not each.baseline],
    )


def dry_explain(
    run: StrPath,
    *,
    baseline: StrPath | None = None,
    baseline_arm: str | None = None,
    arm: str | None = None,
    judge: bool = True,
    config: ConfigSource | None = None,
) -> "Spending":
    """Count the most calls that `explain` would make, with no model up."""
    from harness.explaining.behaviours import most_calls
    from harness.runner.spending import Spending

    opened = open_run(run, baseline, baseline_arm)
    contrasts, _ = _contrasts(opened, arm, _deciding_checks(opened, arm))
    losing = list(filter(_shows_a_loss, contrasts))
    if not (judge and losing):
        return Spending()
    settings = _settings_of(opened) if config is None else load_config(config)
    calls = most_calls(losing) if settings.judge else 0
    return Spending.of(settings, Counter({("judge", ""): calls}), {})


def _deciding_checks(opened: OpenedRun, arm: str | None) -> list[GateCheck]:
    """The checks of a metric that kept the run's gate from passing, with `opened`'s arm names."""
    report = read_report(opened.folder, opened.results.manifest)
    checks = [(report.arms[each.candidate].name_in_run, each) for each in deciding_checks(report)]
    return [
        check.model_copy(update={"candidate": opened.own_arms[name]})
        for name, check in checks
        if check.metric and arm in (None, name)
    ]


def _gated(checks: Sequence[GateCheck]) -> set[tuple[str, str]]:
    return {(check.candidate, check.metric) for check in checks if check.metric}


def _unmet_limit(opened: OpenedRun, check: GateCheck) -> UnmetLimit:
    cases = cases_beyond(opened.results, opened.compared.origins[check.candidate].arm, check)
    return UnmetLimit(candidate=check.candidate, reason=check.reason, cases=cases)


def _unexplained(candidate: str, metric: str, contrasts: Sequence[Contrasted]) -> Unexplained:
    losses = [
        (-loss, new.session.case_id)
        for each in contrasts
        if (each.paired.arms[1], each.paired.metric.name) == (candidate, metric)
        for loss, (_, new) in zip(each.loss, each.pairs, strict=True)
        if loss > 0
    ]
    cases = list(dict.fromkeys(case for _, case in sorted(losses)))
    return Unexplained(candidate=candidate, metric=metric, worst_cases=cases[:_MOST_CASES])


def _contrasts(
    opened: OpenedRun, arm: str | None, checks: Sequence[GateCheck]
) -> tuple[list[Contrasted], list[str]]:
    """Give the metrics of the candidates that lose most, and notes on what is left out."""
    searched = first_half(opened.compared.results)
    candidates = _candidates(opened, arm, searched, _gated(checks))
    notes = [opened.no_baseline] if opened.no_baseline else []
    if not candidates:
        if any(check.baseline is None for check in checks):
            return [], notes
        advice = opened.no_baseline or "Name a run of the same cases with --baseline."
        raise InputError(f"{opened.folder} has no scores that pair with a baseline's. {advice}")
    if others := [each[0].arms[1] for each in candidates[_MOST_CANDIDATES:]]:
        notes.append(f"{listed(others)} lost less, and went unexplained: name one with --arm.")
    if len(searched) < _FEWEST_UNITS:
        notes.append(f"With under {_FEWEST_UNITS} cases, few patterns can be confirmed.")
    chosen = candidates[:_MOST_CANDIDATES]
    return [each for metrics in chosen for each in contrast(opened, metrics, searched)], notes


def _candidates(
    opened: OpenedRun, arm: str | None, searched: Flags, gated: set[tuple[str, str]]
) -> list[list[Paired]]:
    """Each candidate's pairs on every metric, from the one that loses most on the first half."""
    compared = opened.compared
    refuse_unknown(str(opened.folder), "arm", [arm] if arm else [], opened.own_arms)
    grid, final = Grid(compared.results), opened.results.manifest.analysis.turns == "final"
    # A fall in a neutral metric is no loss, so it is explained only if there is no other.
    metrics = [each for each in grid.metrics if not each.is_neutral] or grid.metrics
    spent = {name for _, name in gated if name in EXPENSES} - {each.name for each in grid.metrics}
    expenses = [Expense.of(name, compared, grid) for name in sorted(spent)]
    found: dict[ArmPair, list[Paired]] = defaultdict(list)
    for arms in compared.pairs:
        if arm is None or arms[1] == opened.own_arms[arm]:
            scores = (pair(grid, *arms, metric.name, final=final) for metric in metrics)
            costs = (each.pair(arms) for each in expenses if (arms[1], each.metric.name) in gated)
            for paired in filter(None, (*scores, *costs)):
                found[arms].append(paired)

    def change(paired: Paired) -> float:
        summed = paired.deltas[searched[units_of(paired)]].sum()
        return float(summed / len(paired) / (paired.metric.high - paired.metric.low or 1))

    stopped = {candidate for candidate, _ in gated}
    return sorted(
        found.values(), key=lambda each: (each[0].arms[1] not in stopped, min(map(change, each)))
    )


def _shows_a_loss(contrasted: Contrasted) -> bool:
    if contrasted.has_failures or not contrasted.can_be_tested:
        return False
    loss = mean_of(-contrasted.paired.take(contrasted.searched).unit_deltas)
    return loss.mean > 0 and loss.p_value() < _WORTH_A_JUDGE


def _settings_of(opened: OpenedRun) -> Config:
    """The run's judge. A run does not say where its config was, which is mostly by the store."""
    manifest = opened.results.manifest
    if manifest.replayed and "judge" in manifest.config:
        raise InputError("its answers in this run came from a cassette")
    kept = {key: value for key, value in manifest.config.items() if key in _JUDGE_SETTINGS}
    folder = store_of(opened.folder, manifest).parent
    stored = load_config(validate(Config, kept | {"folder": folder}, str(opened.folder)))
    if not (stored.judge and stored.judge.base_url and (folder / USUAL_NAME).is_file()):
        return stored
    # A run keeps only the hosts of its servers. The project's config has their whole addresses.
    today = load_config(folder).judge
    if today is None or _source(today) != _source(stored.judge):
        return stored
    judge = stored.judge.model_copy(update={"base_url": today.base_url})
    return stored.model_copy(update={"judge": judge})


def _source(judge: JudgeSpec) -> tuple[str, set[str]]:
    return judge.model, set(map(origin, judge.base_url))


def _with_the_judge(losing: Sequence[Contrasted], config: Config) -> list[tuple[Contrasted, Table]]:
    if config.judge is None:
        return []
    from harness.explaining.behaviours import judged_tables
    from harness.runner.loop import run_async

    say(
        f"Asking {config.judge.model} what the worse replies have in common. --no-judge skips this."
    )
    live = config.model_copy(update={"cassettes": Cassettes()})
    return list(zip(losing, run_async(judged_tables(losing, live)), strict=True))
