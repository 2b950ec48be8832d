"""A damaged journal or state file costs only what it held, and never changes a result."""

import itertools
import json
import random

import pytest

import harness
from harness.core.session import SessionKey
from harness.store.journal import CallKey, Journal
from tests.support.projects import simple_cases
from tests.support.server import failure, is_probe

ONE, OTHER = SessionKey("a", "one", 0), SessionKey("a", "other", 0)


def record(folder, key, values):
    """Go on with a session, and record those of the values that are not on record."""
    with Journal(folder) as journal:
        session = journal.of_session(key)
        for turn, value in enumerate(values):
            if CallKey(turn, "arm") not in session.earlier:
                session.record(CallKey(turn, "arm"), {"text": value})


def on_record(folder, key):
    with Journal(folder) as journal:
        return [value["text"] for value in journal.of_session(key).earlier.values()]


def replace_in_journal(folder, old, new):
    [segment] = [path for path in folder.iterdir() if old in path.read_bytes()]
    segment.write_bytes(segment.read_bytes().replace(old, new, 1))


def test_a_damaged_call_takes_only_the_later_calls_of_its_session_with_it(tmp_path):
    with Journal(tmp_path) as journal:
        sessions = [journal.of_session(key) for key in (ONE, OTHER)]
        for turn, session in itertools.product(range(3), sessions):
            session.record(CallKey(turn, "arm"), {"text": f"{session.key.case_id} {turn}"})
    replace_in_journal(tmp_path, b"one 1", b"one 9")

    assert on_record(tmp_path, ONE) == ["one 0"]
    assert on_record(tmp_path, OTHER) == ["other 0", "other 1", "other 2"]


def test_a_call_that_was_made_again_is_never_followed_by_what_followed_the_first(tmp_path):
    record(tmp_path, ONE, ["a", "first b", "first c"])
    replace_in_journal(tmp_path, b"first b", b"first ?")
    record(tmp_path, ONE, ["a", "second b"])
    assert on_record(tmp_path, ONE) == ["a", "second b"]

    record(tmp_path, ONE, ["a", "second b", "second c"])
    replace_in_journal(tmp_path, b"first ?", b"first b")  # as from a backup
    replace_in_journal(tmp_path, b"second b", b"second ?")
    assert on_record(tmp_path, ONE) == ["a", "first b", "first c"]


def test_whichever_byte_changes_only_true_calls_are_read(tmp_path):
    values = ["zero", "one", "two"]
    record(tmp_path, ONE, values)
    [segment] = tmp_path.iterdir()
    whole, rng = segment.read_bytes(), random.Random(0)
    for position in range(len(whole)):
        changed = rng.choice([byte for byte in b'\0\n"[9a' if byte != whole[position]])
        segment.write_bytes(whole[:position] + bytes([changed]) + whole[position + 1 :])
        kept = on_record(tmp_path, ONE)

        assert kept == values[: len(kept)]
        assert len(kept) >= whole[:position].count(b"\n")


def test_damage_while_the_journal_is_open_is_an_error_and_not_a_result(tmp_path):
    with Journal(tmp_path) as journal:
        journal.finish(ONE, {"value": 2.44})
        replace_in_journal(tmp_path, b"2.44", b"9.44")

        with pytest.raises(harness.MeasurementError, match="the same --out makes that entry again"):
            journal.result(ONE)


def test_a_hole_in_a_live_writers_segment_is_looked_at_again(tmp_path):
    with Journal(tmp_path) as driver, Journal(tmp_path) as worker:
        worker.finish(ONE, {"value": 1})
        replace_in_journal(tmp_path, b"value", b"\0\0\0\0\0")
        driver.refresh()
        replace_in_journal(tmp_path, b"\0\0\0\0\0", b"value")
        driver.refresh()

        assert driver.result(ONE) == {"value": 1}


def test_a_host_whose_clock_is_behind_is_still_read_in_order(tmp_path, monkeypatch):
    record(tmp_path, ONE, ["a"])
    monkeypatch.setattr("time.time_ns", lambda: 1)
    record(tmp_path, ONE, ["a", "b"])

    assert on_record(tmp_path, ONE) == ["a", "b"]


def test_a_journal_without_checksums_keeps_its_results_and_the_calls_before_damage(tmp_path):
    lines = [
        [ONE, [0, "arm", 0, 0], {"text": "kept"}, 5],
        {},
        [ONE, [2, "arm", 0, 0], {"text": "may depend on the damaged line"}, 5],
        [OTHER, "result", {"value": 1}, 0],
    ]
    text = "".join(json.dumps(line) + "\n" for line in lines)
    (tmp_path / f"{1:020}-00000000.jsonl").write_text(text)
    record(tmp_path, ONE, ["again", "new"])

    assert on_record(tmp_path, ONE) == ["kept", "new"]
    with Journal(tmp_path) as journal:
        assert journal.result(OTHER) == {"value": 1}


@pytest.fixture
def unfinished(project, server):
    """A run that an outage of the judge on its last case has left unfinished."""

    def outage(body):
        fails = body["model"] == "judge" and not is_probe(body) and "Case 2" in str(body)
        return failure(400) if fails else None

    server.respond = outage
    assert not project.configure(simple_cases(3), depth=1).run().valid
    server.respond = lambda body: None
    server.requests.clear()
    return project


@pytest.mark.parametrize("damage", [b"{}", b"\0\0garbage", b"[[1],2]", "a digit"])
def test_a_damaged_result_is_made_again_from_its_calls(unfinished, server, damage, capsys):
    [segment] = (unfinished.out / "journal").iterdir()
    lines = segment.read_bytes().split(b"\n")
    at = next(number for number, line in enumerate(lines) if b'"result"' in line)
    is_a_digit = damage == "a digit"
    lines[at] = lines[at].replace(b'"value":', b'"value":9', 1) if is_a_digit else damage
    segment.write_bytes(b"\n".join(lines))

    assert unfinished.run().valid
    assert "1 damaged line" in capsys.readouterr().err
    assert all("Case 2" in str(body) for body in server.calls())
    resumed = unfinished.table("scores")
    unfinished.run("undisturbed", fresh=True)
    assert resumed.equals(unfinished.table("scores"))


@pytest.mark.parametrize("content", ["", "{}", '{"format_version": 2}', "another seed", None])
def test_a_damaged_state_is_restored_and_still_refuses_a_change(unfinished, server, content):
    state = unfinished.out / "unfinished.json"
    if content == "another seed":
        content = state.read_text().replace('"seed": 0', '"seed": 1')
    state.unlink() if content is None else state.write_text(content)

    with pytest.raises(harness.InputError, match="a different seed"):
        unfinished.configure(seed=1).run()
    assert unfinished.configure(seed=0).run().valid
    assert not server.calls("arm")
    assert not list(unfinished.out.glob(".*"))


@pytest.mark.parametrize("content", ["", "{}", '{"format_version": 1}'])
def test_with_no_whole_state_the_journal_is_not_trusted(unfinished, server, content):
    (unfinished.out / ".unfinished.json.copy").unlink()
    (unfinished.out / "unfinished.json").write_text(content)

    with pytest.raises(harness.InputError, match=r"unfinished\.json is damaged"):
        unfinished.run()
    assert not server.requests
