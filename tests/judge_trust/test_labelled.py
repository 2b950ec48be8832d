import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import harness
from harness.agreement.measure import change_in_agreement
from harness.cli.app import app
from harness.core.instrument import Metric
from harness.store.sealed import sealed_runs
from tests.judge_trust.rated import RUBRIC, label, use_rubric
from tests.support.projects import simple_cases
from tests.support.server import failure


def test_a_try_costs_a_call_a_label_and_cannot_flatter_the_kappa(project, server):
    use_rubric(project)
    project.configure(cases=simple_cases(80), depth=1).run()
    run = project.out
    few = harness.judge_agreement(run, label(run, project.folder / "few.csv", cases=30))
    sheet = label(run, project.folder / "ana.csv", cases=80)
    first = harness.judge_agreement(run, sheet).criteria[0]
    assert (first.n, first.kappa, first.left_out) == (160, 0, [])
    with pytest.raises(harness.InputError, match="save the data frame"):
        harness.judge_agreement(run, pl.read_csv(sheet))
    sheet.unlink()  # the store has what it said

    use_rubric(project, "Is it strictly good?")
    assert harness.dry_rescore_labelled(run, project.path).new == {"judge": 160}
    tried = harness.rescore_labelled(run, project.path)
    assert len(server.calls()) == tried.calls == 160 and len(server.requests) <= 180
    assert "160 calls of the judge" in str(tried) and "kappa" in str(few).lower()
    assert list(sealed_runs(project.folder)) == [run]
    assert not list(project.folder.rglob("unfinished.json"))

    (found,) = tried.criteria
    held_out, kept = found.held_out, found.kept
    assert held_out.n + found.tuning.n == 160 and 50 < held_out.n < 110
    assert held_out.kappa.before == 0 < 0.5 < held_out.kappa.ci95[0] < held_out.kappa.delta
    assert held_out.rank_correlation.delta == pytest.approx(0, abs=0.01)
    assert (kept.kappa, kept.n) == (held_out.kappa.after, held_out.n)
    quoted = [*few.criteria[0].worst, *first.worst, *kept.worst]
    assert kept.worst and {each.case_id for each in quoted} <= set(kept.left_out)
    assert all(each.comments == {"ana": f"About {each.reply}"} for each in kept.worst)

    # A whole rescore has the try's replies and its kappa, which measuring again does not raise.
    server.requests.clear()
    whole = harness.rescore(run, project.path, run.with_name("whole"))
    assert len(server.calls()) == 320 - 160
    assert whole.instrument.human_calibration_kappa == kept.kappa
    again = harness.judge_agreement(whole.run).criteria[0]
    assert (again.kappa, again.n, again.ci95) == (kept.kappa, kept.n, kept.ci95)
    assert harness.judge_agreement(run).criteria[0] == first

    use_rubric(project, "Is it strictly speaking good?")
    second = harness.rescore_labelled(run, project.path).criteria[0].kept
    assert (second.kappa, second.tries) == (kept.kappa, 2) and second.ci95[0] < kept.ci95[0]


def test_the_command_tries_a_first_judge_on_imported_ratings(project, server):
    chats = [
        {"id": n, "messages": [{"role": "user", "content": "Hello"}, reply]}
        for n in range(12)
        for reply in [{"role": "assistant", "content": f"Reply 0 of a to {n}", "stars": n % 3}]
    ]
    project.write("chats.jsonl", "\n".join(map(json.dumps, chats)))
    harness.import_logs(project.folder / "chats.jsonl", project.out)
    use_rubric(project)

    def rescore(*options):
        command = ["rescore", project.out, "--config", project.path, "--labelled", *options]
        return CliRunner().invoke(app, list(map(str, command)))

    assert "takes no --out" in str(rescore("--out", "new").exception)
    options = "--field", "stars", "--metric", "quality"
    respond, server.respond = server.respond, lambda b: failure(500) if "of a" in str(b) else None
    project.configure(judge=project.settings["judge"] | {"retries": 0})
    assert isinstance(rescore(*options).exception, harness.MeasurementError)
    assert not (project.out.parent / "agreements").exists()

    server.respond = respond
    (found,) = json.loads(rescore(*options, "--json").stdout)["criteria"]
    assert found["held_out"]["kappa"]["before"] is None and found["kept"]["n"] == 12
    assert "12 calls of the judge, 12 of them reused" in rescore(*options).stdout


def test_a_nightly_s_labels_include_those_of_its_pin(project, server):
    use_rubric(project)
    project.configure(depth=0, arms={"bot": server.role("arm-a")})
    harness.pin(pinned := project.run("pinned").run)
    project.configure(arms={"bot": server.role("arm-b")}).run("nightly")
    sheet = label(project.out, project.folder / "sheet.csv", baseline=pinned)
    harness.judge_agreement(project.out, sheet, baseline=pinned)
    use_rubric(project, "Is it strictly good?")
    harness.rescore_labelled(project.out, project.path)
    assert sorted("of a to" in str(body) for body in server.calls()) == [False] * 3 + [True] * 3

    project.write("rubric.yaml", RUBRIC.replace("2: Good", "4: Good"))
    with pytest.raises(harness.InputError, match="quality has another scale"):
        harness.rescore_labelled(project.out, project.path)


def changes_between_equal_judges(worlds, cases=12, turns=8):
    """Each judge's errors are alike within a case."""
    rng = np.random.default_rng(0)
    metric = Metric(name="quality", kind="graded", low=0, high=2, scorer="judge")
    ids = np.repeat(np.arange(cases).astype(str), turns)
    keys = pl.DataFrame({"arm": "a", "case_id": ids, "repeat": 0, "turn": range(len(ids))})
    for _ in range(worlds):
        truth = rng.integers(3, size=(cases, turns))
        errors = rng.normal(0, 0.5, (2, cases, 1)) + rng.normal(0, 0.3, (2, cases, turns))
        before, after = (keys.with_columns(score=s.ravel()) for s in (truth + errors).clip(0, 2))
        yield change_in_agreement(keys.with_columns(label=truth.ravel()), before, after, metric)


def test_the_paired_interval_covers_no_change():
    found = list(changes_between_equal_judges(30))
    for name in ("kappa", "weighted_kappa", "rank_correlation"):
        low, high = np.transpose([getattr(each, name).ci95 for each in found])
        assert np.mean((low <= 0) & (high >= 0)) >= 0.9
        spread = np.std([getattr(each, name).delta for each in found])
        assert np.mean(high - low) < 6 * spread
