"""Changes that no request shows, and failures that must not wear off from night to night."""

import pytest

from tests.reuse.test_changes import NIGHT
from tests.support.server import Server


def test_another_deployment_of_one_name_and_revision_is_called(nights):
    [arm] = nights.arms("a").values()
    nights.project.configure(arms={"a": arm})
    nights.run()
    with Server() as staging:
        staging.respond = lambda body: "From staging."
        nights.project.configure(arms={"a": arm, "b": arm | {"base_url": staging.url}})
        assert "arm" not in nights.run()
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
