"""Every way to read a nightly has the baseline that its gate had, also after a suite is edited."""

import shutil

import pytest

import harness
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.human_labels import find_labels
from harness.report.next_steps import commands
from harness.store.results import read_run
from tests.support.server import verdict
from tests.support.viewer import Answer, get

BOT = """
def reply(messages, params):
    return f"{params['says']} {messages[0]['content']}"
"""


def cases(count, edited=""):
    return [{"id": f"c{n}", "opening": f"Case {n}{'' if n else edited}"} for n in range(count)]


def arm(module, says, **more):
    return {"agent": f"{module}:reply", "params": {"says": says}, **more}


@pytest.fixture
def nights(project, server):
    """The second arm of `release` is pinned. Then c0 is changed, and c10 and c11 are added.

    On the first night the pinned arm cannot be played on those, and on the second it is.
    """
    server.respond = lambda body: verdict(body, 0 if "Go away" in str(body["messages"]) else 3)
    project.write("old.py", BOT)
    project.write("new.py", BOT)
    arms = {"other": arm("old", "Unpinned."), "bot": arm("old", "Gladly.", revision="1")}
    gate = {"guardrails": [{"metric": "quality", "margin": 0.5}]}
    project.configure(cases(10), arms=arms, depth=0, user=None, gate=gate)
    harness.pin(project.run("release").run, arm="bot")
    return [
        project.configure(cases(12, ", edited"), arms={"bot": arm(name, "Go away.")}).run(name)
        for name in ("old", "new")
    ]


def replies(shown):
    return [each["messages"][-1]["content"] for each in shown.sessions]


def test_new_cases_have_the_baseline_of_that_night_or_none(nights, tmp_path):
    without, played = (each.run for each in nights)
    release = played.with_name("release")
    both = ["Gladly. Case 0, edited", "Go away. Case 0, edited"]

    with harness.view(played) as viewer:
        assert len(get(viewer, "cases", run="new", change="fell").listed) == 12
        case = get(viewer, "cases", run="new", case="c0").data["case"]
        assert [each["turns"][0]["messages"][-1]["text"] for each in case["arms"]] == both
        assert case["moves"] == [["quality -3.00", "bad"]]
        assert len(get(viewer, "cases", run="old", change="fell").listed) == 9
        moves = get(viewer, "cases", run="old", case="c0").data["case"]["moves"]
        assert moves == [["release has another version of this case", "unsure"]]
    assert replies(harness.show(played, "c0")) == both
    assert replies(harness.show(played, "c0", baseline=release)) == both
    assert replies(harness.show(without, "c0")) == both[1:]
    assert harness.export(played, "pairs", tmp_path / "played.jsonl").rows == 12
    assert harness.export(without, "pairs", tmp_path / "without.jsonl").rows == 9

    shutil.rmtree(nights[1].played_again.run)
    assert "is lost" in harness.show(played, "c0").notes[0]


def test_a_comparison_suggests_commands_for_its_own_baseline_arm(nights):
    night = nights[1].run
    release = night.with_name("release")

    suggested = commands(harness.compare(release, night, common=True))
    assert len(suggested) == 2 and all("--baseline-arm other" in each for each in suggested)
    shown = harness.show(night, "c1", baseline=release, baseline_arm="other")
    assert replies(shown) == ["Unpinned. Case 1", "Go away. Case 1"]


def test_labels_are_of_the_pinned_arm_and_of_the_version_that_was_rated(nights):
    night, rated = nights[1].run, set()
    with harness.view(night) as viewer:
        answer = get(viewer, "label", run="new")
        while choices := answer.all(r'data-post="(label[^"]*)"'):
            reply = answer.data["toRate"][1][0]["text"]
            rated.add(reply)
            chosen = choices[4 if "Gladly" in reply else 2]
            answer = Answer(f"{viewer.url.rpartition('/')[0]}/{chosen}", "POST")
    openings = [each["opening"] for each in cases(12, ", edited")]
    assert rated == {f"{says} {each}" for says in ("Gladly.", "Go away.") for each in openings}

    assert harness.judge_agreement(night).criteria[0].n == 24
    corrected = harness.load_report(night).contrast("quality").corrected
    assert (corrected.n, corrected.delta) == (12, -2)

    release = read_run(night.with_name("release"))
    labels = find_labels(night.parent, ComparedArms.of(release)).labels["quality"]
    assert sorted(labels["case_id"]) == [f"c{n}" for n in range(1, 10)]
