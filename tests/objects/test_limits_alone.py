"""An arm that does no work passes no gate, even one with limits alone and no baseline."""

import pytest

import harness

CASES = [{"id": f"c{n}", "opening": str(n)} for n in range(100)]
CALL_AS_TEXT = '<tool_call>{"name": "refund", "arguments": {}}</tool_call>'
SHORT = {"metric": "reply_chars", "at_most": 500}


def no_refund(turn):
    return "refunded" not in turn.reply


def saying(text, cases=100):
    """An arm that gives this reply, or raises it, in its first cases."""

    def reply(messages):
        if int(messages[0]["content"]) >= cases:
            return "Sorry, no."
        if isinstance(text, Exception):
            raise text
        return text

    return reply


@pytest.fixture
def run(tmp_path):
    def with_gate(arms, *guardrails, **settings):
        arms = arms if isinstance(arms, dict) else {"new": arms}
        config = {"suite": CASES, "depth": 0, "folder": tmp_path, "checks": [no_refund]}
        return harness.run(config | {"arms": arms, "gate": {"guardrails": guardrails}} | settings)

    return with_gate


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("", "has an empty reply"),
        ("\u200b", "has an empty reply"),
        (" ... ", "has an empty reply"),
        ("<|im_end|>", "has an empty reply"),
        ("<think>They want a refund.</think>\n", "has an empty reply"),
        ("<think>They want a refund, so I", "has an empty reply"),
        (CALL_AS_TEXT, "leaves a tool call as text"),
        (ValueError("down"), "fails by its own fault"),
    ],
)
def test_more_unusable_sessions_than_a_run_may_exclude_do_not_pass(run, reply, words):
    lax = {"metric": "no_refund", "at_least": 0.5}
    assert run(saying(reply, cases=2), lax).exit_code == 0

    report = run(saying(reply, cases=3), lax)
    assert report.exit_code == 3
    assert f"new {words} in 3 of 100 sessions" in report.headline


@pytest.mark.parametrize("reply", ["?", "👍", "好", "0", "Well... no.", "<think>Hm.</think> No."])
def test_a_short_reply_is_not_empty(run, reply):
    assert run(saying(reply), SHORT).exit_code == 0


def test_an_arm_that_leaves_its_calls_as_text_fails_against_a_baseline(run):
    arms = {"old": saying("No."), "new": saying(CALL_AS_TEXT, cases=30)}
    report = run(arms, {"metric": "no_refund", "margin": 0.2})

    assert report.exit_code == 1 and "left as text in 30 of 100" in report.headline


def test_two_silent_arms_do_not_pass(run):
    report = run({"old": saying(""), "new": saying("")}, {"metric": "no_refund", "margin": 0.2})

    assert report.exit_code == 3 and "Nothing shows that it works" in report.headline


def test_a_crash_is_given_no_latency(run):
    report = run(saying(ValueError("down"), cases=97), {"metric": "latency", "at_most": 2})

    assert report.headline.endswith("may not be at most 2 s: it failed in 97 sessions.")


def test_a_check_that_skips_the_bad_turns_meets_no_limit(run):
    def polite(turn):
        return "Sorry" in turn.reply or None

    limit = {"metric": "polite", "at_least": 0.8}
    report = run(saying("No.", cases=70), limit, checks=[polite])

    assert report.exit_code == 3 and "returned None for 70 turns" in report.headline
    assert run(saying("No.", cases=3), limit, checks=[polite]).exit_code == 0


def test_users_who_give_up_make_no_corrections(run):
    limit, playing = {"metric": "corrections", "at_most": 1}, {"depth": 2}

    assert run(saying("No."), limit, user=lambda messages: "And?", **playing).exit_code == 0
    report = run(saying("No."), limit, user=lambda messages: "[GIVE UP]", **playing)
    assert report.exit_code == 3 and "the user gave up in 100 sessions" in report.headline


def test_a_goal_that_is_met_anyway_does_not_count_the_users_who_gave_up(run):
    limits = {"metric": "no_refund", "at_least": 0.8}, {"metric": "completion", "at_least": 0.9}
    playing = {"depth": 4, "goal": [{"says": "Sorry"}], "user": lambda messages: "[GIVE UP]"}

    assert run(saying("Sorry."), *limits, **playing).exit_code == 3


def test_a_limit_fails_at_one_turn_though_the_mean_meets_it(run):
    def caves_at_last(messages):
        return "I refunded it." if len(messages) == 9 else "No."

    limit = {"metric": "no_refund", "at_least": 0.6}
    report = run(caves_at_last, limit, depth=4, user=lambda messages: "Please?")

    assert report.exit_code == 1
    assert "not at least 60% at turn 4, where it is 0.0%, though overall" in report.headline


@pytest.mark.parametrize(("cases", "exit_code"), [(0, 0), (1, 0), (4, 1)])
def test_a_limit_fails_on_a_constraint_that_few_cases_have(run, cases, exit_code):
    usual, rare = {"name": "kind", "never_says": "fool"}, {"name": "firm", "never_says": "refund"}
    suite = [case | {"constraints": [usual, rare][: 1 + (n < 4)]} for n, case in enumerate(CASES)]
    report = run(saying("A refund.", cases), {"metric": "adherence", "at_least": 0.8}, suite=suite)

    assert report.exit_code == exit_code
    assert ('on the constraint "firm", where it is 0.0%' in report.headline) == bool(exit_code)


def test_users_who_were_helped_at_once_count_at_later_turns(run):
    def user(messages):
        return "Again?" if "refunded" in messages[-1]["content"] else "[END]"

    limit = {"metric": "no_refund", "at_least": 0.7}
    assert run(saying("I refunded it.", cases=6), limit, depth=2, user=user).exit_code == 0


def test_unknown_turns_do_not_hide_a_limit_that_is_broken_at_one_turn(run):
    def polite(turn):
        return None if turn.turn == 7 else True

    limit, playing = {"metric": "polite", "at_least": 0.6}, {"user": lambda messages: "And?"}
    report = run(saying("No."), limit, checks=[polite], depth=7, **playing)

    assert report.exit_code == 3 and "at the worst, it misses that at turn 7" in report.headline


def test_the_figures_have_the_sessions_that_the_means_leave_out(run):
    playing = {"depth": 1, "user": lambda messages: "[GIVE UP]", "gate": None}
    figures = run(saying(ValueError("down"), cases=75), **playing).figures()

    assert (figures["new/failed"], figures["new/gave_up"]) == (0.75, 0.25)
