"""A judge that has changed too little for its check to show still gives no wrong verdict."""

import json
from random import Random

import pytest

import harness
from tests.support.projects import simple_cases
from tests.support.server import completion, digest, verdict


def judging(server, score):
    server.respond = lambda body: verdict(body, score(str(body)))


def tonight(nightly, server, score, says="Fine"):
    judging(server, score)
    nightly.write("say.txt", says)
    return nightly.run(f"night-{len(server.requests)}")


@pytest.fixture
def pinned(nightly, server):
    def pin(score=lambda text: 3, **settings):
        nightly.configure(simple_cases(200), **settings)
        harness.pin(tonight(nightly, server, score, "Good").run)

    return pin


def test_a_slightly_kinder_judge_makes_no_equal_arm_better(nightly, server, pinned):
    pinned(gate={"primary": "quality"})

    for _ in range(2):  # the second time, the kinder scores are reused
        report = tonight(nightly, server, lambda text: 3.07)
        assert report.contrast("quality").delta == pytest.approx(0.07)
        assert report.exit_code == 3
        assert any("a drift of 0.07 on quality" in note for note in report.notes)


def test_nor_does_it_carry_a_loss_over_the_margin(nightly, server, pinned):
    pinned(gate={"guardrails": [{"metric": "quality", "margin": 0.2}]})

    report = tonight(nightly, server, lambda text: 3.07 - 0.21 * ("Fine" in text))

    assert report.exit_code == 3


def test_a_gain_beyond_the_drift_is_still_shown(nightly, server, pinned):
    pinned(gate={"primary": "quality"})

    assert tonight(nightly, server, lambda text: 3.07 + 0.1 * ("Fine" in text)).exit_code == 0


def test_one_criterions_drift_is_not_diluted_by_the_others(nightly, server, pinned):
    anchors = {0: "Bad", 4: "Good"}
    criteria = [{"name": name, "question": f"Is it {name}?", "anchors": anchors} for name in "xyz"]
    nightly.write("rubric.yaml", str({"name": "three", "version": 1, "criteria": criteria}))
    pinned(judge=server.role("judge", rubric="rubric.yaml"), gate={"primary": "x"})

    report = tonight(nightly, server, lambda text: 3 + 0.15 * ("Is it x?" in text))

    assert report.contrast("x").ci95[0] == pytest.approx(0, abs=1e-3)
    assert report.contrast("y").ci95 == (0, 0)
    assert report.exit_code == 3


def test_reused_scores_of_one_arm_give_the_other_no_lead(nightly, server):
    nightly.write("bots.py", "def reply(messages, params):\n    return params['says']")

    def run(name, says, score, **options):
        arms = {
            arm: {"agent": "bots:reply", "params": {"says": text}}
            for arm, text in {"a": "Good", "b": says}.items()
        }
        judging(server, lambda text: score)
        return nightly.configure(arms=arms, gate=None).run(name, **options).contrast("quality")

    run("first", "Fair", 3)
    mixed = run("second", "Fine", 3.07)
    assert (mixed.delta, mixed.verdict) == (pytest.approx(0.07), "cannot_tell")
    assert run("third", "Nice", 3.07, fresh=True).ci95 == (0, 0)


def writing_json(server, up=0.0, down=0.0):
    """A judge that words its reasons anew each time, and now and then leaves its usual 3."""
    night = len(server.requests)

    def respond(body):
        chance = Random(f"{night} {digest(body)}").random()
        score = 3 + (chance < up) - (chance > 1 - down)
        return completion(json.dumps({"reason": f"As on night {night}.", "score": score}))

    server.respond = respond


def test_whole_scores_that_seldom_move_make_no_equal_arm_better(nightly, server):
    judge = server.role("judge", mode="json")
    nightly.configure(simple_cases(300), judge=judge, gate={"primary": "quality"})
    writing_json(server)
    harness.pin(nightly.run("pinned").run)

    for night in range(4):
        writing_json(server, up=0.04)
        nightly.write("say.txt", f"Fine {night}")
        report = nightly.run(f"night-{night}")
        assert report.contrast("quality").by_unit.ci95[0] > 0
        assert report.exit_code == 3


@pytest.mark.parametrize("seed", range(4))
def test_a_judge_that_repeats_itself_and_raises_one_score_in_seven_passes_no_loss(
    nightly, server, seed
):
    def rounding(raised):
        def respond(body):
            score = 3 + (Random(digest(body)).random() < raised)
            return completion(json.dumps({"reason": "Fine.", "score": score}))

        server.respond = respond

    judge = server.role("judge", mode="json")
    nightly.configure(simple_cases(200), judge=judge, gate={"primary": "quality"}, seed=seed)
    rounding(0)
    harness.pin(nightly.run("pinned").run)
    rounding(1 / 7)
    nightly.write("say.txt", "Fine")

    assert nightly.run("night").exit_code in (3, 4)


def test_a_gate_of_limits_does_not_pass_once_its_pin_is_out_of_date(nightly, server, pinned):
    pinned(lambda text: 2.5, gate={"guardrails": [{"metric": "quality", "at_least": 2.8}]})

    report = tonight(nightly, server, lambda text: 3.5)
    assert report.exit_code == 4 and "`first_arm`" in report.headline
    nightly.configure(analysis={"baseline": "first_arm"})
    assert tonight(nightly, server, lambda text: 3.5).exit_code == 0


def test_a_noisy_judge_still_passes_an_equal_arm_and_a_revision_narrows_its_interval(
    nightly, server
):
    def width(name, **settings):
        judge = server.role("judge", mode="json", **settings)
        gate = {"guardrails": [{"metric": "quality", "margin": 0.25}]}
        nightly.configure(simple_cases(200), judge=judge, gate=gate, store=name)
        for says in "Good", "Fine":
            writing_json(server, up=0.03, down=0.03)
            nightly.write("say.txt", says)
            report = harness.run(nightly.path)
            if says == "Good":
                harness.pin(report.run)
        assert report.exit_code == 0
        low, high = report.contrast("quality").ci95
        return high - low

    assert width("promised", revision="1") < 0.7 * width("unknown")
