"""People cannot label a checklist, so labels for a rubric's criteria do not vouch for one."""

from dataclasses import replace

import pytest

import harness
from harness.analysis.human_labels import HumanLabels
from harness.core.instrument import CHECKLIST
from tests.analysis.edges import level, report_of, within
from tests.analysis.test_gate_edges import agreement
from tests.support.projects import simple_cases
from tests.support.runs import make_results


@pytest.mark.parametrize(
    ("metrics", "exit_code"), [(["quality"], 0), (["checklist"], 4), (["quality", "checklist"], 4)]
)
def test_min_kappa_is_not_met_for_a_checklist(metrics, exit_code):
    run = make_results({arm: {"checklist": level(1), "quality": level(3)} for arm in "ab"})
    manifest = run.manifest.model_copy(update={"metrics": [CHECKLIST, run.manifest.metrics[1]]})
    run = replace(run, manifest=manifest, cases=run.cases.with_columns(lowest_checklist_score=0.0))

    report = report_of(run, within(0.9, metrics, min_kappa=0.6), human=HumanLabels(agreement(1)))
    assert report.exit_code == exit_code


def test_such_a_gate_is_refused_before_any_call(project, server):
    cases = [case | {"checklist": "Polite?"} for case in simple_cases(2)]
    project.configure(cases, gate={"primary": "checklist", "min_kappa": 0.6})
    with pytest.raises(harness.InputError, match="cannot label a checklist"):
        project.run()
    assert not server.requests
