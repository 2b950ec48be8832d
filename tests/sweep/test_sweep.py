"""Sweeps against the test server."""

import asyncio
import json
import subprocess
import sys

import pytest

import harness
from harness.sweeps.api import dry_sweep
from tests.support.projects import simple_cases
from tests.support.server import digest, failure, is_probe


@pytest.fixture
def sweep(project):
    project.configure(simple_cases(24))

    def of(source=project.path, out="sweep", **options):
        options = {"budgets": "16,24", "depths": "0-3"} | options
        return harness.sweep(source, out and project.folder / out, **options)

    return of


def test_the_staircase_costs_a_fifth_of_its_cells(project, server):
    priced = dry_sweep(project.configure(simple_cases(5001)).path, budgets="1000,2000,5000")

    assert (priced.staircase_turns, priced.turns_apart) == (14_143, 71_966)
    assert (priced.run.cases, priced.run.calls["arm"]) == (5000, 2 * 14_143)
    assert not server.calls()
    assert not (project.folder / "runs").exists()


def test_a_cell_equals_a_separate_run(project, server, sweep):
    server.respond = lambda b: "[END]" if b["model"] == "user" and digest(b) % 4 == 0 else None
    result = sweep()

    assert [cell.top_k for cell in result.cells] == [16, 8, 5, 4, 24, 12, 8, 6]
    assert any(cell.scored_turns < cell.nominal_turns for cell in result.cells)
    for cell in (result.cell(16, 0), result.cell(24, 1), result.cell(16, 2), result.cell(24, 3)):
        alone = project.run(f"{cell.budget}-{cell.depth}", depth=cell.depth, limit=cell.top_k)
        ours, theirs = cell.contrasts[0], alone.contrast("quality")
        assert (ours.delta, ours.ci95, ours.n) == (theirs.delta, theirs.ci95, theirs.n)
        assert cell.scored_turns == round(project.table("scores").height / 2)
        assert cell.tokens_by_role == {
            role: round((used.prompt_tokens + used.completion_tokens) / 2)
            for role, used in alone.tokens.items()
        }


def test_only_the_staircase_is_played_and_only_once(project, server, sweep):
    arms = {name: server.role(f"arm-{name}", revision="1") for name in "ab"}
    roles = {name: server.role(name, revision="1") for name in ("judge", "user")}
    project.configure(arms=arms, **roles)
    result = sweep()
    assert len(server.calls("arm-a")) == result.staircase_turns == 24 + 12 + 8 + 6
    stored = json.loads((project.folder / "sweep" / "sweep.json").read_text())
    assert {"budget", "depth", "top_k"} <= stored["cells"][0].keys()

    server.requests.clear()
    assert sweep() == result
    assert sweep(budgets=[20], depths=[1, 2]).cell(20, 1).top_k == 10
    assert sweep(project.folder / "sweep", None).cells == result.cells
    with pytest.raises(harness.InputError, match="holds 12 cases at depth 1, and these budgets"):
        sweep(budgets=[40], depths=[1])
    with pytest.raises(harness.InputError, match="holds 12 cases at depth 1, and 40 turns buy 20"):
        sweep(project.folder / "sweep", None, budgets=[40], depths=[1])
    project.configure(seed=1)
    with pytest.raises(harness.InputError, match="different seed"):
        sweep()
    assert not server.requests


def test_a_run_that_is_deep_and_wide_enough_needs_no_model(project, server, sweep):
    played = sweep()
    project.run(depth=3)
    server.requests.clear()
    read = sweep(project.out, "read")

    assert not server.requests
    assert [c.separation for c in read.cells] == [c.separation for c in played.cells]
    assert "ran out" in sweep(project.out, None, budgets=[100]).notes[0]
    with pytest.raises(harness.InputError, match="goes to depth 3"):
        sweep(project.out, None, depths="0-4")
    with pytest.raises(harness.InputError, match="is a run, which nothing may be written into"):
        sweep(out=project.out)


def test_an_interrupted_sweep_resumes(project, server, sweep):
    whole = sweep(out="whole")
    server.requests.clear()
    project.configure(token_budget=1500, concurrency=2, fresh=True)
    server.respond = lambda b: asyncio.sleep(0.002)
    with pytest.raises(harness.MeasurementError, match="stopped at"):
        sweep()
    with pytest.raises(harness.InputError, match="different staircase"):
        harness.run(project.path, project.folder / "sweep" / "run", depth=3)
    project.configure(token_budget=None)

    assert [cell.separation for cell in sweep().cells] == [c.separation for c in whole.cells]
    assert len(server.calls("arm-a")) <= whole.staircase_turns + 2


def test_an_outage_gives_no_sweep(server, sweep):
    server.respond = lambda b: None if is_probe(b) or b["model"] != "arm-b" else failure(400)
    with pytest.raises(harness.MeasurementError, match="excluded"):
        sweep()


def test_budgets_in_tokens_buy_fewer_deep_cases_and_pay_for_the_pilot_once(project, server, sweep):
    project.configure(simple_cases(120))
    asked = {"budgets": "3k", "depths": [0, 1], "unit": "tokens"}
    assert dry_sweep(project.path, **asked).turns_apart is None
    result = sweep(**asked)

    # A call is 15 tokens. Turn 0 takes the arm and the judge, and turn 1 the user too.
    assert [(cell.top_k, cell.tokens) for cell in result.cells] == [(100, 3000), (40, 3000)]
    assert len({digest(body) for body in server.calls("arm-a")}) == len(server.calls("arm-a"))
    assert dry_sweep(project.path, project.folder / "sweep", **asked).turns_apart == 180


def test_repeats_are_paid_from_the_budget(project, sweep):
    project.configure(repeats=2)
    cell = sweep(budgets=[16], depths=[1]).cells[0]
    assert (cell.top_k, cell.nominal_turns, cell.scored_turns) == (4, 16, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgets": "1,000"}, "'000' is not a whole number"),
        ({"budgets": "1.000"}, "without separators"),
        ({"budgets": ""}, "1 to 20 budgets"),
        ({"budgets": [-5]}, "above zero"),
        ({"budgets": "10"}, "buys 3 cases at depth 2"),
        ({"depths": "3-1"}, "rising range"),
        ({"metric": "qualty"}, "the metrics are: quality"),
    ],
)
def test_bad_input_is_refused_before_any_call(server, sweep, options, message):
    with pytest.raises(harness.InputError, match=message):
        sweep(**options)
    assert not server.requests


def test_arms_are_checked_before_any_call(project, server, sweep):
    project.write("o.csv", "experiment,control,treatment,online_delta,online_se\ne,a,c,1,0.5\n")
    with pytest.raises(harness.InputError, match="has the arms a, c, but the config has a, b"):
        sweep(online=project.folder / "o.csv")
    project.configure(arms={"a": server.role("arm-a")})
    with pytest.raises(harness.InputError, match="fewer than two arms"):
        sweep()
    assert not server.requests


def test_the_command_prints_the_cells_and_leaves_a_page(project, sweep):
    command = [sys.executable, "-m", "harness", "sweep", project.path, "--budgets", "16, 24"]
    done = subprocess.run([*command, "--depths", "0-1,3"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "24 turns an arm" in done.stdout
    *table, page = done.stdout.strip().splitlines()  # a path is never broken
    assert max(map(len, table)) <= 80 and page.endswith(".html")
    (page,) = (project.folder / "runs").glob("sweep-*/sweep.html")
    assert page.read_text().count('<figure class="chart">') == 4


def test_a_staircase_is_not_taken_for_a_run_of_one_depth(project, sweep):
    (staircase,) = sweep().runs
    report = harness.load_report(staircase)
    project.run(depth=3)

    assert "cases differ in depth" in report.headline
    assert not report.contrasts
    rescored = harness.rescore(staircase, config=project.path, out=project.folder / "again")
    assert rescored.headline == report.headline
    for use in (
        lambda: harness.compare(project.out, staircase),
        lambda: harness.compare(staircase, project.out, common=True),
        lambda: harness.pin(staircase, arm="a"),
    ):
        with pytest.raises(harness.MeasurementError, match="cases differ in depth"):
            use()
