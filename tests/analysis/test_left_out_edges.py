"""What a gate makes of the cases that only the candidate has."""

from dataclasses import replace

import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.compared_arms import ComparedArms
from harness.core.config.policy import GateSpec
from tests.analysis.edges import first, level, within
from tests.support.runs import make_results

OPEN = "cannot_tell"


def gate_after_adding(new, gate, old=3.0, lead=0, **more):
    """The baseline has the first 60 cases, on which the candidate has this `lead`."""
    scores = np.vstack([np.broadcast_to(old, (60, new.shape[1])), new])
    return gate_without_the_last(make_results({"a": scores - lead, "b": scores}, **more), gate)


def gate_without_the_last(both, gate):
    baseline = both.only_arms(["a"]).only_cases([f"c{n}" for n in range(60)])
    compared = ComparedArms.across(baseline, both.only_arms(["b"]), common=True)
    return analyse(compared, gate=gate).gate


@pytest.mark.parametrize(("score", "outcome"), [(3, "pass"), (0, "fail")])
def test_a_limit_counts_the_cases_that_the_baseline_lacks(score, outcome):
    gate = GateSpec(guardrails=[{"metric": "quality", "at_least": 2.5}])

    assert gate_after_adding(level(score, 30), gate).outcome == outcome


@pytest.mark.parametrize(("score", "outcome"), [(4, "pass"), (1, "pass"), (0.9, OPEN)])
def test_new_cases_are_set_against_the_baselines_mean(score, outcome):
    gate = gate_after_adding(level(score, 20), within(0.5))

    assert gate.outcome == outcome
    assert outcome == "pass" or "20 new or changed cases, and there quality of b is 0.90" in str(
        gate.reasons
    )


@pytest.mark.parametrize(("chars", "outcome"), [(400, "pass"), (480, OPEN)])
def test_so_is_what_they_cost(chars, outcome):
    lengths = {"b": np.vstack([level(40, 60), level(chars, 20)])}

    gate = gate_after_adding(level(3, 20), within(100, ["reply_chars"]), reply_chars=lengths)

    assert gate.outcome == outcome


@pytest.mark.parametrize(
    ("tag", "score", "outcome"),
    [("en", 0, "pass"), ("de", 0, OPEN), ("de", 3, "pass"), ("fr", 3, OPEN)],
)
def test_a_declared_slice_answers_for_its_new_cases(tag, score, outcome):
    tags = [{"language": each} for each in ["de"] * 10 + ["en"] * 50 + [tag] * 6]

    gate = gate_after_adding(level(score, 6), within(1, slices=["language"]), tags=tags)

    assert gate.outcome == outcome


@pytest.mark.parametrize("reason", ["arm_error", "user_gave_up", "empty"])
@pytest.mark.parametrize(
    ("before", "now", "outcome"), [(0, 1, "pass"), (0, 2, OPEN), (30, 15, "pass"), (30, 16, OPEN)]
)
def test_new_cases_may_not_end_badly_more_often(reason, before, now, outcome):
    badly = np.concatenate([np.arange(60) < before, np.arange(20) < now])
    scores = np.where(badly[:, None], [3, np.nan], 3)
    more = {"end_reasons": dict.fromkeys("ab", np.where(badly, reason, ""))}
    if reason == "empty":
        more = {"reply_chars": dict.fromkeys("ab", np.where(badly, 0, 40)[:, None])}

    gate = gate_after_adding(scores[60:], within(3), scores[:60], **more)

    assert gate.outcome == outcome, gate.reasons


@pytest.mark.parametrize(("score", "outcome"), [(0.25, "pass"), (0.15, OPEN)])
def test_a_lead_on_the_other_cases_counts(score, outcome):
    gate = gate_after_adding(level(score, 20), within(0.5), lead=0.2)  # -0.5 at a score of 0.2

    assert gate.outcome == outcome


def test_new_cases_without_the_metric_say_nothing_of_it():
    held = np.where(np.arange(80) < 60, 1, np.nan)[:, None]
    arms = {arm: {"adherence": held, "quality": level(3, 80)} for arm in "ab"}
    both = make_results(arms, tags=[{"x": str(n < 60)} for n in range(80)])

    assert gate_without_the_last(both, within(0.1, ["adherence"], slices="x")).outcome == "pass"


def test_a_slice_is_set_against_the_baseline_on_that_slice():
    """Users give up in the other slice, whatever the arm."""
    in_slice = (np.arange(70) < 30) | (np.arange(70) >= 60)
    tags = [{"x": str(each)} for each in in_slice]
    gives_up = np.where(~in_slice | (np.arange(70) >= 67), "user_gave_up", "")
    more = {"tags": tags, "end_reasons": dict.fromkeys("ab", gives_up)}

    gate = gate_after_adding(level(3, 10), within(1, slices="x"), **more)

    (check,) = (each for each in gate.checks if each.outcome != "pass")
    assert (check.kind, check.baseline, check.candidate) == ("slice", "a", "b")


@pytest.mark.parametrize(("crashes", "outcome"), [(4, "pass"), (5, OPEN)])
def test_crashes_on_new_cases_are_allowed_as_a_share_of_all(crashes, outcome):
    crashed = np.arange(200) >= 200 - crashes
    scores = np.where(crashed[:, None], np.nan, 3)
    reasons = {"b": np.where(crashed, "arm_error", "")}

    gate = gate_after_adding(scores[60:], within(1), end_reasons=reasons)

    assert gate.outcome == outcome
    assert outcome == "pass" or gate.checks[-1].kind == "guardrail"


def test_one_session_of_the_baseline_is_what_is_usual_on_its_slice():
    in_slice = np.arange(80) >= 59
    more = {"end_reasons": dict.fromkeys("ab", np.where(in_slice, "user_gave_up", ""))}
    gate = GateSpec(guardrails=[{"metric": "quality", "at_least": 1}], slices="x=True")

    found = gate_after_adding(level(3, 20), gate, tags=[{"x": str(x)} for x in in_slice], **more)

    assert [each.kind for each in found.checks if each.outcome == OPEN] == ["guardrail"]


@pytest.mark.parametrize("bound", [{"margin": 0.3}, {"at_least": 2.5}])
@pytest.mark.parametrize(
    ("before", "now", "outcome"),
    [(60, 30, "pass"), (60, 27, "pass"), (60, 0, OPEN), (30, 12, "pass"), (30, 0, OPEN)],
)
def test_new_cases_may_not_dodge_a_condition(bound, before, now, outcome):
    applies = np.concatenate([first(before, 60), first(now, 30)])[:, None]
    scores = {"quality": np.where(applies, 3, np.nan), "quality_applies": applies}
    both = make_results({"a": scores, "b": scores})
    rating, condition = both.manifest.metrics
    metrics = [
        rating.model_copy(update={"conditional": True}),
        condition.model_copy(update={"kind": "rate", "high": 1}),
    ]
    both = replace(both, manifest=both.manifest.model_copy(update={"metrics": metrics}))
    gate = GateSpec(guardrails=[{"metric": "quality", **bound}])
    if before < 60 and "margin" in bound:  # so few cases cannot rule out a rare failure
        gate = within(0.5)

    assert gate_without_the_last(both, gate).outcome == outcome
