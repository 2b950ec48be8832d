import numpy as np
import pytest
from pydantic import ValidationError

from harness.analysis.analyse import analyse
from harness.analysis.validity import check_policy
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.errors import InputError
from harness.core.instrument import Part
from tests.analysis.worlds import ended, talk
from tests.judge_trust.sheets import trust_of
from tests.support.runs import make_results

GUARDRAIL = {"guardrails": [{"metric": "quality", "margin": 0.2}]}


def arms(cases, gain=0, turns=4, seed=0):
    rng = np.random.default_rng(seed)
    difficulty = rng.normal(0, 0.3, cases)
    return {"a": talk(rng, difficulty, turns, 0.2), "b": talk(rng, difficulty, turns, 0.2) + gain}


def gated(scores, spec=GUARDRAIL, **more):
    return analyse(make_results(scores, **more), gate=GateSpec(**spec))


@pytest.mark.parametrize(
    ("cases", "gain", "outcome", "code"),
    [
        (200, 0, "pass", 0),
        (200, -0.5, "fail", 1),
        (200, -0.2, "cannot_tell", 3),
        (1, 2, "cannot_tell", 3),
    ],
)
def test_a_guardrail(cases, gain, outcome, code):
    report = gated(arms(cases, gain))
    assert (report.gate.outcome, report.exit_code) == (outcome, code)
    assert "quality of b" in report.gate.reasons[0]


@pytest.mark.parametrize(("gain", "outcome"), [(0.4, "pass"), (0, "cannot_tell"), (-0.4, "fail")])
def test_the_primary_metric_must_be_better(gain, outcome):
    assert gated(arms(100, gain), {"primary": "quality"}).gate.outcome == outcome


@pytest.mark.parametrize("seed", range(5))
def test_a_drop_from_turn_10_is_located_where_completion_cannot_tell(seed):
    rng = np.random.default_rng(seed)
    ends = np.arange(13) >= rng.integers(6, 16, (40, 1))
    scores = arms(40, -1.2 * (np.arange(13) >= 10), 13, seed)
    completed = {"a": np.arange(40) >= 6, "b": (np.arange(40) >= 3) & (np.arange(40) < 31)}
    report = gated({arm: ended(each, ends) for arm, each in scores.items()}, completed=completed)
    assert report.contrast("completion").verdict == "cannot_tell"
    assert report.contrast("quality").regression_starts == 10
    assert (report.exit_code, "turn 10" in report.headline) == (1, True)


def test_a_last_turn_that_the_mean_hides_fails_the_gate_and_reaches_the_headline():
    scores = arms(400, -1.2 * (np.arange(9) == 8), 9)
    report = gated(scores)
    assert report.contrast("quality").ci95[0] > -0.2
    assert report.gate.outcome == "fail"
    assert "from turn 8" in analyse(make_results(scores)).headline


def test_an_arm_that_fails_more_often_fails_the_gate():
    reasons = {"b": np.where(np.arange(300) < 10, "arm_timeout", "")}
    checks = gated(arms(300), end_reasons=reasons).gate.checks
    assert [(c.kind, c.outcome) for c in checks] == [
        ("guardrail", "cannot_tell"),  # it failed in a turn that the baseline never reached
        ("own_failures", "fail"),
    ]


def test_only_a_declared_slice_can_fail_the_gate_and_a_small_one_cannot_pass():
    languages = np.repeat(["en", "de", "fi"], [567, 30, 3])
    scores = arms(600, -0.9 * (languages == "de")[:, None] + 2 * (languages == "fi")[:, None])
    tags = [{"language": str(each)} for each in languages]

    def outcome(slices):
        return gated(scores, GUARDRAIL | {"slices": slices}, tags=tags).gate.outcome

    assert outcome([]) == outcome("language = en") == "pass"
    assert outcome([{"language": "de"}]) == outcome(["language"]) == "fail"
    assert outcome({"language": ["en", "fi"]}) == "cannot_tell"
    assert outcome("language=fr") == "invalid"


def test_one_failing_candidate_of_several_fails_the_gate():
    scores = arms(200)
    report = gated(scores | {"c": scores["b"] - 0.6})
    assert [check.candidate for check in report.gate.checks if check.outcome == "fail"] == ["c"]


def test_no_differing_pair_does_not_prove_a_tight_margin_on_a_rate():
    def outcome(cases):
        spec = {"guardrails": [{"metric": "completion", "margin": 0.05}]}
        return gated(arms(cases), spec, completed={"a": 1, "b": 1}).gate.outcome

    assert (outcome(40), outcome(100)) == ("cannot_tell", "pass")


def test_engagement_decides_only_when_named_and_informative():
    scores = {
        arm: {"quality": q, "engagement": q / 8 + 0.2 * (arm == "a")}
        for arm, q in arms(200).items()
    }
    named = {"guardrails": [{"metric": "engagement", "margin": 0.01}]}
    assert (gated(scores).exit_code, gated(scores, named).exit_code) == (0, 1)
    parts = {"classifier": Part.of("head", 0, card={"informative": False})}
    assert gated(scores, named, parts=parts).gate.outcome == "invalid"
    assert gated(scores, parts=parts).gate.outcome == "pass"


@pytest.mark.parametrize(("kappa", "code"), [(None, 4), (0.4, 4), (0.7, 0)])
def test_a_gate_can_require_a_validated_judge(kappa, code):
    gate, trust = GateSpec(**GUARDRAIL, min_kappa=0.6), kappa and trust_of(kappa, 80)
    assert analyse(make_results(arms(200)), gate=gate, human=trust).exit_code == code


def test_a_gate_without_its_measurement_is_invalid():
    for report in (
        gated(arms(200), {"primary": "tone"}),
        gated({"a": arms(200)["a"]}),
        gated(arms(200), end_reasons={"a": ["cassette_miss"] * 5 + [""] * 195}),
    ):
        assert (report.gate.outcome, report.exit_code, report.gate.checks) == ("invalid", 4, [])


def test_the_policy_hash_follows_the_policy_and_not_the_data():
    def policy_hash(seed=0, spec=GUARDRAIL, **analysis):
        results = make_results(arms(5, seed=seed))
        return analyse(results, AnalysisSpec(**analysis), GateSpec(**spec)).gate.policy_hash

    assert policy_hash() == policy_hash(seed=1)
    assert (
        len({policy_hash(), policy_hash(turns="final"), policy_hash(spec={"primary": "quality"})})
        == 3
    )


@pytest.mark.parametrize(
    "spec",
    [{}, {"primary": "quality", "slices": ["x"]}, {"guardrails": GUARDRAIL["guardrails"] * 2}],
)
def test_a_gate_that_could_decide_nothing_or_is_ambiguous_is_refused(spec):
    with pytest.raises(ValidationError):
        GateSpec(**spec)


def test_a_misspelt_name_is_refused_before_a_run():
    policy, tags = AnalysisSpec(), [{"language": "de"}]
    check_policy(policy, GateSpec(**GUARDRAIL, slices="language=de"), ["quality"], tags)
    with pytest.raises(InputError, match="'qualty'; the metrics are: quality"):
        check_policy(policy, GateSpec(primary="qualty"), ["quality"], tags)
    with pytest.raises(InputError, match="'lang=de'; the tags are: language"):
        check_policy(policy, GateSpec(**GUARDRAIL, slices="lang=de"), ["quality"], tags)
