import random

import numpy as np
import pytest

import harness
from harness.curate.fidelity import separability
from harness.curate.rendering import render_fidelity
from harness.report.terminal import as_text
from tests.curate.chats import chat, judge, words, write


def check(project, answer):
    project.server.respond = lambda body: answer(body) if body["model"] == "user" else judge(body)
    logs = write(project.folder / "logs.jsonl", [chat(f"c{n}", [1, 1, 1]) for n in range(70)])
    return harness.simulator_fidelity(logs, project.path, sample=60)


def test_a_simulator_with_a_habit_is_found_out(project):
    result = check(project, lambda body: f"Thank you kindly, {body['seed']}!")
    assert (result.n, result.stop_rate.simulated) == (60, 0)
    assert 10 < result.stop_rate.real < 30
    assert result.stop_rate.delta_ci95[1] < 0
    assert result.length.ratio == pytest.approx(28 / 129, rel=0.05)
    assert result.separability.auc > 0.95
    assert "kindly" in result.separability.simulated_words
    assert "kindly" in as_text(render_fidelity(result))


def test_the_simulator_sees_the_logged_reply_and_not_the_real_answer(project):
    result = check(project, lambda body: "[END]")
    assert (result.stop_rate.simulated, result.length, result.separability) == (60, None, None)
    calls = project.server.calls("user")
    prompts = {body["messages"][-1]["content"].splitlines()[1]: str(body) for body in calls}
    for each in result.examples:
        assert each.real is None or each.real.split()[8] not in prompts[each.reply]


def test_turns_from_one_source_are_not_told_apart():
    rng = random.Random(0)
    found = [
        separability(
            [(words(rng, rng.randint(1, 6)), words(rng, rng.randint(1, 6))) for _ in range(50)], 0
        )
        for _ in range(10)
    ]
    assert np.mean([each.auc for each in found]) == pytest.approx(0.5, abs=0.06)
    assert sum(low <= 0.5 <= high for low, high in (each.auc_ci95 for each in found)) >= 8


def test_the_examples_name_no_person(project):
    logs = write(project.folder / "logs.jsonl", [chat("c", [1, 1], id="jo@example.com")])
    result = harness.simulator_fidelity(logs, project.path)
    assert len(result.examples) == 1
    assert "jo@example.com" not in result.model_dump_json()


def test_a_record_that_another_continues_is_no_user_who_left(project):
    whole = chat("c", [1] * 4)
    requests = [whole | {"id": n, "messages": whole["messages"][: 2 * n]} for n in range(1, 5)]
    result = harness.simulator_fidelity(
        write(project.folder / "logs.jsonl", requests), project.path
    )
    assert [each.conversation_id for each in result.examples] == ["4"]
