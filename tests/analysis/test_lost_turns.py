"""What becomes of the turns that the baseline reached and the candidate did not."""

import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.stopping import settled_arms
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.session import ARM_FAULTS, SIMULATOR_FAULTS
from harness.report.junit import render_junit
from harness.report.layouts import render_markdown
from tests.support.runs import make_results, with_score_errors, write_run

NAN = np.nan
GATE = GateSpec(guardrails=[{"metric": "quality", "margin": 0.2}])
ANY_SHARE = AnalysisSpec(max_excluded=1)


def flat(cases, score=3.0, turns=4):
    return np.full((cases, turns), score)


def first(count, cases):
    return np.arange(cases) < count


def cut_short(arms, after=1, **reasons):
    """A run in which each named arm's sessions that have a reason end `after` so many turns."""
    scores = dict(arms)
    for arm, reason in reasons.items():
        ends = (np.broadcast_to(reason, len(arms[arm])) != "")[:, None]
        scores[arm] = np.where(ends & (np.arange(arms[arm].shape[1]) >= after), NAN, arms[arm])
    return make_results(scores, end_reasons=reasons)


def some(count, cases, reason):
    return np.where(first(count, cases), str(reason), "")


def outcomes(report, kind):
    return [check.outcome for check in report.gate.checks if check.kind == kind]


def test_every_turn_that_the_baseline_reached_is_accounted_for():
    reasons = ["user_ended", "goal_satisfied", "user_gave_up", "arm_error", "user_blank", "stall"]
    reasons += ["server_error", "skipped"] + [""] * 12
    results = cut_short({"a": flat(20), "b": flat(20)}, b=np.array(reasons))
    results = with_score_errors(results, "b", np.arange(80).reshape(20, 4) == 78, "blocked")
    results = with_score_errors(results, "a", np.arange(80).reshape(20, 4) == 79, "blocked")
    assert analyse(results, ANY_SHARE).contrast("quality").account.model_dump() == {
        "reached": 76, "compared": 6 + 46, "finished": 6, "gave_up": 3, "failed": 3,
        "unknown": 3 + 3 + 4 + 2, "no_score": 0, "unknown_in_baseline": 1, "only_in_candidate": 0,
    }  # fmt: skip


@pytest.mark.parametrize("reason", sorted(ARM_FAULTS))
def test_an_arm_that_opens_well_and_then_fails_is_worse(reason):
    report = analyse(cut_short({"a": flat(40), "b": flat(40, 4)}, b=str(reason)), gate=GATE)
    found = report.contrast("quality")
    assert (found.delta, found.verdict, found.failed_turns) == (-2, "worse", {"b": 120})
    assert report.exit_code == 1


def test_a_user_who_ends_content_is_no_loss_and_the_headline_says_what_was_not_compared():
    report = analyse(cut_short({"a": flat(60), "b": flat(60)}, b="user_ended"), gate=GATE)
    assert report.exit_code == 0
    assert report.headline.endswith("240 turns that a reached, 180 were never compared with b.")
    few = cut_short({"a": flat(60), "b": flat(60)}, b=some(16, 60, "user_ended"))
    assert "never compared" not in analyse(few).headline


@pytest.mark.parametrize("reason", sorted(SIMULATOR_FAULTS))
def test_a_simulator_fault_hides_turns_and_over_a_fifth_of_them_measure_nothing(reason):
    def exit_code(count):
        results = cut_short({"a": flat(100), "b": flat(100)}, b=some(count, 100, reason))
        return analyse(results, gate=GATE).exit_code

    assert [exit_code(count) for count in (1, 20, 21)] == [0, 3, 4]


@pytest.mark.parametrize("error", ["context_overflow", "blocked"])
def test_turns_that_the_judge_cannot_read_make_no_winner(error):
    results = make_results({"a": flat(60), "b": flat(60, 4)})
    results = with_score_errors(results, "b", flat(60) * np.arange(4) > 0, error)
    report = analyse(results, gate=GATE)
    found = report.contrast("quality")
    assert (found.delta, found.worst_case.delta, found.verdict) == (1, -2, "cannot_tell")
    assert (report.exit_code, report.arms["b"].accounting.excluded) == (3, 0)


def test_a_judge_that_may_read_nothing_measures_nothing():
    results = with_score_errors(make_results({"a": flat(5)}), "a", flat(5) > 0, "blocked")
    assert analyse(results).exit_code == 4


def test_only_an_excess_of_unknown_turns_counts():
    lost = some(15, 100, "user_blank")
    report = analyse(
        cut_short({"a": flat(100), "b": flat(100, 3.1)}, a=lost[::-1], b=lost), gate=GATE
    )
    found = report.contrast("quality")
    assert (report.exit_code, found.verdict, found.worst_case) == (0, "better", None)


def test_the_excess_is_taken_where_the_baseline_did_best():
    baseline = np.array([[4.0], [1], [2], [2], [2], [2]])
    reasons = {"a": ["", "", "server_error", "", "", ""], "b": some(2, 6, "server_error")}
    report = analyse(make_results({"a": baseline, "b": flat(6, 3, 1)}, end_reasons=reasons))
    assert report.contrast("quality").worst_case.delta == pytest.approx((-4 + 3) / 4)


@pytest.mark.parametrize(("gain", "kept"), [(-0.3, False), (0.1, False), (-2, True), (0.9, True)])
def test_the_baselines_hidden_turns_make_neither_a_loser_nor_a_winner(gain, kept):
    arms = {"a": flat(100), "b": flat(100, 3 + gain)}
    assert analyse(make_results(arms)).contrast("quality").verdict != "cannot_tell"
    lost = some(20, 100, "server_error")
    if gain > 0:  # where the baseline is hidden, the candidate is no better than usual
        arms["b"][:20] = 3
    report = analyse(cut_short(arms, a=lost), ANY_SHARE, GATE)
    assert (report.contrast("quality").verdict != "cannot_tell") is kept
    assert (report.gate.outcome == "fail") is (gain == -2)


def test_the_candidates_bad_turns_count_where_the_baseline_is_unknown():
    def outcome(there):
        candidate = np.where(first(20, 100)[:, None], there, flat(100))
        results = cut_short({"a": flat(100), "b": candidate}, a=some(20, 100, "server_error"))
        return analyse(results, ANY_SHARE, GATE).gate.outcome

    assert (outcome(3), outcome(1)) == ("pass", "cannot_tell")


def test_losing_turns_does_not_save_a_candidate_that_is_shown_to_be_worse():
    results = cut_short({"a": flat(100), "b": flat(100, 2.7)}, b=some(20, 100, "user_blank"))
    report = analyse(results, gate=GATE)
    assert (report.contrast("quality").verdict, report.exit_code) == ("worse", 1)


def test_a_hidden_last_turn_does_not_pass_on_the_mean_of_the_others():
    results = make_results({"a": flat(100, turns=20), "b": flat(100, turns=20)})
    results = with_score_errors(results, "b", flat(100, turns=20) * np.arange(20) == 57, "blocked")
    report = analyse(results, gate=GateSpec(guardrails=[{"metric": "quality", "margin": 0.3}]))
    assert (report.exit_code, "-3.00 at turn 19" in report.headline) == (3, True)


def test_half_of_a_declared_slice_cannot_be_excluded_into_a_pass():
    tags = [{"kind": "hard" if case < 100 else "easy"} for case in range(1000)]
    gate = GateSpec(guardrails=GATE.guardrails, slices="kind")
    arms = {"a": flat(1000, turns=1), "b": flat(1000, 3.01, 1)}
    reasons = {"b": some(20, 1000, "server_error")}
    report = analyse(make_results(arms, end_reasons=reasons, tags=tags), gate=gate)
    assert outcomes(report, "guardrail") + outcomes(report, "slice") == [
        "pass",
        "pass",
        "cannot_tell",
    ]
    assert "excess of 20 unknown turns could make it -0.59" in report.headline
    slices = report.contrast("quality").slices
    assert [(each.verdict, each.underpowered) for each in slices] == [
        ("better", False),
        ("cannot_tell", True),
    ]


@pytest.mark.parametrize("reason", ["server_error", "user_blank", "judge_context_overflow"])
def test_sessions_that_would_not_have_completed_cannot_be_hidden(reason):
    gate = GateSpec(guardrails=[{"metric": "completion", "margin": 0.05}])
    arms, completed = {"a": flat(200), "b": flat(200)}, {"a": ~first(10, 200)[::-1], "b": 1}
    whole = analyse(make_results(arms, completed=completed), ANY_SHARE, gate)
    assert (whole.contrast("completion").verdict, whole.exit_code) == ("better", 0)
    reasons = {"b": some(30, 200, reason)}
    hidden = analyse(make_results(arms, completed=completed, end_reasons=reasons), ANY_SHARE, gate)
    found = hidden.contrast("completion")
    assert (found.verdict, hidden.exit_code) == ("cannot_tell", 3)
    assert found.worst_case.delta == pytest.approx(-0.1)


def test_what_unknown_turns_leave_of_a_gain_must_exceed_the_effect_of_interest():
    results = cut_short({"a": flat(400), "b": flat(400, 3.5)}, b=some(20, 400, "user_blank"))
    found = [
        analyse(results, AnalysisSpec(min_effect={"quality": least})).contrast("quality")
        for least in (0.3, 0.45)
    ]
    assert [each.verdict for each in found] == ["better", "cannot_tell"]
    assert "unknown" in found[1].reason


def test_an_arm_does_not_stop_as_equal_while_unknown_turns_could_matter():
    def settled(count):
        results = cut_short(
            {"a": flat(100), "b": flat(100, 3.01)}, b=some(count, 100, "user_blank")
        )
        return settled_arms(
            analyse(results, AnalysisSpec(min_effect={"quality": 0.1})), "quality", 1
        )

    assert (settled(0), settled(10)) == (["b"], [])


@pytest.mark.parametrize(
    ("cases", "old", "new", "outcome"),
    [
        (40, 0, 5, "fail"),  # one-sided, p is 1 in 32
        (40, 0, 4, "cannot_tell"),
        (40, 0, 2, "cannot_tell"),
        (40, 0, 1, "pass"),
        (100, 0, 2, "pass"),
        (100, 3, 6, "cannot_tell"),
        (40, 9, 0, "pass"),
        (40, 39, 40, "cannot_tell"),
    ],
)
def test_failures_of_its_own(cases, old, new, outcome):
    crashes = {"a": some(old, cases, "arm_error")[::-1], "b": some(new, cases, "arm_error")}
    report = analyse(cut_short({"a": flat(cases), "b": flat(cases)}, 0, **crashes), gate=GATE)
    (check,) = (check for check in report.gate.checks if check.kind == "own_failures")
    assert check.outcome == outcome
    assert ((check.cases_needed or 0) > cases) is (outcome == "cannot_tell" and new < cases)


def test_a_failed_score_does_not_hide_a_crash():
    results = cut_short({"a": flat(40), "b": flat(40)}, b=some(5, 40, "arm_error"))
    results = with_score_errors(
        results, "b", first(5, 40)[:, None] & (flat(40) > 0), "server_error"
    )
    assert outcomes(analyse(results, gate=GATE), "own_failures") == ["fail"]


@pytest.mark.parametrize("reason", ["user_gave_up", "stall"])
def test_an_arm_that_users_give_up_on_more_often_cannot_win_or_pass(reason):
    def report(old, new):
        reasons = {"a": some(old, 400, reason)[::-1], "b": some(new, 400, reason)}
        return analyse(cut_short({"a": flat(400), "b": flat(400, 3.5)}, **reasons), gate=GATE)

    alike, more = report(20, 22), report(0, 5)
    assert (alike.contrast("quality").verdict, alike.exit_code) == ("better", 0)
    assert (more.contrast("quality").verdict, outcomes(more, "gave_up")) == (
        "cannot_tell",
        ["fail"],
    )
    assert outcomes(report(20, 0), "gave_up") == ["pass"]


def test_users_who_give_up_in_a_declared_slice_fail_the_gate():
    tags = [{"kind": "hard" if case < 20 else "easy"} for case in range(200)]
    reasons = {"a": some(10, 200, "user_gave_up")[::-1], "b": some(10, 200, "user_gave_up")}
    results = make_results({"a": flat(200), "b": flat(200)}, end_reasons=reasons, tags=tags)
    report = analyse(results, gate=GateSpec(guardrails=GATE.guardrails, slices="kind=hard"))
    assert outcomes(report, "gave_up") == ["pass", "fail"]


def test_every_medium_explains_the_lost_turns(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    results = cut_short({"a": flat(20), "b": flat(20, 3.1)}, b=some(4, 20, "user_blank"))
    report = analyse(results)
    page = (write_run(tmp_path / "run", results) / "report.html").read_text()
    for text in (
        str(report),
        render_markdown(report),
        render_junit(report).decode(),
        page,
    ):
        assert "What became of the turns that a reached" in text
        assert "68 of 80" in text and "Some turns are unknown" in text
