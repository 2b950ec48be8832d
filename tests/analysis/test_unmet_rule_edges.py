"""Which names that a rule missed make a run invalid."""

from dataclasses import replace

import polars as pl
import pytest

from harness.analysis.unmet_rules import unmet_rules
from harness.core.rule_targets import TOOL_USES_READ, Missed, RuleTargets, Target
from tests.analysis.edges import level
from tests.support.runs import make_results

TOOL, CALL = Target("tool", "refund"), Target("call", "refund", "an arm's hash")
ANY_CALL = Missed(Target("any call", "", "an arm's hash"), "function", "a")


def run_with(missed, found=(), read=False, **manifest):
    """The first case's session missed these names, and the second's found those."""
    run = make_results({"a": level(2, 2)}, **manifest)
    targets = [RuleTargets([], list(missed)).to_json(), RuleTargets(list(found), []).to_json()]
    return replace(
        run,
        sessions=run.sessions.with_columns(rule_targets=pl.Series(targets)),
        scores=run.scores.with_columns(read_tool_uses=pl.Series([read, False])),
    )


def count(*runs):
    return len(list(unmet_rules(runs)))


def test_any_session_shows_a_name_to_be_right():
    missed = [Missed(TOOL, "goal")]
    assert count(run_with(missed)) == 1
    assert count(run_with(missed, [TOOL]).only_cases(["c0"])) == 0
    assert count(run_with(missed), run_with([], [TOOL])) == 0


@pytest.mark.parametrize("part", [{"kind": "noise"}, {"kind": "partial"}, {"sample": 2}])
def test_a_part_of_a_run_may_lack_a_name(part):
    assert count(run_with([Missed(TOOL, "goal")], **part)) == 0


def test_hidden_calls_matter_to_a_function_only_once_one_has_read_them():
    assert count(run_with([ANY_CALL])) == 0
    assert count(run_with([ANY_CALL], [TOOL_USES_READ])) == 1
    assert count(run_with([ANY_CALL], read=True)) == 1
    assert count(run_with([ANY_CALL]), run_with([], read=True)) == 1


def test_a_mistyped_tool_is_not_also_reported_as_hidden():
    hidden = Missed(CALL, "constraint", "a")
    [alone] = unmet_rules([run_with([hidden])])
    [both] = unmet_rules([run_with([hidden, Missed(TOOL, "constraint")])])
    assert "may be hidden" in alone and "which no call in any session had" in both


@pytest.mark.parametrize(("names", "sentences"), [(5, 5), (6, 6), (9, 6)])
def test_five_names_are_listed_and_the_rest_counted(names, sentences):
    missed = [Missed(Target("tool", f"tool_{n}"), "goal") for n in range(names)]
    assert count(run_with(missed)) == sentences
