"""What a gate makes of a baseline that is out of date, has failed or lacks scores."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.human_labels import HumanLabels
from harness.analysis.own_means import session_means
from harness.core.config.policy import GateSpec
from harness.core.errors import MeasurementError
from harness.core.instrument import CHECKLIST
from tests.analysis.edges import (
    ANY_SHARE,
    ending,
    first,
    level,
    outcomes,
    report_of,
    unread,
    within,
)
from tests.analysis.test_gate_edges import agreement
from tests.support.runs import make_results


def test_a_run_is_not_compared_with_one_that_it_has_shown_to_be_out_of_date():
    old = make_results({"a": level(2)})
    new = make_results({"a": level(2)}, outdates={old.manifest.id: "A service has changed."})

    with pytest.raises(MeasurementError, match="A service has changed"):
        ComparedArms.across(old, new)
    assert ComparedArms.across(make_results({"a": level(2)}), new).pairs


@pytest.mark.parametrize(("rule", "exit_code"), [({"at_least": 1}, 0), ({"margin": 1}, 4)])
def test_a_limit_needs_no_reply_from_the_baseline(rule, exit_code):
    arms, crashes = {"a": level(np.nan), "b": level(3)}, {"a": ending("arm_error", 20)}
    gate = GateSpec(guardrails=[{"metric": "quality", **rule}])

    assert report_of(arms, gate, end_reasons=crashes).exit_code == exit_code


def test_an_expense_has_pairs_though_it_has_no_contrast():
    assert report_of({"a": level(2), "b": level(2)}, within(20, ["reply_chars"])).exit_code == 0


@pytest.mark.parametrize(("margin", "outcome"), [(0.9, "pass"), (0.6, "cannot_tell")])
def test_a_turn_that_the_baseline_lacks_counts_against_its_usual_score(margin, outcome):
    candidate = np.where(first(30, 40), 1.0, 3)[:, None]
    results = unread(make_results({"a": level(2, 40), "b": candidate}), "a", 30)

    assert outcomes(report_of(results, within(margin))) == [outcome]


def test_a_baseline_that_crashes_late_hides_no_loss_of_completion():
    crashed = first(120, 200)
    baseline = level(3, 200, turns=2)
    baseline[crashed, 1] = np.nan
    report = report_of(
        {"a": baseline, "b": level(3, 200, turns=2)},
        within(0.1, ["completion"]),
        completed={"a": ~crashed, "b": np.arange(200) % 2 == 0},
        end_reasons={"a": ending("arm_error", 120, 200)},
    )

    assert outcomes(report) == ["cannot_tell"]


def with_checklist(of_the_cases, lowest, **more):
    """`lowest` is each case's lowest score. Otherwise the metric is a rubric's, of that name."""
    scores = {"quality": level(1), "checklist": level(1)}
    results = make_results({"a": scores, "b": scores}, **more)
    metrics = [results.manifest.metrics[0], CHECKLIST] if of_the_cases else results.manifest.metrics
    manifest = results.manifest.model_copy(update={"metrics": metrics})
    cases = results.cases.with_columns(lowest_checklist_score=pl.Series(lowest, dtype=pl.Float64))
    return replace(results, manifest=manifest, cases=cases)


@pytest.mark.parametrize(
    ("of_the_cases", "name", "worst", "expected"),
    [
        (True, "checklist", 0, [-2, None]),  # the second case has no checklist
        (True, "checklist", 1, [1, None]),  # as under an `at_most`
        (True, "quality", 0, [0, 0]),
        (False, "checklist", 0, [0, 0]),
    ],
)
def test_a_crash_takes_the_lowest_score_of_its_own_checklist(of_the_cases, name, worst, expected):
    crashes = {"b": ending("arm_error", 2)}
    results = with_checklist(of_the_cases, [-2, None] + [0] * 18, end_reasons=crashes)
    context = AnalysisContext(ComparedArms.of(results), Grid(results), ANY_SHARE, None, None, True)

    means, turns = session_means(context, name, "b", worst)
    assert [means[case] if turns[case] else None for case in (0, 1)] == expected


@pytest.mark.parametrize(
    ("of_the_cases", "gated", "exit_code"),
    [(True, "checklist", 4), (True, "quality", 0), (False, "checklist", 0)],
)
def test_no_kappa_vouches_for_the_cases_checklists(of_the_cases, gated, exit_code):
    """A rubric may have a criterion of that name, which people can label."""
    results = with_checklist(of_the_cases, [0.0] * 20)
    known = HumanLabels(agreement(1) | agreement(1, metric="checklist"))

    report = report_of(results, within(metrics=[gated], min_kappa=0.75), human=known)
    assert report.exit_code == exit_code
