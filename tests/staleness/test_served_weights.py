"""New weights behind the old name of a simulator or an arm."""

import random
from collections import Counter

import pytest

import harness
from tests.support.projects import simple_cases
from tests.support.server import digest, failure, is_probe


def speaking(server, model, says):
    server.respond = lambda body: says(body) if body["model"] == model else None
    server.requests.clear()


def other_weights(body):
    return f"Tell me more about {digest(body) // 7}."


@pytest.fixture
def served(project, server):
    gate = {"guardrails": [{"metric": "quality", "margin": 3.9}]}
    return project.configure(simple_cases(12), arms={"a": server.role("arm")}, depth=1, gate=gate)


@pytest.mark.parametrize("changed_on", ["fixed requests", "the suite"])
def test_a_new_simulator_is_another_instrument_until_the_old_is_back(served, server, changed_on):
    pinned = harness.pin(served.run("pinned").run).run
    on_fixed = changed_on == "fixed requests"
    speaking(server, "user", lambda b: other_weights(b) if is_probe(b) == on_fixed else None)

    night = served.run("night")
    assert night.exit_code == 4 and "user: user answers the same requests" in night.notes[0]
    with pytest.raises(harness.MeasurementError, match=r"new weights.*run the baseline arm again"):
        harness.compare(pinned, night.run)
    assert served.run("next").instrument.hash == night.instrument.hash

    speaking(server, "user", lambda body: None)
    assert served.run("undone").contrast("quality").delta == 0


def test_both_checks_take_one_look_each_with_their_start_up(served, server):
    served.run("first")
    server.requests.clear(), server.headers.clear()
    served.run("second")

    assert 20 < sum("drift check" in each["User-Agent"] for each in server.headers) <= 40


def test_a_simulator_that_never_repeats_itself_is_one_instrument_only_under_a_revision(
    served, server
):
    asked = Counter()

    def says(body):
        asked[digest(body)] += 1
        return f"What about {random.Random(f'{digest(body)} {asked[digest(body)]}').random()}?"

    speaking(server, "user", says)
    first, second = served.run("first").run, served.run("second")
    assert second.arms["a"].tokens["user"].reused == 0
    with pytest.raises(harness.MeasurementError, match="needs a `revision`"):
        harness.compare(first, second.run)

    elsewhere = harness.run(served.configure(store="other").path).run
    with pytest.raises(harness.MeasurementError, match="may have new weights"):
        harness.compare(first, elsewhere)

    served.configure(user=server.role("user", revision="1"))
    assert harness.compare(served.run("third").run, served.run("fourth").run).valid


@pytest.mark.parametrize(("model", "role"), [("user", "user"), ("arm", "arms.a")])
def test_a_resume_under_new_weights_is_refused(served, server, model, role):
    speaking(server, "judge", lambda body: failure(400) if "Case 1" in str(body) else None)
    assert not served.run().valid

    speaking(server, model, other_weights)
    with pytest.raises(harness.InputError, match=rf"\({role}\) .* new weights: name a new --out"):
        served.run()
    speaking(server, model, lambda body: None)
    assert served.run().contrasts == [] and not server.calls("arm")


def test_a_sealed_run_is_not_shown_again_under_a_new_simulator(served, server):
    served.configure(arms={"a": server.role("arm", revision="1")})
    assert served.run() == served.run()

    speaking(server, "user", other_weights)
    with pytest.raises(harness.InputError, match="its user no longer answers as it did"):
        served.run()
