"""Limits and expenses, at the edge of each decision."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.expenses import turn_expenses
from harness.analysis.gate import gate_obstacles
from harness.analysis.grid import Grid
from harness.analysis.limits import check_limits
from harness.analysis.own_means import metric_of, session_means, turns_given_up
from harness.analysis.result import InstrumentReport
from harness.core.config.policy import AnalysisSpec, GateSpec
from tests.analysis.edges import (
    deltas,
    ending,
    first,
    level,
    report_of,
    stopped,
    unread,
    with_metric,
)
from tests.analysis.test_expenses_and_limits import spending
from tests.support.runs import make_results, with_score_errors

OPEN, NAN = "cannot_tell", np.nan


def context_of(run, *guardrails, slices=(), has_baseline=True, **policy):
    run = make_results(run) if isinstance(run, dict) else run
    compared = run if isinstance(run, ComparedArms) else ComparedArms.of(run)
    gate = GateSpec(guardrails=guardrails, slices=slices)
    grid, policy = Grid(compared.results), AnalysisSpec(**policy)
    return AnalysisContext(compared, grid, policy, gate, None, True, has_baseline)


def limits(run, *guardrails, **more):
    context = context_of(run, *guardrails, **more)
    return [check.outcome for check in check_limits(context, context.gate)]


def at_least(value, metric="quality"):
    return {"metric": metric, "at_least": value}


def at_most(value, metric="latency"):
    return {"metric": metric, "at_most": value}


def six_sessions():
    """Whole, short, crashed, with an unread turn, cut short by the simulator, and excluded."""
    scores = [[4, 4, 1], [2, NAN, NAN], [4, NAN, NAN], [4, 2, 4], [4, NAN, NAN], [NAN] * 3]
    reasons = ["", "", "arm_error", "", "user_blank", "server_error"]
    results = make_results(
        {"a": np.array(scores)},
        end_reasons={"a": reasons},
        completed={"a": [1, 0, NAN, 1, NAN, NAN]},
    )
    where = np.zeros((6, 3), bool)
    where[3, 2] = True
    return with_score_errors(results, "a", where, "blocked")


@pytest.mark.parametrize(
    ("metric", "turns", "with_unknown", "means", "weights"),
    [
        ("quality", "all", False, [3, 2, -3, 3, 4, 0], [3, 1, 2, 2, 1, 0]),
        ("quality", "all", True, [3, 2, -3, 1, -3, -3], [3, 1, 3, 3, 3, 3]),
        ("quality", "final", False, [1, 2, -3, 0, 4, 0], [1, 1, 1, 0, 1, 0]),
        ("quality", "final", True, [1, 2, -3, -3, -3, -3], [1] * 6),
        ("completion", "all", False, [1, 0, 0, 1, 0, 0], [1, 1, 0, 1, 0, 0]),  # a crash, no goal
        ("corrections", "all", False, [0, 0, -3, 0, 0, 0], [1, 1, 1, 1, 1, 0]),
    ],
)
def test_what_each_session_counts_as(metric, turns, with_unknown, means, weights):
    context = context_of(six_sessions(), at_least(0, metric), turns=turns)

    found = session_means(context, metric, "a", -3, with_unknown=with_unknown)

    assert (found.means.tolist(), found.turns.tolist()) == (means, weights)


@pytest.mark.parametrize("turns", ["all", "final"])
@pytest.mark.parametrize("reason", ["user_gave_up", "stall"])
@pytest.mark.parametrize(("metric", "top"), [("quality", 4), ("adherence", 1)])
def test_a_limit_does_not_pass_because_users_gave_up_before_the_bad_turns(
    metric, top, reason, turns
):
    def gate(later, why):
        scores = {"a": {metric: np.where(first(50, 100)[:, None], [top, later, later], top)}}
        limit, policy = GateSpec(guardrails=at_least(0.8 * top, metric)), AnalysisSpec(turns=turns)
        return report_of(scores, limit, policy, end_reasons={"a": ending(why, 50, 100)}).gate

    heard_out, gave_up, content = gate(0, ""), gate(NAN, reason), gate(NAN, "user_ended")

    assert (heard_out.exit_code, gave_up.exit_code, content.exit_code) == (1, 3, 0)
    assert "The turns after a user gave up are unknown until" in gave_up.reasons[0]


def given_up(arms="a", completed=None):
    """Users give up after one turn of three, after two and after all. The last leaves content."""
    scores = np.array([[4, NAN, NAN], [4, 4, NAN], [4, 4, 4], [4, NAN, NAN]])
    reasons = dict.fromkeys(arms, ending("user_gave_up", 3, 4))
    return make_results(dict.fromkeys(arms, scores), end_reasons=reasons, completed=completed)


@pytest.mark.parametrize(
    ("turns", "with_unknown", "means", "weights"),
    [
        ("all", False, [4] * 4, [1, 2, 3, 1]),
        ("all", True, [0, 2, 4, 4], [3, 3, 3, 1]),
        ("final", True, [-2, -2, 4, 4], [1] * 4),
    ],
)
def test_the_turns_after_a_user_gave_up_are_unknown(turns, with_unknown, means, weights):
    context = context_of(given_up(), at_least(1), turns=turns)

    found = session_means(context, "quality", "a", -2, with_unknown=with_unknown)

    assert (found.means.tolist(), found.turns.tolist()) == (means, weights)


@pytest.mark.parametrize(
    ("arms", "limited", "name", "has_baseline", "hidden"),
    [
        ("ab", "quality", "quality", True, [0, 0]),
        ("ab", "quality", "quality", False, [2, 1]),
        ("b", "quality", "quality", True, [2, 1]),
        ("b", "completion", "quality", True, [0, 1]),  # the second case has no goal
        ("b", "completion", "completion", True, [0, 0]),
        ("b", "reply_chars", "reply_chars", True, [0, 0]),
    ],
)
def test_what_answers_for_users_who_gave_up(arms, limited, name, has_baseline, hidden):
    run = given_up(arms, completed=dict.fromkeys(arms, (0, NAN, 0, 1)))
    context = context_of(run, at_least(0.1, limited), has_baseline=has_baseline)

    assert turns_given_up(context, name, "b").tolist() == [*hidden, 0, 0]


def test_an_arm_that_always_crashes_fails_its_limit():
    results = make_results({"a": level(NAN)}, end_reasons={"a": "arm_error"}, parts={"depth": 0})

    assert limits(results, at_least(1)) == ["fail"]


@pytest.mark.parametrize(
    ("p", "count", "outcome"),
    [(0.049, 1, "fail"), (0.051, 1, OPEN), (0.045, 2, OPEN), (0.02, 2, "fail")],
)
def test_a_failure_allows_for_the_number_of_limits(p, count, outcome):
    scores = 2 + deltas(-0.2, p)
    asked = [at_least(2), at_most(4, "quality")][:count]

    assert limits({"a": scores}, *asked)[0] == outcome


@pytest.mark.parametrize(("p", "outcome"), [(0.049, "pass"), (0.051, OPEN)])
@pytest.mark.parametrize("side", [1, -1])
def test_the_interval_must_lie_within_the_limit(p, outcome, side):
    scores = 2 + deltas(side * 0.1, p, cases=100)

    assert limits({"a": scores}, at_least(2) if side > 0 else at_most(2, "quality")) == [outcome]


@pytest.mark.parametrize(("least", "most", "outcome"), [(2.55, 3.15, "pass"), (2.56, 3.14, OPEN)])
def test_three_rare_failures_are_allowed_for(least, most, outcome):
    assert limits({"a": level(3)}, at_least(least), at_most(most, "quality")) == [outcome] * 2


def test_a_rate_has_wilsons_interval():
    assert limits({"a": {"adherence": level(1, turns=2)}}, at_least(0.83, "adherence")) == ["pass"]
    held = np.where(first(10, 100), 0, 1)[:, None]  # Wilson's interval is [0.826, 0.945]
    assert limits({"a": {"adherence": held}}, at_least(0.82, "adherence")) == ["pass"]
    assert limits({"a": {"adherence": held}}, at_least(0.83, "adherence")) == [OPEN]


def test_a_rate_is_of_turns():
    held = np.where(first(50, 100)[:, None], 1, [0, NAN, NAN])  # 150 of 200

    assert limits({"a": {"adherence": held}}, at_least(0.6, "adherence")) == [OPEN]
    assert limits({"a": {"adherence": held}}, at_most(0.6, "adherence")) == ["fail"]


@pytest.mark.parametrize(("most", "outcome"), [(1.11, OPEN), (1.18, OPEN), (1.19, "pass")])
def test_an_expense_has_the_allowance_on_top_of_its_interval(most, outcome):
    latency = np.where(first(3, 100), 3, 1)  # 1.06 ± 0.068, and 3 * 1.94 / 100
    results = spending("latency", 1, a=[50] * 100, b=latency)

    assert limits(results, at_most(most)) == [outcome]


def test_an_expense_may_have_a_lower_limit():
    results = spending("reply_chars", 1, a=[100] * 20)

    found = [limits(results, at_least(n, "reply_chars"))[0] for n in (84, 86, 101)]

    assert found == ["pass", OPEN, "fail"]


@pytest.mark.parametrize(("look", "outcome"), [(1, OPEN), (2, "pass")])
def test_a_limit_is_widened_after_early_stopping(look, outcome):
    arms = {"a": level(2, 100), "b": 2 + deltas(0.1, 0.02, cases=100)}

    assert limits(stopped(arms, look), at_least(2)) == [outcome]


@pytest.mark.parametrize(("size", "outcome"), [(4, OPEN), (5, "fail")])
def test_a_slice_needs_five_units(size, outcome):
    results = make_results({"a": level(1)}, tags=[{"x": str(n < size)} for n in range(20)])

    assert limits(results, at_least(2), slices="x=True") == ["fail", outcome]


@pytest.mark.parametrize(("cases", "outcome"), [(1, OPEN), (2, "fail")])
def test_the_suite_needs_two(cases, outcome):
    assert limits({"a": level(1, cases)}, at_least(2)) == [outcome]
    assert limits({"a": {"adherence": level(0, cases)}}, at_least(0.9, "adherence")) == [outcome]


@pytest.mark.parametrize(("count", "outcome"), [(0, "pass"), (1, OPEN), (20, OPEN)])
def test_a_limit_at_the_end_of_the_scale_allows_no_unknown_turn(count, outcome):
    results = unread(make_results({"a": level(4)}), "a", count)

    assert limits(results, at_least(4)) == [outcome]


@pytest.mark.parametrize(
    ("crashes", "share", "outcome"),
    [(1, 0, "pass"), (2, 0, OPEN), (5, 0.25, "pass"), (6, 0.25, OPEN)],
)
def test_how_many_crashes_a_limit_on_an_expense_allows(crashes, share, outcome):
    reasons = {"a": ending("arm_error", crashes)}
    results = spending("latency", 1, end_reasons=reasons, a=[1] * 20)

    assert limits(results, at_most(9), at_least(1), max_excluded=share) == [outcome, "pass"]


@pytest.mark.parametrize(("has_baseline", "found"), [(True, ["pass"]), (False, ["fail", "pass"])])
def test_a_baseline_does_not_answer_to_a_limit(has_baseline, found):
    arms = {"a": level(0), "b": level(3)}

    assert limits(arms, at_least(1), has_baseline=has_baseline) == found


def obstacles(run, *guardrails, **more):
    context = context_of(run, *guardrails, **more)
    instrument = InstrumentReport(hash="", depth=0, parts={})
    return list(gate_obstacles(context, context.gate, [], instrument))


@pytest.mark.parametrize(("value", "is_usable"), [(-1, False), (0, True), (4, True), (4.1, False)])
def test_a_limit_lies_on_its_scale(value, is_usable):
    assert bool(obstacles({"a": level(2)}, at_least(value))) != is_usable


def test_each_candidate_needs_scores_for_a_limit():
    arms = {"a": {"x": level(1), "y": level(NAN)}, "b": {"x": level(NAN), "y": level(1)}}

    assert obstacles(arms, at_least(1, "x")) and not obstacles(arms, at_least(1, "y"))


@pytest.mark.parametrize(("lacking", "is_usable"), [(5, True), (6, False)])
def test_how_many_turns_may_lack_an_expense(lacking, is_usable):
    results = spending("latency", 1, a=np.where(first(lacking), NAN, 1))

    assert bool(obstacles(results, at_most(2), max_excluded=0.25)) != is_usable


@pytest.mark.parametrize("metric", ["corrections", "reply_chars"])
@pytest.mark.parametrize("kind", ["run", "import"])
def test_imported_logs_have_no_corrections(kind, metric):
    found = obstacles(make_results({"a": level(2)}, kind=kind), at_most(99, metric))

    assert bool(found) == ((kind, metric) == ("import", "corrections"))


def test_an_expense_on_which_the_arms_have_no_pair_is_invalid():
    results = spending("latency", 1, a=np.where(first(10), NAN, 1), b=np.where(first(10), 1, NAN))

    assert obstacles(results, {"metric": "latency", "margin": 1}, max_excluded=1)


@pytest.mark.parametrize(
    ("prompt", "completion", "reported", "tokens", "cost"),
    [
        (1, 0, None, 1, 2e-6),
        (0, 1, 9.0, 1, 3e-6),
        (5, 2, None, 7, 16e-6),
        (0, 0, None, None, None),
        (0, 0, 0.0, 0, 0),  # the agent called no model
        (0, 0, 1.0, None, 1),
    ],
)
def test_a_turn_costs_its_tokens_at_the_arms_own_price(prompt, completion, reported, tokens, cost):
    config = {"arms": {"a": {"price": {"input": 2, "output": 3}}, "b": {}}}
    config["judge"] = {"price": {"input": 70, "output": 70}}
    results = make_results({"a": level(2, 1), "b": level(2, 1)}, config=config)
    usage = results.usage.with_columns(
        prompt_tokens=prompt,
        completion_tokens=completion,
        cached_tokens=0,
        cost=pl.lit(reported, pl.Float64),
    )
    usage = pl.concat([usage, usage.with_columns(role=pl.lit("judge"))])

    turns = turn_expenses(ComparedArms.of(replace(results, usage=usage)))

    assert turns["tokens"].to_list() == [tokens] * 2
    assert turns["cost"].to_list() == pytest.approx([cost, reported])


@pytest.mark.parametrize(
    ("name", "worst", "values"),
    [("corrections", -2, [[0, 0], [-2, -2]]), ("reply_chars", -40, None)],
)
def test_how_an_expense_pairs_sessions_that_ended_badly(name, worst, values):
    """The second session has a crash of b, the third one of a, and the fourth is cut short."""
    reasons = {"a": ["", "", "arm_error", ""], "b": ["", "arm_error", "", "user_blank"]}
    corrected = np.array([[1, 1], [0, 0], [0, 0], [0, 0]])
    results = spending("correction", end_reasons=reasons, a=0 * corrected, b=corrected)
    context = context_of(results, {"metric": name, "margin": 1})

    paired = context.expenses[name].pair(("a", "b"))

    assert paired.metric.low == metric_of(context, name, "b").low == worst
    assert values is None or [paired.baseline.tolist(), paired.candidate.tolist()] == values


@pytest.mark.parametrize(("name", "low"), [("corrections", -1), ("latency", -0.25)])
def test_the_worst_of_an_expense_that_nobody_spent_much_of(name, low):
    results = spending("latency", a=[0.25] * 3)

    metric = context_of(results, at_most(1, name)).expenses[name].metric

    assert (metric.low, metric.high) == (low, 0)


@pytest.mark.parametrize(("least", "outcome"), [(0.76, "pass"), (0.77, OPEN)])
def test_a_steady_rate_allows_for_sessions_that_fail_throughout(least, outcome):
    held = np.tile(~np.eye(10, dtype=bool), (2, 1))  # whose interval starts at 0.85

    assert limits({"a": {"adherence": held}}, at_least(least, "adherence")) == [outcome]


def test_a_limit_says_what_it_is_and_what_would_tell():
    results = make_results({"a": level(3)}, tags=[{"x": "y"}] * 20)
    context = context_of(results, at_least(2.9), slices="x")

    whole, part = check_limits(context, context.gate)

    assert (whole.kind, part.kind) == ("guardrail", "slice")
    assert whole.reason.endswith("more cases would tell.")


def test_a_crash_weighs_as_much_as_the_only_whole_session():
    results = make_results(
        {"a": np.array([[3] * 4, [NAN] * 4])}, end_reasons={"a": ["", "arm_error"]}
    )

    found = session_means(context_of(results, at_least(1)), "quality", "a", 0)

    assert found.turns.tolist() == [4, 4]


def test_the_unscored_turns_in_doubt_are_an_arms_own_excess_at_each_turn():
    """The baseline lacks the other turn as often, and by chance 2.5 * sqrt(2) turns may differ."""
    old, new = level(1, turns=2), level(1, turns=2)
    old[:, 1], new[:5, 0], old[10, 0], old[:4, 0] = NAN, NAN, NAN, 0
    arms = {"a": old, "b": new, "c": level(1, turns=2)}
    arms = {arm: {"adherence": held, "quality": level(1, turns=2)} for arm, held in arms.items()}
    context = context_of(arms, at_least(1))

    doubted = {
        arm: session_means(context, "adherence", arm, 0, with_unknown=True).means < 1
        for arm in "bc"
    }

    assert np.flatnonzero(doubted["b"]).tolist() == [4] and not doubted["c"].any()


def test_a_dear_turn_where_the_baseline_crashed_is_the_candidates_alone():
    scores = np.where(first(1)[:, None], NAN, level(3))
    reasons = {"a": ending("arm_error", 1)}
    results = spending("latency", 1, {"a": scores}, reasons, a=[1] * 20, b=[9] + [1] * 19)

    paired = context_of(results, at_most(1)).expenses["latency"].pair(("a", "b"))

    assert paired.uncompared.values[1].tolist() == [-9]


@pytest.mark.parametrize("kind", ["run", "import", "partial"])
def test_one_of_two_runs_is_enough_to_stop_a_gate(kind):
    runs = make_results({"a": level(2)}, kind=kind), make_results({"b": level(2)})

    assert bool(obstacles(ComparedArms.across(*runs), at_most(1, "corrections"))) == (kind != "run")


@pytest.mark.parametrize(("margin", "is_usable"), [(3.9, True), (4, False)])
def test_a_margin_is_narrower_than_a_scale_that_starts_at_one(margin, is_usable):
    results = with_metric(make_results({"a": level(2)}), low=1, high=5)

    assert bool(obstacles(results, {"metric": "quality", "margin": margin})) != is_usable


@pytest.mark.parametrize(("asked", "is_usable"), [("at_most", True), ("margin", False)])
def test_the_baselines_expense_is_needed_for_a_margin(asked, is_usable):
    results = spending("latency", 1, a=np.where(first(10), NAN, 1), b=[1] * 20)

    assert bool(obstacles(results, {"metric": "latency", asked: 2})) != is_usable


@pytest.mark.parametrize(
    ("metric", "given_up", "arms", "outcome"),
    [
        ("corrections", 1, "b", "pass"),
        ("corrections", 2, "b", OPEN),
        ("corrections", 2, "ab", "pass"),
        ("reply_chars", 2, "b", "pass"),
    ],
)
def test_users_who_gave_up_leave_a_total_unknown_with_no_baseline(metric, given_up, arms, outcome):
    endings = {"b": ending("user_gave_up", given_up)}
    run = make_results({arm: level(3, turns=2) for arm in arms}, end_reasons=endings)
    assert limits(run, at_most(100, metric), max_excluded=0) == [outcome]


@pytest.mark.parametrize(("arms", "outcome"), [("b", OPEN), ("ab", "pass")])
def test_a_baseline_shows_how_often_a_check_has_no_score(arms, outcome):
    scores = {"polite": np.tile([NAN, 4], (20, 1)), "quality": level(3, turns=2)}
    run = with_metric(make_results(dict.fromkeys(arms, scores)), scorer="checks")
    assert limits(run, at_least(3, "polite")) == [outcome]


@pytest.mark.parametrize(("crashes", "arms", "exit_code"), [(1, "b", 0), (2, "b", 3), (2, "ab", 0)])
def test_a_baseline_shows_how_many_crashes_are_usual(crashes, arms, exit_code):
    endings = dict.fromkeys(arms, ending("arm_error", crashes))
    run = make_results({arm: level(4) for arm in arms}, end_reasons=endings)
    gate = GateSpec(guardrails=[at_least(1)])
    assert report_of(run, gate, AnalysisSpec()).exit_code == exit_code


@pytest.mark.parametrize(
    ("last_turn", "outcome"),
    [
        (level(1), "fail"),
        (2 + deltas(-0.25, 0.017), "fail"),
        (2 + deltas(-0.25, 0.03), "pass"),  # shown only without the allowance for 3 turns
        (level(3), "pass"),
    ],
)
def test_a_limit_fails_at_a_turn_that_is_shown_to_be_beyond_it(last_turn, outcome):
    run = {"a": np.hstack([level(4, turns=2), last_turn])}
    assert report_of(run, GateSpec(guardrails=[at_least(2)])).gate.outcome == outcome


@pytest.mark.parametrize(("why_none", "exit_code"), [(None, 0), ("The pin is stale.", 4)])
def test_limits_alone_do_not_stand_in_for_a_pin_that_cannot_be_used(why_none, exit_code):
    gate = GateSpec(guardrails=[at_least(1)])
    report = analyse(make_results({"a": level(4)}), gate=gate, no_baseline=why_none)
    assert report.exit_code == exit_code
