"""Logs of an A/B test, in which the arms had different users."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import harness
from harness.cli.app import app
from harness.stats.unpaired import unpaired_difference
from tests.logs.tracing import assistant, user, write
from tests.support.server import verdict


def chats(arm, rates, per_user=2):
    """For each user, so many conversations, completed as often as the user's rate says."""
    return [
        {
            "id": f"{arm}-{number}-{visit}",
            "user_id": f"{arm}-{number}",
            "arm": arm,
            "completed": visit < rate * per_user,
            "messages": [user("Hi"), assistant(f"By {arm} {number % 2}")],
        }
        for number, rate in enumerate(rates)
        for visit in range(per_user)
    ]


OLD, NEW = chats("old", [0, 0.5] * 10), chats("new", [1, 0.5] * 15)


def imported(folder, records, name="run"):
    return harness.import_logs(write(folder / f"{name}.jsonl", records), folder / name)


def test_the_delta_is_by_user_and_called_unpaired_in_every_medium(tmp_path):
    report = imported(tmp_path, OLD + NEW + chats("old", [0], per_user=50)[2:])
    [found] = report.unpaired_contrasts
    assert (found.delta, found.verdict) == (pytest.approx(0.5), "better")
    assert (found.baseline_users, found.candidate_users, report.contrasts) == (20, 30, [])
    assert report.headline.startswith("Unpaired, by user: new is better than old on completion")
    shown = CliRunner().invoke(app, ["report", str(tmp_path / "run")]).stdout
    for text in (shown, *((tmp_path / "run" / f"report.{s}").read_text() for s in ("md", "html"))):
        assert "new against old, unpaired, by user" in text and "Paired by case" not in text
    assert "Unpaired" in (tmp_path / "run" / "junit.xml").read_text()
    assert json.loads((tmp_path / "run" / "report.json").read_text())["unpaired_contrasts"]


def test_more_conversations_of_the_same_users_do_not_narrow_the_interval(tmp_path):
    few, many = (
        imported(tmp_path, chats("old", [0, 1] * 9, n) + chats("new", [1, 1, 0] * 6, n), f"run{n}")
        for n in (1, 10)
    )
    assert few.unpaired_contrasts[0].ci95 == pytest.approx(many.unpaired_contrasts[0].ci95)
    assert ["--column user_id" in str(each.notes) for each in (few, many)] == [True, False]


def test_two_imports_compare_as_one_import_of_both(tmp_path):
    together = imported(tmp_path, OLD + NEW)
    imported(tmp_path, OLD, "old"), imported(tmp_path, NEW, "new")
    apart = harness.compare(tmp_path / "old", tmp_path / "new", out=tmp_path / "comparison")
    assert apart.unpaired_contrasts == together.unpaired_contrasts


def test_a_stray_shared_id_gives_no_paired_delta(tmp_path):
    report = imported(tmp_path, [*OLD, *NEW, NEW[0] | {"id": OLD[0]["id"]}])
    assert (len(report.unpaired_contrasts), report.contrasts) == (1, [])


def test_a_few_users_give_no_verdict(tmp_path):
    report = imported(tmp_path, chats("old", [0] * 4) + chats("new", [1] * 4))
    assert report.unpaired_contrasts[0].verdict == "cannot_tell"


def test_a_judges_scores_are_compared_and_no_gate_passes_on_them(project, server):
    imported(project.folder, OLD + NEW, "imported")
    server.respond = lambda body: verdict(body, 2 * ("By new" in str(body)) + (" 1" in str(body)))
    scored = harness.rescore(project.folder / "imported", project.path, project.out)
    [quality] = [each for each in scored.unpaired_contrasts if each.metric == "quality"]
    assert (quality.delta, quality.verdict) == (pytest.approx(2, abs=0.1), "better")
    project.configure(gate={"primary": "quality"})
    gated = harness.rescore(project.folder / "imported", project.path, project.folder / "gated")
    assert gated.gate.outcome == "invalid"


@pytest.mark.parametrize("is_rate", [False, True])
@pytest.mark.parametrize(
    ("users", "in_both"), [((10, 10), 0), ((15, 200), 0), ((200, 15), 0), ((100, 100), 30)]
)
@pytest.mark.parametrize("level", [0.5, 0.85])
def test_the_interval_covers_with_repeat_users(users, in_both, level, is_rate):
    """Users differ, and a few of them hold most of the conversations."""
    rng, top = np.random.default_rng(0), 1 if is_rate else 4
    total, trials, covered = sum(users) - in_both, 1000, 0
    for _ in range(trials):
        liking = rng.beta(4 * level, 4 * (1 - level), total)
        arms = np.full((2, total), np.nan)
        for arm, met in enumerate((slice(users[0]), slice(total - users[1], None))):
            visits = np.minimum(rng.zipf(1.8, total), 200)[met]
            arms[arm, met] = rng.binomial(top * visits, liking[met] * (1, 0.9)[arm]) / visits
        low, high = unpaired_difference(*arms, (0, top), is_rate=is_rate).interval()
        covered += low <= -0.1 * level * top <= high
    assert 0.93 <= covered / trials < 0.999
