"""Arms, checks and simulated users as Python objects, and when they count as the same."""

import os
import subprocess
import sys
from functools import partial

import polars as pl
import pytest

import harness

CASES = [{"id": f"c{n}", "opening": f"Case {n}.", "user": {"goal": f"Goal {n}"}} for n in range(4)]
GATE = {"guardrails": [{"metric": "polite", "margin": 0.5}]}


class Model:
    def __init__(self, says="Sorry."):
        self.says, self.calls = says, []

    def reply(self, messages):
        self.calls.append(messages)
        return self.says


def polite(turn):
    return "Sorry" in turn.reply


@pytest.fixture
def config(tmp_path):
    return {"suite": CASES, "depth": 0, "folder": tmp_path, "checks": [polite]}


def mean(report, arm="a"):
    return report.arms[arm].metrics["polite"].mean


def test_without_a_revision_an_arm_is_new_in_every_run(config, tmp_path):
    model = Model()
    loaded = harness.load_config(config | {"arms": {"a": model.reply}})
    first = harness.run(loaded, tmp_path / "runs/first")
    model.says = "No."
    second = harness.run(loaded)
    assert (mean(first), mean(second)) == (1, 0)
    assert first.arms["a"].hash != second.arms["a"].hash
    with pytest.raises(harness.InputError, match=r"arms\.a\.object \(without a `revision`"):
        harness.run(loaded, first.run)


def test_an_object_that_answers_otherwise_under_its_revision_is_not_reused(config):
    model = Model()
    suite = [{"id": f"c{n}", "opening": f"Case {n}."} for n in range(20)]
    config |= {"suite": suite, "arms": {"a": {"agent": model.reply, "revision": "1"}}}
    assert mean(harness.run(config)) == 1
    model.says = "No."
    assert mean(harness.run(config)) == 0


def test_a_revision_allows_reuse_and_a_sealed_out(config):
    models = {"a": Model(), "b": Model("No.")}

    def with_revision(revision):
        arms = {name: {"agent": m.reply, "revision": revision} for name, m in models.items()}
        return config | {"arms": arms}

    # A repeat asks for four first replies, to test the revision, and plays no later turn.
    config |= {"depth": 1, "user": lambda messages: "And?"}
    for revision, calls in [("1", 8), ("1", 12), ("2", 20)]:
        report = harness.run(with_revision(revision))
        assert [len(model.calls) for model in models.values()] == [calls, calls]
        assert (mean(report, "a"), mean(report, "b")) == (1, 0)
    unchecked = with_revision("2") | {"checks": [], "depth": 0, "user": None}
    sealed = harness.run(unchecked)
    assert harness.run(unchecked, sealed.run).runs == sealed.runs


@pytest.mark.parametrize("undeclared", ["arm", "user", "check", None])
def test_a_resume_needs_a_revision_on_every_object(undeclared, config, tmp_path):
    outage = [True]

    def arm(messages):
        if outage:
            raise harness.Unavailable
        return "Sorry."

    def revision(role):
        return {} if role == undeclared else {"revision": "1"}

    config |= {
        "depth": 1,
        "arms": {"a": {"agent": arm, "retries": 0} | revision("arm")},
        "user": {"python": lambda messages: "Why?"} | revision("user"),
        "checks": [{"name": "polite", "python": polite} | revision("check")],
    }
    assert not harness.run(config, tmp_path / "out").valid
    outage.clear()
    if undeclared:
        with pytest.raises(harness.InputError, match="without a `revision`"):
            harness.run(config, tmp_path / "out")
    else:
        assert mean(harness.run(config, tmp_path / "out")) == 1


def test_a_pin_serves_later_steps_and_plays_new_cases_only_with_its_object(config, capsys):
    config |= {"depth": 1, "user": lambda messages: "Why?"}
    old = {"agent": Model().reply, "revision": "1"}
    harness.pin(harness.run(config | {"arms": {"a": old}}).run)
    later = config | {"arms": {"a": Model("No.").reply}, "gate": GATE}
    assert harness.run(later).figures()["a/polite/delta"] == -1

    more = {"suite": [*CASES, {"id": "new", "opening": "New."}]}
    newer = {"agent": Model("No.").reply, "revision": "2"}
    assert harness.run(later | more | {"arms": {"b": newer}}).played_again is None
    assert "<reply in arms.a> was a Python object" in capsys.readouterr().err
    assert harness.run(later | more | {"arms": {"a": old}}).played_again.added == ["new"]


def hash_of(check, **settings):
    config = harness.load_config({"checks": [{"name": "c", "python": check, **settings}]})
    return config.objects[0].hash


def in_a_cell(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names["check"]


CELL = """
import re
WORDS, PATTERN = {"sorry", "please", "thanks"}, re.compile("a+")
def count(text, depth=1):
    return count(text, depth - 1) if depth else sum(w in WORDS for w in text.split())
def make(least):
    return lambda turn: count(turn.reply) >= least and not PATTERN.match(re.escape(turn.reply))
check = make(2)
"""


@pytest.mark.parametrize(
    "edit",
    [("thanks", "ta"), ("a+", "b+"), ("depth=1", "depth=2"), (">=", ">"), ("(2)", "(3)")],
    ids=str,
)
def test_a_check_changes_with_all_that_it_uses(edit):
    assert hash_of(in_a_cell(CELL)) == hash_of(in_a_cell(f"# A comment.\n\n{CELL}"))
    assert hash_of(in_a_cell(CELL)) != hash_of(in_a_cell(CELL.replace(*edit)))


def test_a_check_is_the_same_in_another_process():
    config = "harness.load_config({'checks': [{'name': 'c', 'python': check}]})"
    script = f"{CELL}\nimport harness\nprint({config}.objects[0].hash)"
    other = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, env=other)
    assert printed.strip() == hash_of(in_a_cell(CELL))


@pytest.mark.parametrize(
    "check",
    [
        Model().reply,
        partial(Model.reply, Model()),
        in_a_cell("class M: pass\nmodel = M()\ncheck = lambda turn: model.score"),
        in_a_cell("import os\ncheck = lambda turn: os.getenv('LIMIT')"),
        in_a_cell("from os import getenv\ncheck = lambda turn: getenv('LIMIT')"),
        in_a_cell("check = lambda turn: [open(name) for name in 'ab']"),
        in_a_cell("def check(turn):\n    import urllib.request"),
    ],
    ids=range(7),
)
def test_a_check_that_reaches_further_needs_a_revision(check, capsys):
    assert hash_of(check) != hash_of(check)
    assert "give it a `revision`" in capsys.readouterr().err
    assert hash_of(check, revision="1") == hash_of(check, revision="1")


def test_runs_do_not_compare_once_a_value_behind_the_user_has_changed(config):
    lines = ["Why?"]
    config |= {"depth": 1, "arms": {"a": Model().reply}, "user": lambda messages: lines[0]}
    loaded = harness.load_config(config)
    first = harness.run(loaded).run
    lines[0] = "How?"
    with pytest.raises(harness.HarnessError, match="user"):
        harness.compare(first, harness.run(loaded).run)


def test_a_function_plays_the_user(config):
    async def user(messages, brief):
        if len(messages) == 1:
            return "I need help."
        if brief.goal == "Goal 3":
            raise ValueError("no line")
        lines = {"Goal 0": "[END]", "Goal 1": "Useless. [GIVE UP]"}
        return lines.get(brief.goal, "[CORRECTION] Not that.")

    suite = [*CASES[:2], {"id": "c2", "user": {"goal": "Goal 2"}}, CASES[3]]
    report = harness.run(
        config | {"suite": suite, "depth": 1, "user": user, "arms": {"a": Model().reply}}
    )
    sessions = pl.read_parquet(report.run / "sessions.parquet")
    assert sessions["end_reason"].to_list()[:2] == ["user_ended", "user_gave_up"]
    assert [each["content"] for each in sessions["messages"][2]][::2] == [
        "I need help.",
        "Not that.",
    ]
    [lost] = report.arms["a"].accounting.exclusions
    assert "<user in user> raised ValueError: no line" in lost.error
    assert sessions["end_reason"][3] == "user_error"


def test_an_outage_behind_the_users_function_is_a_server_error(config):
    def user(messages):
        raise harness.Unavailable

    arms = {"a": Model().reply}
    report = harness.run(config | {"suite": CASES[:1], "depth": 1, "user": user, "arms": arms})
    assert report.arms["a"].session_end_reason == {"server_error": 1}


def test_a_user_in_a_module_changes_with_its_data(project):
    project.write(
        "own_user.py",
        """
        from pathlib import Path

        def speak(messages):
            return (Path(__file__).parent / "line.txt").read_text()
        """,
    )
    project.configure(user={"python": "own_user:speak"}, judge=None, depth=1)
    runs = []
    for line in ("Why?", "How?"):
        project.write("line.txt", line)
        runs.append(project.run(line[:3]).run)
    with pytest.raises(harness.HarnessError, match=r"line\.txt changed"):
        harness.compare(*runs)


def test_a_run_is_whole_without_its_objects(config, project):
    config |= {"depth": 1, "user": lambda messages: "Why?"}
    run = harness.run(config | {"arms": {"a": Model().reply, "b": Model("No.").reply}}).run
    assert harness.load_report(run).arms["a"].agent == "<reply in arms.a>"
    judged = harness.rescore(run, {"judge": project.server.role("judge")}, run.with_name("judged"))
    assert judged.contrast("polite").delta == -1 and judged.contrast("quality")

    short = {"name": "short", "python": lambda turn: len(turn.reply) < 4}
    with pytest.raises(harness.InputError, match=r"'polite'.* was a Python object.* Give a check"):
        harness.rescore(run, {"checks": [short]}, run.with_name("checked"))
    checked = harness.rescore(run, {"checks": [polite, short]}, run.with_name("checked"))
    assert checked.contrast("short").delta == 1


@pytest.mark.parametrize(
    ("settings", "options", "problem"),
    [
        ({}, {"ray": "local"}, "<reply in arms.a> is a Python object, which Ray's workers"),
        ({"checks": [lambda turn: True]}, {}, "checks.0: it has no name"),
        ({"arms": {"a": Model()}}, {}, "<Model in arms.a> is not a function"),
        ({"user": Model()}, {}, "<Model in user> is not a function"),
    ],
)
def test_what_cannot_be_run_is_refused_before_any_work(
    settings, options, problem, config, tmp_path
):
    with pytest.raises(harness.InputError, match=problem):
        harness.run(config | {"arms": {"a": Model().reply}} | settings, **options)
    assert not (tmp_path / "runs").exists()
