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


def crowd(arm, name, count, completed):
    return [each | {"user_id": name} for each in chats(f"{arm}-crowd", [completed], count)]


def with_a_crowd(name):
    """Twelve known users favour `new`, and all the others, who share one id, favour `old`."""
    records = chats("old", [0] * 6, 1) + chats("new", [1] * 6, 1)
    for arm, completed in {"old": 1, "new": 0}.items():
        records += [each | {"arm": arm} for each in crowd(arm, name, 94, completed)]
    return records


@pytest.mark.parametrize("name", ["anonymous", "NULL", "Guest", -1])
def test_a_word_for_no_user_is_not_one_user(tmp_path, name):
    [found] = imported(tmp_path, with_a_crowd(name)).unpaired_contrasts
    assert (found.delta, found.verdict) == (pytest.approx(-0.88), "worse")


def test_an_id_that_holds_most_conversations_is_not_outweighed(tmp_path, capsys):
    records = with_a_crowd("kiosk") + chats("x", [0] * 9, 1) + chats("y", [1] * 9, 1)
    records = [r | {"arm": {"x": "old", "y": "new"}.get(r["arm"], r["arm"])} for r in records]
    report = imported(tmp_path, records)
    [found] = report.unpaired_contrasts
    assert found.ci95[0] > 0 and found.ci95[1] <= 1 and found.verdict == "cannot_tell"
    assert "94 of 109 in old" in str(report.notes)
    assert "have one user's id" in capsys.readouterr().err


def test_a_visitor_is_a_user_and_without_one_the_report_says_by_conversation(tmp_path):
    def renamed(name):
        return [{name if k == "user_id" else k: v for k, v in r.items()} for r in OLD + NEW]

    assert "by user" in imported(tmp_path, renamed("visitorId"), "known").headline
    assert "by conversation" in imported(tmp_path, renamed("who"), "unknown").headline


def test_the_baseline_is_chosen_by_its_name_and_said(tmp_path, capsys):
    report = imported(tmp_path, chats("treatment", [1] * 6) + chats("Control", [0] * 6))
    assert (report.baseline, report.unpaired_contrasts[0].delta) == ("Control", 1)
    assert imported(tmp_path, chats("y", [1]) + chats("x", [0]), "other").baseline == "y"
    assert "The baseline is 'y', as the first in the log" in capsys.readouterr().err


@pytest.mark.parametrize(
    "names",
    [
        ("prod", "prod-candidate"),
        ("gpt-4o", "treatment"),
        ("test-control", "test-short"),
        ("variant_a", "variant_b"),
        ("prompt-v9", "prompt-v10"),
        ("0", "1"),
        ("off", "on"),
    ],
)
def test_the_names_decide_the_baseline_whichever_comes_first(tmp_path, names):
    assert imported(tmp_path, chats(names[1], [1]) + chats(names[0], [0])).baseline == names[0]


def test_the_baseline_may_be_named(tmp_path):
    logs, out = write(tmp_path / "log.jsonl", OLD + NEW), tmp_path / "run"
    with pytest.raises(harness.InputError, match="no arm 'newer', only old and new"):
        harness.import_logs(logs, out, baseline="newer")
    command = ["import", str(logs), "--out", str(out), "--baseline", "new"]
    assert CliRunner().invoke(app, command).exit_code == 0
    report = harness.import_logs(logs, out, baseline="new")
    assert (report.baseline, report.unpaired_contrasts[0].delta) == ("new", -0.5)
    with pytest.raises(harness.InputError, match="sealed with the baseline 'new'"):
        harness.import_logs(logs, out, baseline="old")


@pytest.mark.parametrize("differs", ["opening", "user", None])
def test_ids_that_start_again_in_each_arm_are_not_paired(tmp_path, differs):
    records = [
        {
            "id": number,
            "arm": arm,
            "user_id": f"{arm * (differs == 'user')}{number}",
            "completed": number % 2 == 0,
            "messages": [user(f"{arm * (differs == 'opening')} {number}"), assistant("Yes.")],
        }
        for arm in ("old", "new")
        for number in range(8)
    ]
    report = imported(tmp_path, records)
    assert (bool(report.contrasts), bool(report.unpaired_contrasts)) == (not differs, bool(differs))
    columns = {"id": "id", "task": "id"}
    assert harness.import_logs(tmp_path / "run.jsonl", tmp_path / "t", columns=columns).contrasts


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
