"""From a failed gate to one case, and back to a suite."""

import json
import shlex
from xml.etree import ElementTree

import pytest

import harness
from tests.support.browser import open_page
from tests.support.viewer import get


def exported(run, kind, **options):
    done = harness.export(run, kind, run.parent.parent / f"{kind}.jsonl", **options)
    rows = [json.loads(line) for line in done.out.read_text().splitlines()]
    assert done.rows == len(rows)
    return rows


def test_a_failed_gate_names_cases_errors_and_commands_that_run(shop, cli):
    code, terminal, _ = cli("run", "--out", "runs/run")
    markdown = (shop.out / "report.md").read_text()
    junit = ElementTree.parse(shop.out / "junit.xml").find(".//failure").text

    assert code == 1
    for text in (terminal, markdown, junit):
        assert "Cases that regressed most" in text and "\x1b" not in text
        assert "KeyError" in text and 'called: "refund"' in text
        commands = [line.strip() for line in text.splitlines() if line.strip()[:8] == "harness "]
        assert commands == ["harness explain runs/run", "harness show runs/run c0"]
    assert [cli(*each.split()[1:])[0] for each in commands] == [0, 0]
    errors = harness.load_report(shop.out).arms["new"].errors
    assert [(each.cause, each.sessions) for each in errors] == [
        ("arm_error", 3),
        ("missed_goal", 3),
    ]


@pytest.mark.parametrize("name", ["$(echo hi) `x` 'a b' " + "long" * 30, "--json"])
def test_a_suggested_command_holds_any_id_as_one_word(shop, cli, name):
    cases = [json.loads(line) for line in (shop.folder / "suite.jsonl").read_text().splitlines()]
    cases[0]["id"], cases[1]["id"] = "two\nlines", name
    shop.configure(cases)

    command = cli("run", "--out", "runs/run")[1].splitlines()[-1]

    assert shlex.split(command)[-1] == name
    assert "Refund order 1\n" in cli(*shlex.split(command)[1:])[1]


def test_the_viewer_opens_on_the_metric_that_failed_the_gate(shop):
    report = shop.run()
    assert report.contrast("adherence").delta < report.contrast("completion").delta
    with harness.view(report.run) as viewer:
        assert '"completion" selected' in get(viewer, "cases", run=report.run.name).html


def test_explain_starts_with_the_metric_that_failed_the_gate(shop):
    case = json.loads((shop.folder / "suite.jsonl").read_text().splitlines()[0])
    shop.configure([case | {"id": f"c{n}", "opening": f"Refund order {n}"} for n in range(60)])

    explanation = harness.explain(shop.run().run)

    assert (explanation.findings[0].metric, explanation.unexplained) == ("completion", [])


ONE_ARM = {"new": {"agent": "shop:reply", "params": {"broken": 1}}}


@pytest.mark.parametrize(
    ("limit", "after_the_crashes"),
    [
        ({"metric": "completion", "at_least": 0.9}, "c1 c5 c9"),
        ({"metric": "completion", "at_most": 0.1}, "c2 c3 c6 c7 c10 c11"),
        ({"metric": "reply_chars", "at_most": 1}, "c2 c3 c6 c7 c10 c11 c1 c5 c9"),
    ],
)
def test_explain_lists_the_cases_in_which_one_arm_broke_a_limit(shop, limit, after_the_crashes):
    explanation = harness.explain(shop.configure(arms=ONE_ARM, gate={"guardrails": limit}).run())

    [unmet] = explanation.limits
    assert unmet.cases == ["c0", "c4", "c8", *after_the_crashes.split()]
    assert str(explanation).startswith(f"{limit['metric']} of new is ")
    assert str(explanation).endswith(" c0")


def test_a_limit_on_a_slice_lists_only_the_cases_of_that_slice(shop):
    case = json.loads((shop.folder / "suite.jsonl").read_text().splitlines()[0])
    cases = [
        case | {"id": f"c{n}", "opening": f"Refund order {n}", "tags": {"rest": str(n % 4)}}
        for n in range(40)
    ]
    gate = {"guardrails": {"metric": "completion", "at_least": 0.5}, "slices": "rest=1"}

    [unmet] = harness.explain(shop.configure(cases, arms=ONE_ARM, gate=gate).run()).limits

    assert unmet.cases == [f"c{n}" for n in range(1, 40, 4)]


def test_explain_says_when_no_finding_is_about_what_failed_the_gate(shop):
    explanation = harness.explain(shop.run())

    [unexplained] = explanation.unexplained
    worst = unexplained.worst_cases[0]
    assert (unexplained.metric, int(worst[1:]) % 4 < 2) == ("completion", True)
    assert str(explanation).startswith("new did not pass the gate on completion")
    assert str(explanation).partition("Next\n")[2].splitlines()[0].endswith(worst)


def test_explain_traces_a_rise_in_an_expense_that_failed_the_gate(tmp_path):
    def wordy(messages):
        is_odd = int(messages[0]["content"]) % 2
        return "Yes." + " As a language model, I must add this." * is_odd

    report = harness.run(
        {
            "suite": [{"id": n, "opening": str(n)} for n in range(80)],
            "depth": 0,
            "folder": tmp_path,
            "arms": {"old": lambda messages: "Yes.", "new": wordy},
            "gate": {"guardrails": [{"metric": "reply_chars", "margin": 5}]},
        }
    )

    explanation = harness.explain(report)

    [finding] = explanation.findings
    example = finding.examples[0]
    assert (finding.metric, finding.candidate_rate.count) == ("reply_chars", 40)
    assert (example.baseline_score, example.candidate_score) == (4, 42)
    assert "100% of the rise in reply_chars" in str(explanation)


def test_show_marks_the_turn_that_crashed_and_keeps_the_lines_of_its_traceback(shop):
    lines = str(harness.show(shop.run(), "c0", arms=["new"])).splitlines()

    assert "  turn 0: failed, with no reply" in lines
    assert 13 * " " + "Traceback (most recent call last):" in lines


def test_paths_are_printed_whole_and_direct(shop, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    shop.configure(store=f"../{shop.folder.name}/runs")

    printed = cli("run", shop.path)[1]

    [page] = (shop.folder / "runs").glob("*/report.html")
    assert str(page) in printed


def test_the_page_shows_a_crash_in_the_row_of_its_turn(shop):
    with (
        harness.view(shop.run().run, case="c0") as viewer,
        open_page(viewer.url) as page,
    ):
        first, second = (page.locator(".columns").nth(row).locator(".cell").last for row in (0, 1))
        assert "arm_error" in first.inner_text() and "KeyError" in first.inner_text()
        assert "ended before this turn" in second.inner_text()
        assert page.inner_text(".case").count("KeyError") == 1


def test_a_passing_gate_suggests_nothing(shop, cli):
    arms = dict.fromkeys(("old", "new"), shop.settings["arms"]["old"])
    shop.configure(arms=arms, gate={"guardrails": [{"metric": "completion", "margin": 0.9}]})
    code, terminal, _ = cli("run")
    assert code == 0 and "The gate passes" in terminal and "Next" not in terminal


def test_show_prints_calls_scores_and_the_missed_goal_as_text(shop, cli):
    shop.run()
    code, printed, _ = cli("show", shop.out, "c1")

    old, new = printed.split("\nnew\n")
    assert code == 0 and 'refund({"order": 1})' in old and "Missed" not in old
    assert 'Missed the goal called: "refund"' in new and "adherence fail (broke: polite)" in new
    assert "\x1b" not in printed and r"\x1b[2J" in new and "\nuser " not in new
    assert [each["arm"] for each in harness.show(shop.out, "c1", arms=["new"]).sessions] == ["new"]
    assert cli("show", shop.out, "C1")[::2] == (
        2,
        f"error: {shop.out} has no case 'C1'; it has, for example, 'c1'\n",
    )


def test_picked_cases_are_shown_as_they_go_and_decide_nothing(shop, cli):
    whole = shop.run("whole").run
    picked = ["--case", "c2", "--case", "c3", "--arm", "new", "--out", "runs/part"]
    code, printed, said = cli("run", *picked)
    part = whole.with_name("part")

    assert code == 0 and "Case c2" in printed and "decides no gate" in printed
    assert "new on c3, turn 1" in said and r"Go away.\x1b[2J" in said and "old on" not in said
    report = harness.load_report(part)
    assert (list(report.arms), report.suite.cases, report.gate) == (["new"], 2, None)
    with pytest.raises(harness.InputError, match="--case or --arm"):
        harness.pin(part)
    assert "picked by hand" in harness.trend(part.parent).left_out[str(part)]
    assert harness.compare(whole, part, common=True, config=shop.path).gate.outcome == "invalid"
    assert cli("run", "--out", "runs/part")[0] == 2
    assert "has no case 'c99'" in cli("run", "--case", "c99")[2]
    assert "has no arm 'neu'" in cli("run", "--arm", "neu")[2]


def test_a_nightly_is_read_beside_the_pin_of_its_night(shop):
    arms = shop.settings["arms"]
    cases = [
        {"id": f"c{n}", "opening": f"Refund order {n}", "goal": {"called": "refund"}}
        for n in range(120)
    ]
    shop.configure(cases[:100], arms={"bot": arms["old"] | {"revision": "1"}}, depth=0)
    first = shop.run("first").run
    harness.pin(first)
    shop.configure(cases, arms={"bot": arms["new"] | {"revision": "1"}})
    night = shop.run("night").run
    harness.pin(night)

    findings = harness.explain(night).findings
    assert (findings[0].baseline, findings[0].candidate) == ("pinned/bot", "bot")
    crashes, skips = sorted(findings, key=lambda each: each.kind)
    assert crashes.description.startswith("Fails with arm_error: KeyError: 'order #")
    assert (skips.description, crashes.share_of_loss, skips.share_of_loss) == (
        "Less often calls refund",
        0.5,
        0.5,
    )
    assert (skips.baseline_rate.count, skips.candidate_rate.count) == (90, 60)
    assert [each["arm"] for each in harness.show(night, "c110").sessions] == ["pinned/bot", "bot"]
    assert harness.explain(night, baseline=first).findings == harness.explain(night).findings

    first.rename(first.with_name("moved"))
    assert "--baseline" in harness.show(night, "c1").notes[0]
    with pytest.raises(harness.InputError, match="--baseline names where it is now"):
        harness.explain(night)


def test_turns_and_pairs_hold_the_context_that_was_answered(shop):
    arms = shop.settings["arms"]
    shop.configure(arms={name: arm | {"system_prompt": f"{name} 0"} for name, arm in arms.items()})
    shop.write("shop.py", (shop.folder / "shop.py").read_text().replace("[0]", "[1]"))
    run = shop.run().run

    turns = exported(run, "turns")
    last = turns[-1]
    assert len(turns) == shop.table("turns").height
    assert (last["arm"], last["turn"], last["scores"]) == ("new", 1, {"adherence": 0})
    assert [each["content"] for each in last["context"]][::5] == ["new 0", "Thanks."]

    # In the other cases the first replies differ, so that the second answer different contexts.
    pairs = exported(run, "pairs")
    assert [each["case_id"] for each in pairs] == ["c2", "c3", "c6", "c7", "c10", "c11"]
    assert pairs[0]["chosen"] == [{"role": "assistant", "content": "Gladly."}]
    assert pairs[0]["rejected"][0]["content"].startswith("Go away.")
    assert pairs[0]["prompt"][1]["tool_calls"][0]["function"]["arguments"] == {"order": 2}


def test_cut_cases_run_under_the_same_config_and_fail_again(shop):
    cases = {each["id"]: each for each in exported(shop.run().run, "cases")}

    assert cases["c0"]["messages"] == [{"role": "user", "content": "Refund order 0"}]
    assert cases["c1/new/0/1"]["goal"] == [{"called": "refund"}]
    met = cases["c2/new/0/1"]
    assert (met["state"], met["group"], met.get("goal")) == ({"refunded": 2}, "c2", None)

    report = shop.configure(suite="cases.jsonl").run("again")
    assert report.valid and report.suite.cases == 12
    assert [report.arms[arm].metrics["adherence"].mean for arm in ("old", "new")] == [1, 0]
    assert shop.table("turns", case_id="c2/new/0/1", arm="new").height == 1


def test_an_export_holds_no_secret_and_stays_out_of_the_run(shop, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c")
    case = {"id": "c", "opening": f"Refund {key} 1", "goal": {"called": "refund"}}
    run = shop.configure([case], depth=0).run().run

    for kind in ("turns", "pairs", "cases"):
        text = str(exported(run, kind))
        assert key not in text and "redacted" in text
    with pytest.raises(harness.InputError, match="is a run"):
        harness.export(run, "turns", run / "turns.jsonl")
    suite = shop.folder / "suite.jsonl"
    before = suite.read_text()
    with pytest.raises(harness.InputError, match="exists"):
        harness.export(run, "cases", suite)
    assert suite.read_text() == before
    with pytest.raises(harness.InputError, match="JSON Lines"):
        harness.export(run, "turns", shop.folder / "turns.csv")
