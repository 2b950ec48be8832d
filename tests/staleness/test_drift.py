"""New weights behind a judge's old name."""

import shutil
from collections import Counter
from random import Random

import numpy as np
import pytest

import harness
from harness.core.drift import has_shifted
from harness.store.sealed import read_manifest
from tests.judge_trust.sheets import read_sheet, save_sheet
from tests.support.projects import simple_cases
from tests.support.server import digest, failure, is_probe, verdict


def judging(server, good=3, bad=1, probes=2):
    def respond(body):
        return verdict(body, probes if is_probe(body) else bad if "Bad" in str(body) else good)

    server.respond = respond
    server.requests.clear()


def test_a_kinder_judge_cannot_pass_a_worse_arm_and_the_advice_mends_it(nightly, server):
    judging(server)
    pinned = harness.pin(nightly.run("pinned").run).run
    harness.noise(nightly.path, reruns=2)
    judging(server, good=4, bad=2.5)  # and alike on the fixed turns
    nightly.write("say.txt", "Bad")

    night = nightly.run("night")
    assert night.exit_code == 4
    assert "new weights" in night.notes[0] and f"harness rescore {pinned}" in night.notes[0]
    with pytest.raises(harness.MeasurementError, match="new weights"):
        harness.compare(pinned, night.run)

    harness.rescore(pinned, nightly.path, pinned.with_name("carried"), baseline=True)
    after = nightly.run("after")
    assert (after.exit_code, after.contrast("quality").delta) == (1, pytest.approx(-1.5))
    assert after.noise_floor.reruns == 2 and after.instrument.hash == night.instrument.hash


def test_the_same_weights_cost_one_look_and_rounding_is_no_shift(nightly, server):
    judging(server)
    harness.pin(nightly.run("pinned").run)
    judging(server, good=3.05, probes=2.05)

    assert nightly.run("night", fresh=True).exit_code == 0
    assert (len(server.calls("judge")), len(server.rechecks)) == (40, 40)


def test_runs_of_two_stores_are_told_apart_by_the_fixed_turns(nightly, server):
    runs = []
    for store, probes in {"a": 2, "b": 2, "c": 3}.items():
        judging(server, probes=probes)
        runs.append(harness.run(nightly.configure(store=store).path).run)
    server.requests.clear()

    assert harness.compare(runs[0], runs[1]).valid
    with pytest.raises(harness.MeasurementError, match=r"new weights.*harness rescore"):
        harness.compare(runs[0], runs[2])
    assert not server.requests


def test_two_stores_need_fixed_turns_that_repeat_and_a_rescore_mends_it(nightly, server):
    def run(store, good, leaning):
        def respond(body):  # no kinder on the fixed turns, taken together
            return verdict(body, 2 + leaning * (-1) ** digest(body) if is_probe(body) else good)

        server.respond = respond
        return harness.run(nightly.configure(store=store).path).run

    old, new = run("a", 2, 0), run("b", 3, 0.2)
    with pytest.raises(harness.MeasurementError, match=r"may have new weights.*harness rescore"):
        harness.compare(old, new)

    carried = harness.rescore(old, nightly.path, new.with_name("carried")).run
    assert harness.compare(carried, new).contrast("quality").delta == 0


def test_a_run_outside_its_store_is_checked_against_too(nightly, server):
    judging(server)
    old = harness.run(nightly.path, nightly.folder / "old").run
    judging(server, good=4)  # and alike on the fixed turns
    new = harness.run(nightly.path, nightly.folder / "new").run

    with pytest.raises(harness.MeasurementError, match="has new weights"):
        harness.compare(old, new)


def test_a_steady_judge_that_moves_on_a_few_turns_has_shifted(nightly, server):
    cases = simple_cases(20)
    nightly.configure([c | {"opening": f"Bad {c['id']}"} for c in cases[:4]] + cases[4:])
    judging(server)
    first = nightly.run("first")
    judging(server, bad=3)

    assert nightly.run("second").instrument.hash != first.instrument.hash


def test_a_resume_under_new_weights_is_refused(nightly, server):
    judging(server)
    usual = server.respond
    server.respond = lambda body: failure(400) if "Case 1" in str(body) else usual(body)
    assert not nightly.run().valid

    judging(server, good=4)
    with pytest.raises(harness.InputError, match="has new weights: name a new --out"):
        nightly.run()
    judging(server)
    assert nightly.run().valid


def test_a_rescore_keeps_no_scores_of_old_weights_and_is_not_repeated_under_new(nightly, server):
    judging(server)
    source, out = nightly.run().run, nightly.out.with_name("again")
    judging(server, good=4)
    assert harness.rescore(source, nightly.path, out).arms["a"].metrics["quality"].mean == 4

    judging(server, good=2)
    with pytest.raises(harness.InputError, match="harness report"):
        harness.rescore(source, nightly.path, out)


@pytest.mark.parametrize("runs_are_kept", [True, False])
def test_agreement_with_people_belongs_to_the_weights(nightly, server, runs_are_kept):
    judging(server)
    first, sheet = nightly.run("first").run, nightly.folder / "sheet.csv"
    harness.judge_sample(first, sheet)
    save_sheet(sheet, [row | {"quality": 3} for row in read_sheet(sheet)])
    harness.judge_agreement(first, sheet)
    second = nightly.run("second")
    assert "quality" in second.instrument.agreement
    if not runs_are_kept:
        shutil.rmtree(first), shutil.rmtree(second.run)

    judging(server, good=4, probes=3)
    assert not nightly.run("third").instrument.agreement


def test_a_very_noisy_judge_is_one_instrument_only_under_a_revision(nightly, server):
    asked = Counter()

    def respond(body):  # another score each time, whatever the order of the requests
        asked[digest(body)] += 1
        return verdict(body, Random(f"{digest(body)} {asked[digest(body)]}").randrange(5))

    server.respond = respond
    nightly.configure(judge=server.role("judge", mode="json", temperature=1), gate=None)
    harness.pin((first := nightly.run("first")).run)
    second = nightly.run("second")
    assert second.arms["a"].tokens["judge"].reused == 0
    assert "First give `judge` a `revision`" in " ".join(second.notes)
    with pytest.raises(harness.MeasurementError, match="needs a `revision`"):
        harness.compare(first.run, second.run)

    nightly.configure(judge=server.role("judge", mode="json", temperature=1, revision="1"))
    runs = [nightly.run(str(n)).run for n in range(3)]

    assert len({read_manifest(run).instrument.hash for run in runs}) == 1
    assert harness.compare(runs[1], runs[2]).valid


@pytest.mark.parametrize("noise", [0.3, 1])
def test_false_alarms_are_rare_and_a_shift_of_a_point_is_seen(noise):
    rng = np.random.default_rng(0)

    def alarms(shift):
        truth = rng.uniform(0, 4, (1000, 56))
        before, now = (
            np.clip(np.round(rng.normal(truth + by, noise)), 0, 4) / 4 for by in (0, shift)
        )
        return np.mean(
            [has_shifted(*pair) for pair in zip(before.tolist(), now.tolist(), strict=True)]
        )

    assert alarms(0) < 0.01
    assert alarms(1) > 0.7


def test_a_judge_that_no_longer_tells_good_from_bad_has_shifted():
    assert has_shifted([0.25, 0.75] * 12, [0.45, 0.55] * 12)


@pytest.mark.parametrize("metric", ["adherence", "completion"])
def test_a_judge_that_answers_rules_more_kindly_is_another_instrument(nightly, server, metric):
    def answering(is_kind):
        def respond(body):
            asked = body["messages"][-1]["content"]
            if "1 is yes" not in asked:
                return verdict(body, 3)
            return verdict(body, int(is_kind or "Polite?" in asked or digest(body) % 2))

        server.respond = respond

    rules = [{"ask": "Polite?"}, {"says": "Good"}, {"ask": "Right?"}]
    named = [rule | {"name": f"rule, {n}"} for n, rule in enumerate(rules)]
    fields = {"goal": rules} if metric == "completion" else {"constraints": named}
    gate = {"guardrails": [{"metric": metric, "margin": 0.3}]}
    nightly.configure([case | fields for case in simple_cases(40)], gate=gate)
    answering(is_kind=False)
    harness.pin(nightly.run("pinned").run)
    asked = server.calls("judge")

    assert nightly.run("unchanged").exit_code == 0
    assert len(server.rechecks) == 40 + 64 and all(body in asked for body in server.rechecks)
    answering(is_kind=True)
    night = nightly.run("night", fresh=True)
    assert night.exit_code == 4 and "new weights" in night.notes[0]


@pytest.mark.parametrize(("shift", "exit_code"), [(0, 0), (0.25, 4)])
def test_a_noisy_judge_is_asked_until_its_shift_is_known(nightly, server, shift, exit_code):
    asked, by = Counter(), 0

    def respond(body):
        asked[digest(body)] += 1
        truth = Random(digest(body)).uniform(1, 3) + by
        score = Random(f"{digest(body)} {asked[digest(body)]}").gauss(truth, 0.6)
        return verdict(body, min(max(round(score), 0), 4))

    server.respond = respond
    nightly.configure(simple_cases(300), judge=server.role("judge", mode="json"))
    harness.pin(nightly.run("pinned").run)
    by = shift

    night = nightly.run("night")
    assert night.exit_code == exit_code and len(server.rechecks) > 32
    assert not shift or "has new weights" in night.notes[0]
