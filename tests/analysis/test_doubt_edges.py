"""Which scores a limit must also hold without, and what an unknown checklist could have scored."""

from dataclasses import replace

import numpy as np
import pytest

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.own_means import session_means, unchecked_condition
from harness.analysis.pairs import pair
from harness.core.config.policy import GateSpec
from harness.core.instrument import Metric
from tests.analysis.edges import ANY_SHARE, ending, first, level
from tests.analysis.test_baseline_edges import with_checklist
from tests.support.runs import make_results


def context_of(arms="a", limited=(), has_baseline=True, applies=20, chars=40, **changes):
    """The criterion `m` has a `when` that holds on the first cases, and `plain` has none."""
    where = first(applies)[:, None]
    scores = {"m": np.where(where, 3, np.nan), "m_applies": where, "plain": level(3)}
    run = make_results(dict.fromkeys(arms, scores), reply_chars=dict.fromkeys(arms, chars))
    criterion, _, plain = run.manifest.metrics
    metrics = [
        criterion.model_copy(update={"conditional": True}),
        Metric(name="m_applies", kind="rate", low=0, high=1, scorer=changes.pop("scorer", "judge")),
        plain.model_copy(update=changes),
    ]
    run = replace(run, manifest=run.manifest.model_copy(update={"metrics": metrics}))
    limits = [{"metric": name, "at_least": 0.5} for name in limited]
    gate = GateSpec(guardrails=limits) if limits else None
    compared = ComparedArms.of(run)
    return AnalysisContext(compared, Grid(run), ANY_SHARE, gate, None, True, has_baseline)


@pytest.mark.parametrize(
    ("settings", "name", "arm", "is_unchecked"),
    [
        ({}, "m", "a", True),
        ({"limited": ["m"]}, "m", "a", True),
        ({"limited": ["m", "m_applies"]}, "m", "a", False),
        ({}, "plain", "a", False),
        ({"scorer": "checks"}, "m", "a", False),  # a check that only has such a name
        ({"arms": "abc"}, "m", "a", True),
        ({"arms": "abc"}, "m", "b", False),
        ({"arms": "abc", "has_baseline": False}, "m", "b", True),
    ],
)
def test_a_condition_is_checked_by_a_baseline_or_a_limit(settings, name, arm, is_unchecked):
    found = unchecked_condition(context_of(**settings), name, arm)
    assert found == ("m_applies" if is_unchecked else None)


def at_the_worst(context, name):
    means, turns = session_means(context, name, "a", -1, with_unknown=True)
    return np.flatnonzero((means < 0) & (turns > 0)).tolist()


def test_each_no_of_an_unchecked_condition_counts_at_the_worst():
    assert at_the_worst(context_of(applies=17), "m") == [17, 18, 19]
    assert at_the_worst(context_of(applies=17, limited=["m_applies"]), "m") == []


@pytest.mark.parametrize(
    ("name", "scope"), [("m", "turn"), ("plain", "turn"), ("plain", "session")]
)
def test_an_empty_reply_counts_at_the_worst_whether_or_not_it_was_scored(name, scope):
    chars = np.where(np.isin(np.arange(20), [0, 19]), 0, 40)[:, None]
    context = context_of(applies=17, limited=["m_applies"], chars=chars, scope=scope)
    assert at_the_worst(context, name) == [0, 19]


def test_a_session_is_in_doubt_for_an_empty_reply_at_any_turn():
    chars = np.full((20, 2), 40)
    chars[3, 0] = 0
    run = make_results({"a": level(3, turns=2)}, reply_chars={"a": chars})
    metrics = [run.manifest.metrics[0].model_copy(update={"scope": "session"})]
    run = replace(run, manifest=run.manifest.model_copy(update={"metrics": metrics}))
    context = AnalysisContext(ComparedArms.of(run), Grid(run), ANY_SHARE, None, None, True)

    assert at_the_worst(context, "quality") == [3]


def test_a_completion_that_is_unknown_counts_at_the_worst():
    lost = {"a": ending("server_error", 2)}
    run = make_results({"a": level(3)}, completed={"a": np.ones(20)}, end_reasons=lost)
    context = AnalysisContext(ComparedArms.of(run), Grid(run), ANY_SHARE, None, None, True)

    assert at_the_worst(context, "completion") == [0, 1]


@pytest.mark.parametrize(("arm", "filled"), [("a", (1, 1)), ("b", (1, -2))])
def test_an_unknown_checklist_is_at_its_own_lowest_or_at_the_highest(arm, filled):
    run = with_checklist(True, [-2] + [0] * 19, end_reasons={arm: ending("server_error", 1)})
    paired = pair(Grid(run), "a", "b", "checklist").against_a_gain

    assert (paired.baseline[0], paired.candidate[0]) == filled
