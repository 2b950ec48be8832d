"""An arm in a log does not win by leaving its hard turns unplayed."""

import pytest

import harness


def is_right(turn):
    return "wrong" not in turn.reply


def exchanges(*replies):
    """A conversation with these replies, where None is a message that got none."""
    messages = []
    for turn, reply in enumerate(replies):
        messages.append({"role": "user", "content": f"Question {turn}"})
        messages += [{"role": "assistant", "content": reply}] if reply else []
    return messages


def compared(folder, replies, *, paired=False):
    records = [
        {"id": f"{arm}{n}", "arm": arm, "messages": exchanges(*replies(arm == "treatment", n))}
        | ({"task": f"t{n}"} if paired else {})
        for arm in ("control", "treatment")
        for n in range(100)
    ]
    harness.import_logs(records, folder / "logged", columns={"task": "task"} if paired else {})
    config = {"checks": [is_right]}
    if paired:
        config["gate"] = {"guardrails": [{"metric": "is_right", "margin": 0.1}]}
    return harness.rescore(folder / "logged", config, folder / "scored")


def skips_hard_ones(is_new, n):
    return ["fine" if n % 5 > 1 else None if is_new else "wrong"]


def skips_hard_follow_ups(is_new, n):
    return ["fine", *skips_hard_ones(is_new, n)]


def ends_before_it_gets_hard(is_new, n):
    return ["fine"] if is_new else ["fine", "fine", "wrong" if n % 2 else "fine"]


@pytest.mark.parametrize(
    ("replies", "why"),
    [
        (skips_hard_ones, "end on an unanswered message more often"),
        (skips_hard_follow_ups, "end on an unanswered message more often"),
        (ends_before_it_gets_hard, "differ in length"),
    ],
)
def test_an_unpaired_lead_that_is_owed_to_missing_turns_has_no_verdict(tmp_path, replies, why):
    report = compared(tmp_path, replies)

    (contrast,) = report.unpaired_contrasts
    assert contrast.ci95[0] > 0 and contrast.verdict == "cannot_tell"
    assert any(why in note for note in report.notes)


def test_a_lead_at_equal_turns_stands_though_the_conversations_are_shorter(tmp_path):
    def replies(is_new, n):
        return ["fine"] if is_new else ["wrong" if n % 2 else "fine"] * 3

    assert compared(tmp_path, replies).unpaired_contrasts[0].verdict == "better"


@pytest.mark.parametrize("replies", [skips_hard_ones, skips_hard_follow_ups])
def test_paired_logs_fail_a_gate_on_unanswered_messages(tmp_path, replies):
    report = compared(tmp_path, replies, paired=True)

    assert report.exit_code == 1 and "unanswered message in 40 of 100" in report.headline
