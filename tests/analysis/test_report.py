"""What a report says of each arm, and of its own validity."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.analysis.analyse import analyse, with_labels
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.result import Report
from harness.core.config.policy import AnalysisSpec
from harness.core.instrument import Part
from harness.core.manifest import ArmInfo
from tests.judge_trust.sheets import trust_of
from tests.support.runs import make_results

NAN = np.nan
SCORES = np.random.default_rng(0).uniform(1, 3, (20, 3))


def noted(report, words):
    return any(words in note for note in report.notes)


def test_one_arm_without_a_gate():
    scores = [[1, 2, 3], [3, 4, NAN], [2, NAN, NAN]]
    report = analyse(make_results({"a": scores}))
    arm = report.arms["a"]
    assert (report.exit_code, report.contrasts, arm.end_to_end) == (0, [], None)
    series = [(turn.n_active, turn.metrics["quality"].mean) for turn in arm.per_turn]
    assert series == [(3, 2), (2, 3), (1, 3)]
    assert arm.per_turn[2].metrics["quality"].ci95 is None
    assert arm.session_end_reason == {"user_ended": 2, "max_turns": 1}
    assert noted(report, "No noise floor is on record")
    assert Report.model_validate_json(report.model_dump_json()) == report


def test_completion_alone_with_repeats():
    completed = {"a": [[1, 1], [1, 0], [0, 0]], "b": 1}
    results = make_results(dict.fromkeys("ab", np.ones((3, 2, 2))), completed=completed, metrics=[])
    report = analyse(replace(results, scores=results.scores.clear()))
    assert report.arms["a"].end_to_end.pass_k == pytest.approx({1: 0.5, 2: 1 / 3})
    assert report.arms["a"].efficiency.median_turns_to_completion == 2
    assert [(c.metric, c.discordance.test) for c in report.contrasts] == [
        ("completion", "sign_flip")
    ]


def test_a_failed_session_stays_in_the_denominator():
    results = make_results(
        {"a": [[[1], [NAN]]]}, completed={"a": [[1, NAN]]}, end_reasons={"a": [["", "tool_loop"]]}
    )
    arm = analyse(results).arms["a"]
    assert (arm.end_to_end.completed, arm.end_to_end.n, arm.accounting.failed) == (1, 2, 1)


def test_an_outage_is_neither_zeros_nor_a_silent_drop():
    reasons = {"b": ["server_error"] * 6 + [""] * 14}
    results = make_results({"a": SCORES, "b": SCORES + 1}, end_reasons=reasons)
    report = analyse(results)
    found, account = report.contrast("quality"), report.arms["b"].accounting
    assert (found.n, found.delta, found.verdict) == (14, pytest.approx(1), "cannot_tell")
    assert [each.case_id for each in account.exclusions] == [f"c{i}" for i in range(6)]
    assert (account.planned, account.scored, account.excluded) == (20, 14, 6)
    assert (report.valid, report.exit_code) == (False, 4)
    assert report.headline.startswith("No valid measurement: 6 of 20 sessions of b")
    allowed = analyse(results, AnalysisSpec(max_excluded=0.3))
    assert (allowed.valid, allowed.contrast("quality").reason) == (
        True,
        "turns that are unknown could explain it",
    )


def test_skipped_sessions_are_counted_and_cost_no_validity():
    skipped = np.arange(20) >= 10
    arms = {"a": SCORES, "b": np.where(skipped[:, None], NAN, SCORES)}
    report = analyse(make_results(arms, end_reasons={"b": np.where(skipped, "skipped", "")}))
    assert (report.valid, report.arms["b"].accounting.skipped, report.contrasts[0].n) == (
        True,
        10,
        10,
    )


@pytest.mark.parametrize(
    ("table", "damage", "said"),
    [
        (
            "scores",
            lambda t: t.with_columns(value=pl.col("value") / pl.col("turn")),
            "not a finite",
        ),
        ("scores", lambda t: t.with_columns(value=pl.lit(None, pl.Float64)), "not a finite"),
        ("scores", lambda t: t.filter(arm="a"), "quality is missing from 20"),
        ("sessions", lambda t: t.head(-1), "only 19 of its 20"),
    ],
)
def test_missing_or_non_finite_numbers_are_no_measurement(table, damage, said):
    results = make_results({"a": SCORES, "b": SCORES})
    report = analyse(replace(results, **{table: damage(getattr(results, table))}))
    assert (report.exit_code, said in report.headline) == (4, True)


def test_accepted_exclusions_and_a_run_without_any_turn_are_invalid():
    assert analyse(make_results({"a": SCORES}, accepted_exclusions=True)).exit_code == 4
    nothing = dict.fromkeys("ab", SCORES * NAN)
    report = analyse(make_results(nothing, end_reasons=dict.fromkeys("ab", "server_error")))
    assert (report.exit_code, report.contrasts, report.arms["a"].per_turn) == (4, [], [])


def test_imported_arms_need_not_share_cases_or_repeats():
    arms = {"a": np.ones((4, 2, 1)), "b": np.ones((4, 1, 2)), "c": np.ones((6, 1, 1))}
    results = make_results(arms, kind="import")
    keep = (pl.col("arm") != "c") | pl.col("case_id").is_in(["c4", "c5"])
    tables = {name: getattr(results, name).filter(keep) for name in ("sessions", "turns", "scores")}
    report = analyse(replace(results, **tables))
    assert (report.valid, [(c.candidate, c.pairs) for c in report.contrasts]) == (True, [("b", 4)])
    assert noted(report, "4 for b and 0 for c")


def test_tokens_cost_cut_offs_and_empty_turns():
    price = {"input": 2, "cached_input": 1, "output": 10}
    results = make_results(
        dict.fromkeys("ab", np.ones((2, 2))),
        reply_chars={"a": [[40, 0], [40, 40]]},
        config={"arms": {"a": {"price": price}}},
    )
    cut = pl.when(arm="a", turn=0).then(pl.lit("length")).otherwise("finish_reason")
    report = analyse(replace(results, usage=results.usage.with_columns(finish_reason=cut)))
    arm = report.arms["a"]
    assert (str(arm.cut_off), str(arm.empty_turns)) == ("2 of 4", "1 of 4")
    assert arm.tokens["arm"].cost == report.cost == pytest.approx((160 * 2 + 240 + 30 * 10) / 1e6)
    assert (report.tokens["arm"].calls, report.tokens["arm"].cached_tokens) == (8, 480)
    assert report.arms["b"].tokens["arm"].cost is None


@pytest.mark.parametrize(
    ("model", "small"),
    [
        ("HuggingFaceTB/SmolLM2-360M-Instruct", True),
        ("Qwen2.5-0.5B", True),
        ("Qwen2.5-7B-Instruct-1M", False),
        ("gpt-4o-mini", False),
    ],
)
def test_the_notes_say_that_the_judge_is_not_validated(model, small):
    results = make_results({"a": SCORES}, parts={"judge": Part.of(model, 0, model=model)})
    assert noted(analyse(results), "not validated")
    assert noted(analyse(results), "very small") is small
    calibrated = analyse(results, human=trust_of(0.7, 60))
    assert not noted(calibrated, "not validated")
    assert calibrated.instrument.calibration_n == 60


def test_the_notes_name_a_judge_that_is_an_arm_and_tiers_that_differ():
    results = make_results({arm: {"quality": SCORES, "engagement": SCORES / 4} for arm in "ab"})
    assert not (noted(analyse(results), "same model") or noted(analyse(results), "tier"))
    arms = {"a": ArmInfo(hash="a", tier=1), "b": ArmInfo(hash="b", model="/m/Judge-70b", tier=2)}
    report = analyse(replace(results, manifest=results.manifest.model_copy(update={"arms": arms})))
    assert noted(report, "same model as b") and noted(report, "31 of the 32")
    assert noted(report, "affects up to 15% of conversations")


def test_the_notes_pass_on_the_classifiers_card_or_say_that_it_has_none():
    def report_with(**details):
        parts = {"classifier": Part.of("head", 0, **details)}
        return analyse(make_results({"a": {"engagement": SCORES / 4}}, parts=parts))

    assert noted(report_with(), "has no card")
    carded = report_with(card={"informative": True, "note": "Trained on proxy labels."})
    assert noted(carded, "Trained on proxy labels.") and not noted(carded, "has no card")


def test_later_labels_do_not_give_a_staircase_a_verdict():
    scores = np.where(np.arange(20)[:, None] < [20, 10, 5], SCORES, NAN)
    arms = dict.fromkeys("ab", scores)
    reasons = dict.fromkeys(arms, "max_turns")
    results = make_results(arms, end_reasons=reasons, kind="sweep", mixed_depths=True)
    later = with_labels(
        analyse(results), ComparedArms.of(results), AnalysisSpec(), trust_of(0.7, 60)
    )
    assert (later.instrument.calibration_n, "staircase" in later.headline) == (60, True)
