"""What a first program meets: results that print and chain, and mistakes that are named."""

import pytest

import harness

GATE = {"guardrails": [{"metric": "polite", "margin": 0.2}]}


def polite(turn):
    return "Sorry" in turn.reply


def kind(messages):
    return "Sorry."


def rude(messages):
    return "No."


@pytest.fixture
def config(tmp_path):
    return {
        "suite": [{"id": n, "opening": f"Case {n}."} for n in range(30)],
        "depth": 0,
        "folder": tmp_path,
        "arms": {"old": kind, "new": rude},
        "checks": [polite],
        "gate": GATE,
    }


def test_a_report_prints_as_in_the_terminal_and_stands_for_its_run(config):
    report = harness.run(config)

    assert str(report).startswith("The gate fails: polite of new is more than 20 pts below old (")
    assert "Cases that regressed most" in str(report)
    assert harness.load_report(report).headline == report.headline
    comparison = harness.compare(report, report, baseline_arm="new", candidate_arm="old")
    assert comparison.exit_code == 0
    with pytest.raises(harness.InputError, match="not the report of one run"):
        harness.explain(comparison)
    with pytest.raises(KeyError, match="the report has: polite for new"):
        report.contrast("politeness")


def test_a_gate_refuses_a_baseline_that_is_not_the_first_arm(config):
    config["arms"] = {"candidate": rude, "baseline": kind}

    with pytest.raises(harness.InputError, match="first arm, which is candidate and not baseline"):
        harness.run(config)
    assert harness.dry_run(config | {"analysis": {"baseline": "first_arm"}}).sessions == 60


def test_a_gate_that_is_half_commented_out_is_refused(tmp_path):
    path = tmp_path / "harness.yaml"
    with pytest.raises(harness.InputError, match="harness init"):
        harness.load_config(path)
    path.write_text("depth: 1\ngate: # on quality\n#   primary: quality\n")
    with pytest.raises(harness.InputError, match=r"harness\.yaml:2: gate: nothing is under it"):
        harness.load_config(path)
    path.write_text("gate: null\n")
    assert harness.load_config(path).gate is None


def test_the_headline_has_the_error_of_a_broken_check(config):
    def polite(reply):
        return reply.startswith("Sorry")

    report = harness.run(config | {"checks": [polite]})

    assert report.exit_code == 4
    assert "has no attribute 'startswith'" in report.headline


def test_equal_arms_claim_no_power_to_detect_a_difference_of_zero(config):
    def length(turn):
        return len(turn.reply)

    check = {"name": "length", "python": length, "scale": [0, 10]}
    changes = {"arms": {"old": kind, "new": kind}, "checks": [check], "gate": None}

    printed = str(harness.run(config | changes))

    assert "length: the interval includes zero." in printed


def test_a_log_that_is_given_as_the_suite_is_pointed_to_curation(config):
    said = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]

    with pytest.raises(harness.InputError, match=r"suite\[0\]: .* `harness curate`"):
        harness.run(config | {"suite": [{"id": 1, "channel": "web", "messages": said}]})
