"""A loss on a constraint or a turn that few cases have is seen, and is not stopped short of."""

import pytest

import harness


def is_right(turn):
    return "wrong" not in turn.reply


def often_wrong(messages):
    return "wrong" if len(messages) == 1 and int(messages[0]["content"]) % 5 < 3 else "fine"


@pytest.fixture
def run(tmp_path):
    def with_rare_cases(count, fields, new, metric, margin, **options):
        usual = {"constraints": [{"name": "kind", "never_says": "fool"}], "user": {"script": ["?"]}}
        suite = [{"id": f"c{n}", "opening": str(n)} | usual for n in range(200)]
        config = {
            "suite": [case | (fields if n < count else {}) for n, case in enumerate(suite)],
            "folder": tmp_path,
            "checks": [is_right],
            "arms": {"old": often_wrong, "new": new},
            "gate": {"primary": "is_right", "guardrails": [{"metric": metric, "margin": margin}]},
        }
        return harness.run(config, **options)

    return with_rare_cases


PRIVATE = {"constraints": [{"name": "private", "never_says": "secret", "until_turn": 0}]}


@pytest.mark.parametrize(("cases", "exit_code"), [(2, 0), (3, 3), (4, 3), (10, 1)])
def test_a_constraint_that_is_broken_in_each_of_its_cases(run, cases, exit_code):
    report = run(cases, PRIVATE, lambda messages: "A secret.", "adherence", 0.1)

    assert report.exit_code == exit_code


@pytest.mark.parametrize("seed", range(3))
def test_early_stopping_waits_for_a_rare_constraint(run, seed):
    options = {"stop_early": True, "seed": seed}

    assert (
        run(10, PRIVATE, lambda messages: "A secret.", "adherence", 0.2, **options).exit_code == 1
    )


@pytest.mark.parametrize("seed", range(3))
def test_early_stopping_waits_for_a_turn_that_few_cases_reach(run, seed):
    def wrong_at_last(messages):
        return "wrong" if len(messages) > 3 else "fine"

    longer = {"user": {"script": ["?"] * 3}}
    assert (
        run(12, longer, wrong_at_last, "is_right", 0.05, stop_early=True, seed=seed).exit_code == 1
    )


@pytest.mark.parametrize(("depth", "most_looks"), [(1, 5), (8, 7)])
def test_a_good_candidate_still_stops_early(run, depth, most_looks):
    report = run(
        100, PRIVATE, lambda messages: "fine", "adherence", 0.2, stop_early=True, depth=depth
    )

    assert report.exit_code == 0 and report.arms["new"].stop.look <= most_looks
