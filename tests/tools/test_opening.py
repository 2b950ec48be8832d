"""The simulated user writes the opening of a case that has none."""

from itertools import count

import pytest

import harness
from harness import InputError
from tests.support.server import failure, is_probe

CASE = {"id": "c", "user": {"goal": "Return the tea"}}


def test_all_arms_get_one_opening_even_across_a_resume(project, server):
    numbers, is_down = count(), True

    def respond(body):
        if body["model"] == "user" and not is_probe(body):
            return f"Opening {next(numbers)}. [END]"
        return failure(400) if is_down and body["model"] == "arm-b" and not is_probe(body) else None

    server.respond = respond
    assert project.configure([CASE], depth=0).run().exit_code == 4
    is_down = False
    project.run()
    sessions = project.table("sessions")
    assert [each[0]["content"] for each in sessions["messages"]] == ["Opening 0."] * 2
    assert sessions["history_length"].to_list() == [1, 1]
    assert len(project.table("usage", role="user")) == len(server.calls("user")) == 1
    assert "Return the tea" not in str(server.calls("arm") + server.calls("judge"))
    new_judge = harness.Config(judge=server.role("judge-2"))
    assert harness.rescore(project.out, new_judge, project.folder / "again").valid


@pytest.mark.parametrize("written", ["", "[END]"])
def test_a_user_who_writes_none_is_no_arms_fault(project, server, written):
    server.respond = lambda body: written if "Return the tea" in str(body) else None
    project.configure([CASE | {"goal": {"says": "x"}}, {"id": "d", "opening": "Hello."}]).run()
    ended = project.table("sessions", case_id="c").select("end_reason", "completed")
    assert ended.rows() == [("user_blank", None)] * 2


def test_it_needs_a_goal_and_a_simulator(project):
    with pytest.raises(InputError, match="give an `opening`"):
        project.configure([{"id": "c"}]).run()
    with pytest.raises(InputError, match="case c has no `opening`, and the config has no `user`"):
        project.configure([CASE], user=None, depth=0).run()
