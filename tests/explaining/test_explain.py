import json
from dataclasses import replace

import numpy as np
import pytest

import harness
from harness.explaining.pairs import first_half
from scripts.bench_explain import findings_of, rank_of
from scripts.planted_regressions import CAUSES, Cause, write_run
from tests.support.runs import make_results
from tests.support.server import failure, is_probe, verdict


@pytest.mark.parametrize("name", ["passes a wrong value", "crashes", "is worse after a correction"])
def test_a_planted_cause_comes_first_and_no_harmless_habit_follows(name):
    findings = findings_of(CAUSES[name], seed=1, cases=200)

    assert rank_of(CAUSES[name], findings) == 1
    assert not [each for each in findings if "wonderful" in each.description]
    assert findings[0].share_of_loss > 0.6


def test_equal_arms_and_harmless_changes_give_no_finding():
    assert not any(findings_of(None, seed, cases=60) for seed in range(3))
    assert not findings_of(Cause("", rate=0, cost=0), seed=0, cases=100)


def test_a_finding_has_true_rates_and_examples_and_leaves_the_run_alone(tmp_path, cli):
    said = "Kindly ask \x1b[31m someone else"
    run = write_run(tmp_path / "run", Cause("", 0.3, 2, lambda draft: draft.add(said)), 0, cases=60)
    before = {path: path.read_bytes() for path in run.iterdir()}

    [finding] = json.loads(cli("explain", run, "--json")[1])["findings"]
    printed = cli("explain", run)[1]

    harness.export(run, "turns", tmp_path / "turns.jsonl")
    count = sum(
        said in json.loads(line)["reply"][-1]["content"]
        for line in (tmp_path / "turns.jsonl").read_text().splitlines()
    )
    assert finding["description"] == f'Says "{said}"'
    assert (finding["baseline_rate"]["count"], finding["candidate_rate"]["count"]) == (0, count)
    assert [said in each["candidate_reply"] for each in finding["examples"]] == [True] * 3
    assert "\x1b" not in printed and f"show run {finding['examples'][0]['case_id']}" in printed
    assert before == {path: path.read_bytes() for path in run.iterdir()}


def test_a_habit_in_every_turn_is_named_with_a_warning():
    [finding] = findings_of(Cause("", 1, 1, lambda draft: draft.add("Arr, matey!")), 0, cases=60)
    assert finding.description == 'Says "Arr, matey" (nearly always, so it may be harmless)'


def test_a_group_is_on_one_side_whatever_the_order():
    results = make_results({"a": np.ones((40, 1))}, groups=np.arange(40) // 4)
    reverse = replace(results, cases=results.cases.reverse())

    assert (len(first_half(results)), first_half(results).sum()) == (10, 5)
    assert list(first_half(results)) == list(first_half(reverse))[::-1]


def test_the_judge_finds_what_no_phrase_can_and_its_wrong_guesses_go(tmp_path, server):
    def blame(draft):  # in a word of its own each time
        draft.sentences[0] = (
            f"Blame{draft.rng.randbytes(4).hex().translate(letters)} {draft.sentences[0]}"
        )

    def respond(body):
        asked = body["messages"][-1]["content"]
        if is_probe(body):
            return None
        if "With assistant B" in asked:
            guess = "Blames the user." if len(asked) % 2 else "is too cheerful"
            return json.dumps({"behaviour": guess})
        shown, question = asked.split("Is this true")
        return verdict(body, int(("Blame" if "blames" in question else "wonderful") in shown))

    letters = str.maketrans("0123456789", "ghijklmnop")
    server.respond = respond
    config = {"judge": server.role("judge", retries=0)}
    run = write_run(tmp_path / "run", Cause("", 0.3, 2, blame), 0, cases=50, config=config)

    most = harness.dry_explain(run).new["judge"]
    assert not harness.dry_explain(run, judge=False).new
    assert not harness.explain(run, judge=False).findings and not server.requests
    [finding] = harness.explain(run).findings
    assert most / 8 <= len(server.calls()) <= most  # one of up to eight proposals holds
    assert (finding.description, finding.kind) == ("Blames the user", "judged")
    assert finding.baseline_rate.count == 0

    server.respond = lambda body: None  # verdicts, and so no proposal
    assert harness.explain(run) == harness.explain(run, judge=False)
    server.respond = lambda body: failure(401)
    assert "The judge was left out" in harness.explain(run).notes[0]
