"""Changes that no request shows, and failures that must not wear off from night to night."""

import os

import pytest

import harness
from tests.reuse.test_changes import NIGHT
from tests.reuse.test_sharing import GATE
from tests.support.projects import simple_cases
from tests.support.server import Server, verdict


def test_another_deployment_of_one_name_and_revision_is_called(nights):
    [arm] = nights.arms("a").values()
    nights.project.configure(arms={"a": arm})
    nights.run()
    with Server() as staging:
        staging.respond = lambda body: "From staging."
        nights.project.configure(arms={"a": arm, "b": arm | {"base_url": staging.url}})
        assert "arm" not in nights.run()
        assert len(staging.calls()) == 12
        nights.run()
        assert len(staging.calls()) == 12
    assert nights.project.session(arm="b")["messages"][1]["content"] == "From staging."


def test_arms_that_differ_in_their_key_share_no_call_and_a_key_may_be_renewed(nights, monkeypatch):
    [arm] = nights.arms("a").values()
    nights.project.configure(arms={n: arm | {"api_key_env": f"{n}_KEY"} for n in ("OLD", "NEW")})
    monkeypatch.setenv("OLD_KEY", "key-of-the-old-app")
    monkeypatch.setenv("NEW_KEY", "key-of-the-new-app")
    assert nights.run()["arm"] == NIGHT["arm"]
    monkeypatch.setenv("NEW_KEY", "renewed-key-of-the-new-app")
    assert nights.run() == {}


@pytest.mark.parametrize("setting", ["headers", "extra_body"])
def test_a_variable_that_is_sent_with_each_request_counts(nights, monkeypatch, setting):
    nights.project.configure(arms=nights.arms("a", **{setting: {"variant": "$VARIANT"}}))
    for value, calls in [("one", 12), ("one", None), ("two", 12)]:
        monkeypatch.setenv("VARIANT", value)
        assert nights.run().get("arm") == calls


def failing_in(cases, model, bad):
    """Answer badly in these cases, as a model that fails at random does on one night."""

    def respond(body):
        is_hit = body["model"] == model and any(f"Case {n}:" in str(body) for n in cases)
        return bad if is_hit else None

    return respond


LOOPING = {"tool_calls": [{"id": "1", "function": {"name": "again", "arguments": "{}"}}]}


@pytest.mark.parametrize("bad", [LOOPING, ""])
def test_an_arms_failures_neither_wear_off_nor_stay(nights, bad):
    nights.project.configure(arms=nights.arms("a", max_steps=1), depth=0)
    for cases in ([0, 1], [2, 3], [], [0]):  # one lucky night does not clear its record
        nights.server.respond = failing_in(cases, "arm-a", bad)
        assert harness.dry_run(nights.project.path).new["arm"] == 4
        assert nights.run()["arm"] == 4
        answered = nights.project.table("turns").filter(reply_chars=0).height == 0
        ended_well = set(nights.project.table("sessions")["end_reason"]) == {"max_turns"}
        assert (answered and ended_well) == (not cases)


def test_an_arm_is_reused_again_after_ten_good_runs(nights):
    nights.project.configure(simple_cases(1), arms=nights.arms("a"), depth=0, judge=None)
    nights.server.respond = failing_in([0], "arm-a", "")
    nights.run()
    nights.server.respond = lambda body: None
    assert [nights.run().get("arm", 0) for _ in range(11)] == [1] * 10 + [0]


def test_a_rare_failure_costs_only_its_own_session(nights):
    arms = nights.arms("a", max_steps=1)
    nights.project.configure(simple_cases(100), arms=arms, depth=0, judge=None)
    nights.server.respond = failing_in([7], "arm-a", LOOPING)
    nights.run()
    assert nights.run() == {"arm": 1}


@pytest.mark.parametrize(("role", "bad"), [("judge", "I cannot say."), ("user", " ")])
def test_gaps_that_later_nights_fill_do_not_flatter_a_bad_arm(nights, role, bad):
    nights.project.configure(simple_cases(8), gate=GATE, depth=1)
    for cases in (range(6), range(3), ()):

        def respond(body, gap=failing_in(cases, role, bad)):  # noqa: B008
            if body["model"].startswith("arm"):
                return f"From {body['model']}."
            if "From arm-b" in str(body) and gap(body):
                return bad
            if body["model"] == "judge":
                return verdict(body, 0 if "From arm-b" in str(body) else 4)
            return None

        nights.server.respond = respond
        nights.run()
        assert nights.result.exit_code != 0
    assert nights.result.exit_code == 1
    nights.assert_as_fresh()


READING_A_VARIABLE = {
    "by_name": """
        import os

        def reply(messages):
            return os.environ["BOT_MODEL"] + os.getenv("BOT_API_KEY")[:0]
    """,
    "by_field": """
        from tests.reuse.test_staleness import BaseSettings

        class Settings(BaseSettings):
            env_prefix = "bot_"
            model: str

        def reply(messages):
            return Settings().model
    """,
}


class BaseSettings:
    def __getattr__(self, field):
        return os.environ[(self.env_prefix + field).upper()]


def first_reply(nights):
    return nights.project.session()["messages"][1]["content"]


@pytest.mark.parametrize("way", READING_A_VARIABLE)
def test_an_agent_is_called_again_when_a_variable_of_its_own_changes(nights, monkeypatch, way):
    nights.project.write(f"{way}.py", READING_A_VARIABLE[way])
    arms = {"mine": {"agent": f"{way}:reply", "revision": "1"}}
    nights.project.configure(arms=arms, depth=0, judge=None)
    for night, (model, is_reused) in enumerate([("big", False), ("big", True), ("small", False)]):
        monkeypatch.setenv("BOT_MODEL", model)
        monkeypatch.setenv("BOT_API_KEY", f"renewed-on-night-{night}")
        monkeypatch.setenv("CI_JOB", str(night))
        nights.run()
        assert first_reply(nights) == model
        assert nights.project.table("turns", timed=True)["latency"].is_null().all() == is_reused


OVERRIDDEN = """
    import os
    from pathlib import Path

    def reply(messages, case):
        here = Path(__file__).parent
        if not (here / "logs").exists():
            (here / "logs").mkdir(exist_ok=True)
        path = here / "overrides" / case.id
        return path.read_text() if TEST else "The usual."
"""


@pytest.mark.parametrize("test", ["path.exists()", "os.path.isfile(path)"])
def test_an_agent_is_called_again_when_a_file_that_it_looked_for_appears(nights, test):
    project = nights.project
    project.write("overridden.py", OVERRIDDEN.replace("TEST", test))
    arms = {"mine": {"agent": "overridden:reply", "revision": "1"}}
    project.configure(simple_cases(1), arms=arms, depth=0, judge=None)
    nights.run()
    nights.run()
    assert project.table("turns", timed=True)["latency"].is_null().all()
    project.write(f"overrides/{project.session()['case_id']}", "Special.")
    nights.run()
    assert first_reply(nights) == "Special."


def test_the_same_weights_on_another_engine_are_called(project):
    from tests.support.tiny_models import tiny_judge

    tiny_judge(project.folder / "tiny")
    local = {"model": "tiny", "engine": "transformers", "max_tokens": 2}
    project.configure(simple_cases(1), depth=0, user=None, judge=None, arms={"a": local}).run()
    assert harness.dry_run(project.path).reused == {"arm": 1}

    project.configure(arms={"a": local | {"engine": "vllm", "vllm": {"executable": "true"}}})
    assert harness.dry_run(project.path).reused == {}
