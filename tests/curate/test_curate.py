import json
import random
from pathlib import Path

import pytest
from typer.testing import CliRunner

import harness
from harness.cli.app import app
from harness.logs.suites import read_suite
from tests.curate.chats import chat, chats, judge, write
from tests.support.server import failure, verdict
from tests.support.tiny_models import tiny_chat_model


def curate(project, records, top_k, out="curated", **options):
    logs = write(project.folder / "logs.jsonl", records)
    return harness.curate_suite(logs, project.path, top_k, project.folder / out, **options)


def cases(curation):
    return list(read_suite(Path(curation.suite)))


def test_cutoffs_and_ranks_follow_the_ratings(project):
    records = [
        chat("routine", [1, 2]),
        chat("twice", [5, 1, 5]),
        chat("tie-b", [2, 4, 3]),
        chat("tie-a", [3, 4, 2]),
    ]
    choices = curate(project, records, 10).choices
    assert [(each.case_id, each.cutoff_turn) for each in choices] == [
        ("twice", 0),
        ("tie-a", 1),
        ("tie-b", 1),
        ("routine", 1),
    ]
    assert choices[0].score == pytest.approx(1.5 + 1.5 + 0.2**3 + 0.25)
    assert choices[1].densities == pytest.approx([0.6**3, 0.8**3, 0.4 * 0.2**2])
    # One call a turn, six more for a turn of 3 or more, and one brief a case.
    assert len(project.server.calls()) == 11 + 6 * 6 + 4


@pytest.mark.parametrize("order", ["ranked", "random"])
def test_top_k_is_a_prefix_whatever_the_order_of_the_log(project, order):
    records = [*chats(12), chat("c0", [4, 4], length=9), chats(1)[0] | {"id": "copy"}]
    for number, record in enumerate(records):
        record |= {"user_id": number % 5, "topic": number % 2}
    large = curate(project, records, 12, "large", order=order)
    random.Random(1).shuffle(records)
    small = curate(project, records, 10, "small", order=order)
    assert cases(small) == cases(large)[:10]
    assert small.suite_hash == large.hashes[10]
    assert sum(large.removed.values()) + large.cases == large.read == 14


def test_nothing_after_a_cutoff_reaches_an_arm_or_the_simulator(project):
    curation = curate(project, [chat(f"c{n}", [2, 5, 1, 3]) for n in range(3)], 3)
    project.server.requests.clear()
    report = project.configure(suite="curated").run()
    assert report.suite.scenario_set_hash == curation.suite_hash
    arms, user = (json.dumps(project.server.calls(role)) for role in ("arm", "user"))
    assert "ask-c0-1" in arms
    assert "GOAL ask-c0-0 reply-c0-0 ask-c0-1" in user
    assert "GOAL" not in arms
    for later in ("reply-c0-1", "ask-c0-2", "reply-c0-2", "ask-c0-3"):
        assert later not in arms + user


def test_personal_data_and_reasoning_reach_no_model_and_no_file(project):
    record = chat("c", [4, 5], id="jo@example.com", user_id="u-771", email="jo@example.com")
    record["messages"][1]["content"] = "<think>Private thought</think>Noted: jo@example.com"
    [case] = cases(curate(project, [record], 1))
    (project.folder / "logs.jsonl").unlink()
    assert case.messages[1]["content"] == "Noted: [EMAIL_1]"
    everything = project.stored_text() + json.dumps(project.server.requests)
    for private in ("jo@example.com", "u-771", "Private thought"):
        assert private not in everything


def test_ids_tags_and_the_report_give_no_person_away(project):
    shared = {"topic": "Refund to jo@example.com", "mobile": "5550199"}
    records = [
        chat("a", [4, 5], id="whatsapp_447700900123", **shared),
        chat("b", [4, 5], id="u-771/3", user_id="u-771", **shared),
        chat("c", [4, 5], topic="Call Jo Bloggs"),
        {"messages": [{"sender": "al@example.com", "text": "Hello"}]},
    ]
    curation = curate(project, records, 3, skip_unreadable=True)
    (project.folder / "logs.jsonl").unlink()
    assert [each.value for each in curation.spread["use_case"]] == ["Refund to [EMAIL_1]", "1 more"]
    assert "logs.jsonl:4" in curation.problems[0]
    assert any((project.folder / "curated" / ".suite.work" / "journal").iterdir())
    everything = project.stored_text() + json.dumps(project.server.requests)
    for private in ("@example.com", "5550199", "447700900123", "u-771", "Bloggs"):
        assert private not in everything


def test_a_case_that_leaves_no_room_is_replaced_from_lower_ranks(project):
    project.server.listing = [
        {"id": name, "max_model_len": 300 if name == "arm-b" else 9000}
        for name in ("arm-a", "arm-b", "user", "judge")
    ]
    project.configure(depth=1, curate={"reply_tokens": 50, "user_tokens": 20})
    # The test server counts words: 120 of the 300 are kept for the rollout.
    records = [
        chat("long", [5, 5], length=90),
        chat("snug", [4, 4], length=89),
        chat("low", [1, 1]),
    ]
    curation = curate(project, records, 2)
    assert [each.id for each in cases(curation)] == ["snug", "low"]
    assert (curation.removed["too_long"], curation.contexts["arms.b"]) == (1, 300)
    project.configure(depth=9)
    with pytest.raises(harness.InputError, match=r"no case can fit arms\.b"):
        curate(project, records, 2)


def test_a_conversation_over_the_judges_context_is_rated_as_far_as_it_fits(project):
    def narrow(body):
        if "ask-long-3" in body["messages"][-1]["content"]:
            return failure(400, "This model's maximum context length is 2048 tokens.")
        return judge(body)

    project.server.respond = narrow
    [choice] = curate(project, [chat("long", [2, 4, 1, 5, 5])], 1).choices
    assert (choice.cutoff_turn, len(choice.ratings), choice.turns) == (1, 3, 5)


def test_baselines_need_no_ratings(project):
    curation = curate(project, chats(8), 4, cutoff="last", order="random")
    assert all(each.cutoff_turn == each.turns - 1 for each in curation.choices)
    assert len(project.server.calls()) == 4
    other = curate(project, chats(8), 4, "other", cutoff="last", order="random", seed=1)
    assert other.suite_hash != curation.suite_hash


def test_an_outage_writes_no_suite_and_the_same_command_resumes(project):
    def flaky(body):
        return failure(400) if "ask-c1-" in body["messages"][-1]["content"] else judge(body)

    project.server.respond = flaky
    with pytest.raises(harness.MeasurementError, match="failed on 1 of 4 conversations"):
        curate(project, chats(4), 2)
    assert not (project.folder / "curated" / "suite.jsonl").exists()
    project.server.respond, project.server.requests = judge, []
    first = curate(project, chats(4), 2)
    asked = [body["messages"][-1]["content"] for body in project.server.calls()]
    assert all("ask-c1-" in text for text in asked if "At user turn" in text)
    project.server.requests = []
    assert curate(project, chats(4), 3).choices[:2] == first.choices
    assert len(project.server.calls()) == 1


def test_a_rating_off_the_scale_is_listed_and_never_made_up(project):
    def confused(body):
        return verdict(body, 8) if "ask-c1-" in body["messages"][-1]["content"] else judge(body)

    project.server.respond = confused
    project.configure(analysis={"max_excluded": 0.5})
    curation = curate(project, chats(3), 3)
    assert (curation.cases, curation.removed["unrated"]) == (2, 1)
    assert curation.problems[0].startswith("c1 was not rated")


def test_other_work_is_never_overwritten(project):
    with pytest.raises(harness.InputError, match="not as curation left it"):
        curate(project, chats(3), 2, "suite.jsonl")
    suite = Path(curate(project, chats(3), 2).suite)
    with pytest.raises(harness.InputError, match="different pool of conversations"):
        curate(project, chats(4), 2)
    suite.write_text(suite.read_text().replace("A tester", "A nurse"))
    with pytest.raises(harness.InputError, match="not as curation left it"):
        curate(project, chats(3), 3)


def test_the_command_reports_in_the_terminal_and_on_a_page(project):
    logs = write(project.folder / "logs.jsonl", [chat("<b>[bold]", [4, 5]), chat("one", [3]), 7])
    out = project.folder / "top.jsonl"
    command = ["curate", logs, "--config", project.path, "--top-k", 5, "--out", out]
    printed = CliRunner().invoke(app, [*map(str, command), "--skip-unreadable"]).stdout
    assert "1 case from 3 conversations" in printed
    assert "<b>[bold]" in printed
    page = (project.folder / "top.curation.html").read_text()
    assert "&lt;b&gt;[bold]" in page
    assert "logs.jsonl:3" in page
    assert "A poor one would lose the user." in page


def test_an_arm_that_the_harness_runs_is_fitted_without_its_weights(project):
    folder = tiny_chat_model(project.folder / "tiny", max_position_embeddings=400)
    (folder / "model.safetensors").unlink()
    project.configure(depth=0, arms={"tiny": {"model": "tiny", "max_tokens": 100}})
    # This tokenizer has a token for each byte, so the first is 80 words and 560 tokens.
    curation = curate(project, [chat("long", [5, 1], length=40), chat("short", [4, 1])], 1)
    assert ([each.id for each in cases(curation)], curation.contexts) == (
        ["short"],
        {"arms.tiny": 400},
    )


def test_the_result_prints_its_summary_and_stands_for_its_suite(project):
    curation = curate(project, chats(3), 2)

    assert str(curation).startswith("2 cases from 3 conversations.")
    assert harness.dry_run(harness.load_config(project.path, suite=curation)).cases == 2
