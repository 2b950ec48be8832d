"""Guardrails on what an arm spends, and those that need no baseline."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.analysis.analyse import analyse
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.report.layouts import render_markdown
from tests.support.runs import make_results

OPEN = "cannot_tell"
ANY_SHARE = AnalysisSpec(max_excluded=1)


def spending(column, turns=2, quality=None, end_reasons=None, **by_arm):
    """A run in which each arm has these values of a column, by case or by case and turn."""
    by_arm = {arm: np.asarray(values, float) for arm, values in by_arm.items()}
    cases = len(next(iter(by_arm.values())))
    scores = {arm: (quality or {}).get(arm, np.full((cases, turns), 3.0)) for arm in by_arm}
    results = make_results(scores, end_reasons=end_reasons)
    name = "turns" if column in results.turns.columns else "usage"
    table = getattr(results, name)
    values = [
        by_arm[arm][int(case[1:])] if by_arm[arm].ndim == 1 else by_arm[arm][int(case[1:]), turn]
        for arm, case, turn in table.select("arm", "case_id", "turn").rows()
    ]
    series = pl.Series(column, values).fill_nan(None).cast(table.schema[column])
    return replace(results, **{name: table.with_columns(series)})


def gate_on(results, policy=None, slices=(), **guardrail):
    return analyse(results, policy, GateSpec(guardrails=[guardrail], slices=slices)).gate


def check_on(results, policy=None, **guardrail):
    (check,) = (c for c in gate_on(results, policy, **guardrail).checks if c.kind == "guardrail")
    return check


def around(mean, cases=100, seed=0):
    return mean * np.random.default_rng(seed).uniform(0.9, 1.1, cases)


@pytest.mark.parametrize(
    ("metric", "column", "unit"),
    [
        ("latency", "latency", 1),
        ("cost", "cost", 1e-4),
        ("tokens", "prompt_tokens", 1000),
        ("reply_chars", "reply_chars", 100),
    ],
)
@pytest.mark.parametrize(("times", "outcome"), [(0.2, "pass"), (1.3, "pass"), (2, "fail")])
def test_lower_is_better(metric, column, unit, times, outcome):
    results = spending(column, a=around(unit), b=around(unit * times, seed=1))

    assert gate_on(results, metric=metric, margin=0.5 * unit).outcome == outcome
    assert gate_on(results, metric=metric, at_most=1.5 * unit).outcome == outcome


def test_reasons_give_an_expense_as_it_is():
    results = spending("latency", a=[1] * 40, b=[2, 3] * 20)

    assert check_on(results, metric="latency", margin=0.5).reason == (
        "latency of b is more than 0.5 s above a (+1.50 s, 95% interval +1.34 to +1.66)."
    )
    check = check_on(results, metric="latency", at_most=2)
    assert (check.name, check.candidate) == ("latency at most 2 s", "b")
    assert check.reason == "latency of b is 2.50 s [2.34, 2.66], which is not at most 2 s."


def test_a_report_has_the_median_and_95th_percentile_of_each_arm():
    report = analyse(spending("latency", turns=1, a=range(101), b=[np.nan] * 101))

    latency = report.arms["a"].efficiency.latency
    assert (latency.median, latency.p95, latency.n) == (50, 95, 101)
    assert report.arms["b"].efficiency.latency is None
    assert report.arms["b"].efficiency.tokens.median == 110
    assert "50.00 s, 95.00 s" in render_markdown(report)


@pytest.mark.parametrize("asked", [{"margin": 100}, {"at_most": 100}])
@pytest.mark.parametrize("metric", ["latency", "cost"])
@pytest.mark.parametrize("seen", [0, 90])
def test_no_guardrail_passes_on_what_was_not_measured(metric, asked, seen):
    results = spending(metric, a=around(1), b=np.where(np.arange(100) < seen, 1, np.nan))

    gate = gate_on(results, metric=metric, **asked)

    assert (gate.outcome, gate.exit_code) == ("invalid", 4)
    assert f"{200 - 2 * seen} of 200 turns of b lack" in gate.reasons[0]


def test_no_reported_usage_is_not_free():
    results = spending("prompt_tokens", a=[100] * 40, b=[0] * 40)
    usage = results.usage.with_columns(completion_tokens=pl.lit(0), cached_tokens=pl.lit(0))
    config = {"arms": {arm: {"price": {"input": 1, "output": 1}} for arm in "ab"}}
    results = replace(
        results, usage=usage, manifest=results.manifest.model_copy(update={"config": config})
    )

    for metric in ("tokens", "cost"):
        assert gate_on(results, metric=metric, margin=1).outcome == "invalid"
    assert analyse(results).arms["a"].efficiency.cost.median == pytest.approx(1e-4)


def test_only_a_margin_needs_the_baselines_latency():
    results = spending("latency", a=[np.nan] * 100, b=around(1))

    assert gate_on(results, metric="latency", margin=1).outcome == "invalid"
    assert gate_on(results, metric="latency", at_most=2).outcome == "pass"


def crashing(arm, where, **by_arm):
    """The arm crashes at once in some sessions."""
    scores = np.where(where[:, None], np.nan, np.full((len(where), 2), 3.0))
    reasons = {arm: np.where(where, "arm_error", "")}
    return spending("latency", quality={arm: scores}, end_reasons=reasons, **by_arm)


def test_a_candidate_that_crashes_on_the_slow_cases_does_not_look_fast():
    slow = np.arange(100) < 30
    results = crashing("b", slow, a=np.where(slow, 9, 1), b=[1] * 100)

    assert "(0.00 s," in check_on(results, metric="latency", margin=1).reason
    assert check_on(results, metric="latency", at_most=2).outcome == OPEN


def test_crashes_keep_a_lone_arm_from_passing_on_latency():
    results = crashing("b", np.arange(100) < 5, b=[1] * 100)

    assert gate_on(results, metric="latency", at_most=2).outcome == OPEN


def test_a_baseline_that_crashes_makes_no_room_for_a_slower_candidate():
    crashes = np.arange(100) < 30
    results = crashing("a", crashes, a=[1] * 100, b=np.where(np.arange(100) == 0, 20, 2))

    assert check_on(results, metric="latency", margin=0.5).outcome == "fail"


def test_corrections_count_on_turns_that_the_baseline_never_needed():
    short = np.tile([3, 3, np.nan], (60, 1))
    corrected = np.tile([0, 0, 1], (60, 1))
    results = spending("correction", 3, {"a": short}, a=np.zeros((60, 3)), b=corrected)

    assert gate_on(results, metric="corrections", margin=0.5).outcome == "fail"
    assert gate_on(results, metric="corrections", margin=1.5).outcome == "pass"
    assert gate_on(results, metric="corrections", at_most=0).outcome == "fail"
    assert gate_on(results.only_arms(["a"]), metric="corrections", at_most=0).outcome == "pass"


def test_a_metric_with_the_name_of_an_expense_is_that_metric():
    results = make_results({"a": {"cost": np.ones((40, 1))}, "b": {"cost": np.full((40, 1), 3)}})

    assert gate_on(results, metric="cost", margin=0.5).outcome == "pass"


def completing(count, cases=40, **more):
    done = {"a": np.arange(cases) < count}
    return make_results({"a": np.full((cases, 1), 3.0)}, completed=done, **more)


@pytest.mark.parametrize(
    ("count", "least", "outcome"),
    [
        (34, 0.70, "pass"),  # Wilson's interval is [0.709, 0.929]
        (34, 0.72, OPEN),
        (34, 0.92, OPEN),
        (34, 0.94, "fail"),
        (40, 1, "pass"),
        (39, 1, "fail"),
        (40, 80, "invalid"),
    ],
)
def test_a_limit_needs_no_baseline(count, least, outcome):
    gate = GateSpec(guardrails=[{"metric": "completion", "at_least": least}])

    report = analyse(completing(count), gate=gate)

    assert report.gate.outcome == outcome
    assert report.headline.startswith("The gate passes") == (outcome == "pass")


def test_a_limit_holds_only_if_it_would_with_exclusions_at_their_worst():
    results = completing(40, end_reasons={"a": np.where(np.arange(40) < 8, "server_error", "")})

    check = check_on(results, ANY_SHARE, metric="completion", at_least=0.8)

    assert check.outcome == OPEN and "unknown turns could make it 80.0%" in check.reason


def test_an_early_crash_costs_a_rate_a_whole_session():
    crashes = np.arange(100) < 50
    held = np.where(crashes[:, None], np.nan, np.ones((100, 10)))
    reasons = {"a": np.where(crashes, "arm_error", "")}
    results = make_results({"a": {"adherence": held}}, end_reasons=reasons)

    check = check_on(results, metric="adherence", at_least=0.7)

    assert check.outcome == "fail" and "is 50.0%" in check.reason


def test_a_limit_holds_on_each_declared_slice():
    tags = [{"language": "de" if case >= 90 else "en"} for case in range(100)]

    gate = gate_on(
        completing(90, 100, tags=tags), None, "language", metric="completion", at_least=0.7
    )

    assert [check.outcome for check in gate.checks] == ["pass", "fail", "pass"]


@pytest.mark.parametrize(
    ("cases", "asked", "outcome"),
    [
        (40, {"at_least": 2.5}, "pass"),
        (15, {"at_least": 2.5}, OPEN),  # 3 failures in 15 would take it to 2.4
        (40, {"at_least": 3.1}, "fail"),
        (40, {"at_most": 3.5}, "pass"),
        (40, {"at_most": 2.9}, "fail"),
    ],
)
def test_a_limit_on_a_graded_score(cases, asked, outcome):
    results = make_results({"a": np.full((cases, 2), 3.0)})

    assert gate_on(results, metric="quality", **asked).outcome == outcome


def test_a_limit_is_on_the_last_turns_where_the_policy_says_so():
    results = make_results({"a": np.tile([1.0, 3.0], (60, 1))})

    assert gate_on(results, metric="quality", at_least=2.5).outcome == "fail"
    final = AnalysisSpec(turns="final")
    assert gate_on(results, final, metric="quality", at_least=2.5).outcome == "pass"


def test_a_limit_on_a_metric_without_scores_is_invalid():
    results = make_results({"a": np.full((40, 1), 3.0)})

    assert gate_on(results, metric="completion", at_least=0).outcome == "invalid"


def test_an_arm_at_its_limit_seldom_passes_or_fails():
    draws = np.random.default_rng(0).lognormal(-0.125, 0.5, (40, 60))  # with a mean of 1
    results = (spending("latency", turns=1, a=each) for each in draws)

    outcomes = [gate_on(each, metric="latency", at_most=1).outcome for each in results]

    assert outcomes.count("pass") <= 1 and outcomes.count("fail") <= 2


def test_a_guardrail_must_ask_something():
    with pytest.raises(ValueError, match="needs a `margin`, `at_least` or `at_most`"):
        GateSpec(guardrails=[{"metric": "latency"}])


def test_a_limit_does_not_pass_for_a_large_group_counting_once():
    scores = np.where(np.arange(160) < 100, 0.0, 3)[:, None]
    results = make_results({"a": scores}, groups=np.maximum(np.arange(160), 99))

    check = check_on(results, metric="quality", at_least=2.5)

    assert check.outcome == OPEN and "by session it is 1.12" in check.reason


def test_a_limit_does_not_pass_for_a_long_session_counting_once():
    is_long = np.arange(100)[:, None] < 5
    played = np.where(is_long | (np.arange(20) == 0), 3.0, np.nan)
    results = spending("latency", 20, {"a": played}, a=np.where(is_long, 5, 1).ravel())

    check = check_on(results, metric="latency", at_most=2)

    assert check.outcome == OPEN and "by turn it is 3.05 s" in check.reason


@pytest.mark.parametrize(("empty", "outcome"), [(2, "pass"), (30, OPEN), (100, OPEN)])
def test_saying_nothing_does_not_meet_a_limit(empty, outcome):
    chars = {"a": np.where(np.arange(100) < empty, 0, 40)[:, None]}
    scores = {"adherence": np.ones((100, 1)), "quality": np.full((100, 1), 3)}
    results = make_results({"a": scores}, reply_chars=chars)

    assert gate_on(results, metric="adherence", at_least=0.9).outcome == outcome
    assert gate_on(results, metric="quality", at_least=2.5).outcome == outcome


@pytest.mark.parametrize(("in_baseline", "outcome"), [(30, "pass"), (0, OPEN)])
def test_a_limit_doubts_the_turns_that_a_check_scored_only_for_the_baseline(in_baseline, outcome):
    def arm(unscored):
        held = np.where(np.arange(100) < unscored, np.nan, 1)[:, None]
        return {"adherence": held, "quality": np.ones((100, 1))}

    results = make_results({"a": arm(in_baseline), "b": arm(30)})

    assert gate_on(results, metric="adherence", at_least=0.9).outcome == outcome


@pytest.mark.parametrize(("margin", "outcome"), [(0.5, "fail"), (1, "invalid"), (5, "invalid")])
def test_a_margin_that_no_loss_could_pass_is_refused(margin, outcome):
    arms = {"a": {"adherence": np.ones((99, 1))}, "b": {"adherence": np.zeros((99, 1))}}

    assert gate_on(make_results(arms), metric="adherence", margin=margin).outcome == outcome
