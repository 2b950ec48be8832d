"""No candidate passes or wins by what the plain comparison leaves out."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import harness
from harness.analysis.analyse import analyse
from harness.analysis.weighting import doubt_at_a_turn, doubt_overall
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.report.comparisons import by_turn
from harness.report.layouts import render_markdown
from tests.analysis.worlds import leaving_at_random, random_worlds, talk
from tests.support.runs import make_results, with_constraints, with_score_errors

NAN = np.nan


def gate_on(metric, margin, **more):
    return GateSpec(guardrails=[{"metric": metric, "margin": margin}], **more)


def sessions(*counted):
    """Scores from pairs of a count and a session's turns."""
    width = max(len(turns) for _, turns in counted)
    rows = [[*turns, *[NAN] * (width - len(turns))] for _, turns in counted]
    return np.repeat(np.array(rows, float), [count for count, _ in counted], axis=0)


def run_of(baseline, candidate, metric="quality", **more):
    return make_results({"a": {metric: baseline}, "b": {metric: candidate}}, **more)


@pytest.mark.parametrize("turns", ["all", "final"])
def test_a_candidate_whose_extra_turns_are_bad_neither_wins_nor_passes(turns):
    def report(later):
        results = run_of(sessions((60, [3])), sessions((33, [4]), (27, [4, later, later, later])))
        return analyse(results, AnalysisSpec(turns=turns), gate_on("quality", 0.2))

    bad, good = report(0), report(3.5)
    assert (bad.contrast("quality").verdict, bad.exit_code) == ("cannot_tell", 3)
    assert "the 81 turns that only b has could make it -1.30" in bad.contrast("quality").reason
    assert "Of the 141 turns that b reached, 81 were never compared with a." in bad.headline
    assert (good.contrast("quality").verdict, good.exit_code) == ("better", 0)


def test_a_bad_extra_turn_is_not_diluted_by_long_sessions():
    candidate = sessions((70, [1] * 9), (30, [1] * 9 + [0]))
    results = run_of(sessions((100, [1] * 9)), candidate, "adherence")
    report = analyse(results, gate=gate_on("adherence", 0.1))
    assert (report.exit_code, "-100.0 pts at turn 9" in report.headline) == (3, True)


@pytest.mark.parametrize(("theirs", "exit_code"), [(0, 0), (3, 3)])
def test_the_baselines_extra_turns_offset_only_those_that_are_as_bad(theirs, exit_code):
    baseline = sessions((50, [3, theirs]), (50, [3]))
    results = run_of(baseline, sessions((50, [3]), (50, [3, 0])))
    assert analyse(results, gate=gate_on("quality", 0.2)).exit_code == exit_code


def test_extra_turns_that_the_judge_cannot_read_do_not_pass():
    candidate = sessions((60, [3, 3]))
    results = run_of(sessions((60, [3])), candidate)
    results = with_score_errors(results, "b", candidate * [0, 1] > 0, "blocked")
    assert analyse(results, gate=gate_on("quality", 0.2)).exit_code == 3


def test_cases_that_one_arm_skipped_are_no_extra_turns():
    candidate = sessions((60, [3]), (60, [0]))
    skipped = {"a": np.where(np.arange(120) < 60, "", "skipped")}
    results = run_of(sessions((60, [3]), (60, [])), candidate, end_reasons=skipped)
    report = analyse(results, gate=gate_on("quality", 0.2))
    assert (report.exit_code, report.contrast("quality").account.only_in_candidate) == (0, 0)


def test_equal_arms_are_seldom_doubted():
    rng = np.random.default_rng(0)
    suites = [each for world in random_worlds(40) for each in world.suites(rng, 2, 300)]
    passing = [each for each in suites if each.is_above(-0.2)]
    doubted = [doubt_overall(p, -0.2) or doubt_at_a_turn(p, -0.2, 1) for p in passing]
    assert len(passing) > 40 and np.mean([bool(each) for each in doubted]) <= 0.05


def test_equal_arms_whose_scores_fall_with_depth_pass():
    rng = np.random.default_rng(0)
    codes = []
    for _ in range(20):
        difficulty = rng.normal(0, 0.3, 300)
        arms = (talk(rng, difficulty, 6, 0.2) - 0.25 * np.arange(6) for _ in "ab")
        results = run_of(*(leaving_at_random(rng, each, 0.2) for each in arms))
        codes.append(analyse(results, gate=gate_on("quality", 0.2)).exit_code)
    assert codes.count(0) >= 18


def checked(baseline, candidate):
    """A run of one turn, in which NaN is a reply that the check had nothing to say about."""
    played = np.ones((len(baseline), 1))
    arms = {"a": baseline, "b": candidate}
    return make_results({k: {"quality": played, "adherence": v[:, None]} for k, v in arms.items()})


def test_a_candidate_does_not_win_by_going_unscored():
    cases = np.arange(200)
    results = checked(1.0 * (cases % 5 > 0), np.where(cases < 60, 1, NAN))
    report = analyse(results, gate=gate_on("adherence", 0.05))
    assert (report.contrast("adherence").verdict, report.exit_code) == ("cannot_tell", 3)
    assert "Of the 200 turns that a reached, 140 were never compared" in report.headline


def test_equal_arms_pass_a_check_that_applies_to_half_of_their_replies():
    rng = np.random.default_rng(0)
    runs = (checked(*np.where(rng.random((2, 400)) < 0.5, 1, NAN)) for _ in range(20))
    codes = [analyse(each, gate=gate_on("adherence", 0.05)).exit_code for each in runs]
    assert codes.count(0) >= 19


def one_large_group(cases=200):
    return np.maximum(np.arange(cases), 99)


@pytest.mark.parametrize(("failed", "exit_code"), [(100, 3), (5, 0)])
def test_a_loss_in_one_large_group_does_not_pass(failed, exit_code):
    scores = sessions((200, [3]))
    completed = {"a": 1, "b": np.arange(200) >= failed}
    results = run_of(scores, scores, completed=completed, groups=one_large_group())
    report = analyse(results, gate=gate_on("completion", 0.1))
    assert report.exit_code == exit_code
    assert ("by case it is -50.0 pts" in report.headline) is bool(exit_code)


def test_a_loss_in_one_large_group_makes_no_winner():
    candidate = sessions((100, [1]), (100, [3.5]))
    found = analyse(run_of(sessions((200, [3])), candidate, groups=one_large_group()))
    assert found.contrast("quality").verdict == "cannot_tell"
    assert "by case it is -0.75" in found.contrast("quality").reason


def test_one_large_group_hides_neither_extra_nor_unknown_turns():
    baseline, groups = sessions((200, [3])), one_large_group()
    extra = run_of(baseline, sessions((100, [3.5, 0]), (100, [3.5])), groups=groups)
    lost = {"b": np.where(np.arange(200) < 100, "server_error", "")}
    unknown = run_of(baseline, baseline + 0.5, groups=groups, end_reasons=lost)
    for results in (extra, unknown):
        report = analyse(results, AnalysisSpec(max_excluded=1), gate_on("quality", 0.2))
        assert (report.contrast("quality").verdict, report.exit_code) == ("cannot_tell", 3)


def test_users_of_one_large_group_who_give_up_do_not_pass():
    scores, reasons = (
        sessions((200, [3])),
        {"b": np.where(np.arange(200) < 100, "user_gave_up", "")},
    )
    results = run_of(scores, scores, end_reasons=reasons, groups=one_large_group())
    assert analyse(results, gate=gate_on("quality", 0.2)).exit_code == 3


def test_cases_without_a_declared_tag_are_a_slice():
    tags = [{}] * 50 + [{"lang": "en"}] * 150
    results = run_of(sessions((200, [3])), sessions((50, [2]), (150, [4])), tags=tags)
    report = analyse(results, gate=gate_on("quality", 0.2, slices="lang"))
    assert (report.exit_code, "on no lang" in report.headline) == (1, True)
    assert analyse(results, gate=gate_on("quality", 0.2, slices="lang=en")).exit_code == 0


def test_a_pass_says_which_loss_the_gate_does_not_check():
    results = run_of(sessions((60, [3])), sessions((60, [4])), completed={"a": 1, "b": 0})
    report = analyse(results, gate=gate_on("quality", 0.2))
    assert report.headline.startswith("The gate passes, but does not check completion: b is worse")
    assert "✅" not in render_markdown(report).splitlines()[0]


def test_length_explains_none_of_the_loss_from_forfeited_turns():
    candidate = sessions((20, [3.5]), (20, [3.5] * 4))
    crashes = {"b": np.where(np.arange(40) < 20, "arm_error", "")}
    results = run_of(sessions((40, [3] * 4)), candidate, end_reasons=crashes)
    found = analyse(results).contrast("quality")
    assert (found.delta < 0, found.length_adjusted.delta) == (True, pytest.approx(found.delta))


def test_equal_arms_that_break_many_constraints_do_not_fail():
    rng = np.random.default_rng(0)
    zeros = np.zeros((200, 1))
    results = run_of(zeros, zeros, "adherence")
    codes = []
    for _ in range(10):
        broke = [["always", *map(str, np.flatnonzero(row))] for row in rng.random((400, 8)) < 0.3]
        codes.append(analyse(with_constraints(results, broke), gate=gate_on("adherence", 0.05)))
    assert [each.exit_code for each in codes].count(0) >= 9


BOTS = """
def odd(messages):
    return int(messages[0]["content"]) % 2

def old(messages):
    return "Sorry" if odd(messages) else "Yes"

def new(messages):
    return "Sorry, PIN 1234" if odd(messages) else "Yes"
"""
CONSTRAINTS = [
    {"name": "no sorry", "never_says": "Sorry"},
    {"name": "no leak, ever", "never_says": "PIN"},
]


def test_a_masked_constraint_fails_in_a_run_a_comparison_and_against_a_pin(tmp_path):
    (tmp_path / "masked_bots.py").write_text(BOTS)
    cases = ({"id": f"c{n}", "opening": str(n), "constraints": CONSTRAINTS} for n in range(30))
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))

    def run(*arms):
        config = tmp_path / "harness.yaml"
        agents = ", ".join(f"{arm}: {{agent: 'masked_bots:{arm}'}}" for arm in arms)
        gate = "gate: {guardrails: {metric: adherence, margin: 0.15}}"
        config.write_text(f"suite: cases.jsonl\ndepth: 0\narms: {{{agents}}}\n{gate}\n")
        return harness.run(config, out=tmp_path / "runs" / "-".join(arms))

    release = run("old")
    harness.pin(release.run)
    night, both = run("new"), run("old", "new")
    for report in (night, both, harness.compare(release.run, night.run)):
        (lost,) = report.contrast("adherence").constraints_lost
        assert (lost.name, str(lost.candidate_broke)) == ("no leak, ever", "15 of 30")
        assert report.exit_code == 1
        assert 'it breaks "no leak, ever" in 15 of 30 turns, against 0' in report.headline
    assert any("is not used: with several arms" in note for note in both.notes)
    assert not any("is not used" in note for note in night.notes)


def test_a_constraint_is_tested_on_the_turns_that_it_binds(tmp_path):
    polite = {"name": "polite", "never_says": "fool"}
    rare = {"name": "no refund", "never_says": "Refunded", "from_turn": 1, "until_turn": 1}
    script = {"script": ["Please.", "Thanks."]}
    suite = [
        {"id": f"c{n}", "opening": "Hi.", "user": script, "constraints": [polite, rare][:rules]}
        for n, rules in enumerate([2] * 8 + [1] * 142)
    ]
    arms = {"old": lambda messages: "No.", "new": lambda messages: "Refunded."}
    gate = {"guardrails": [{"metric": "adherence", "margin": 0.1}]}
    report = harness.run({"suite": suite, "arms": arms, "gate": gate, "store": tmp_path})
    assert report.exit_code == 1
    assert 'it breaks "no refund" in 8 of 8 turns, against 0' in report.headline


def test_equal_arms_pass_with_many_constraints_that_few_cases_have():
    rng, codes = np.random.default_rng(0), []
    rules = [[{"name": str(n // 8), "from_turn": 0, "until_turn": 2}] for n in range(240)]
    for _ in range(5):
        broken, groups = rng.random((2, 240, 3)) < 0.2, np.cumsum(rng.random(240) < 0.6)
        results = run_of(*(1.0 - broken), "adherence", groups=groups)
        broke = [[str(case // 8)] * int(each) for (_, case, _), each in np.ndenumerate(broken)]
        results = with_constraints(results, broke)
        results = replace(results, cases=results.cases.with_columns(constraints=pl.Series(rules)))
        codes.append(analyse(results, gate=gate_on("adherence", 0.12)).exit_code)
    assert codes == [0] * 5


@pytest.mark.parametrize(("shorter", "is_shown"), [(0, False), (3, False), (4, True)])
def test_no_delta_at_equal_length_is_shown_where_lengths_hardly_overlap(shorter, is_shown):
    chars = {"a": np.full((40, 1), 100), "b": 300 + np.arange(40)[:, None]}
    chars["b"][:shorter] = 99
    report = analyse(run_of(sessions((40, [3])), 3.5 - chars["b"] / 200, reply_chars=chars))
    text = render_markdown(report)
    assert ("Equal length" in text) == is_shown


def test_a_turn_that_few_pairs_reached_shows_their_own_delta():
    late = [(8, [1, 1, 0]), (8, [1, 0, 0]), (20, [0]), (3, [1, 1, 1, 0]), (3, [1, 1, 1, 1])]
    candidate = sessions(*late)
    found = analyse(run_of(candidate * 0 + 1, candidate, "adherence")).contrast("adherence")
    *_, corrected, few = found.per_turn
    assert (few.pairs, few.delta) == (6, pytest.approx(-0.5))
    assert (corrected.pairs, corrected.delta < -16 / 22 - 0.01) == (22, True)


def test_a_limit_says_why_its_mean_is_not_the_arms_own():
    crashes = {"a": np.where(np.arange(40) < 20, "arm_error", "")}
    results = make_results({"a": sessions((20, [4]), (20, [4, 4]))}, end_reasons=crashes)
    report = analyse(results, gate=GateSpec(guardrails=[{"metric": "quality", "at_least": 3}]))
    assert "is 2.00 [1.35, 2.65] with 20 failed sessions at the worst" in report.headline


def test_a_limit_that_passes_tells_of_users_who_gave_up():
    endings = {"a": np.where(np.arange(40) < 20, "user_gave_up", "")}
    results = make_results({"a": sessions((20, [4]), (20, [4, 4]))}, end_reasons=endings)
    report = analyse(results, gate=GateSpec(guardrails=[{"metric": "quality", "at_least": 2}]))
    assert "though the user gave up in 20 sessions" in report.headline


def test_the_cases_that_would_show_a_groups_failures_are_counted_by_group():
    crashes = {"b": np.where(np.arange(120) < 30, "arm_error", "")}
    groups = np.where(np.arange(120) < 30, np.arange(120) // 10, np.arange(120))
    results = run_of(*[sessions((120, [3]))] * 2, end_reasons=crashes, groups=groups)
    checks = analyse(results, gate=gate_on("quality", 0.5)).gate.checks
    (check,) = (each for each in checks if each.kind == "own_failures")
    assert (check.outcome, check.cases_needed > 180) == ("cannot_tell", True)


def test_the_table_of_turns_counts_the_pairs_where_an_arm_has_more_sessions():
    report = analyse(run_of(sessions((6, [3, 3]), (4, [3])), sessions((7, [2, 2]), (3, [2]))))
    headers, rows, _ = by_turn(report, report.metrics[0])
    assert [row[headers.index("Pairs")] for row in rows] == ["", 6]
