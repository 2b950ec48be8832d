import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import harness
from harness.core.conversation import Conversation
from harness.core.messages import message
from harness.training.examples import read_examples
from harness.training.labels import Labeller

DAY = datetime(2025, 3, 30, tzinfo=UTC)
CHAT = [message("user", "Hi"), message("assistant", "Hello")]

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
# Whole hours, so that overlaps, ties and returns exactly at the limit are common.
visits = st.lists(
    st.tuples(st.sampled_from("ab"), st.integers(0, 24), st.integers(0, 4)), min_size=1, max_size=12
)


def at(hours):
    return DAY + timedelta(hours=hours)


def labels_of(visits, export=1000, hours=6):
    logs = [
        Conversation(
            str(i), "", CHAT, user_id=user, started_at=at(start), ended_at=at(start + took)
        )
        for i, (user, start, took) in enumerate(visits)
    ]
    records = []
    counts = Labeller(logs, "return", hours, at(export)).label(logs, records.append)
    assert counts.positive + counts.negative + counts.unresolved == len(visits)
    found = {int(record["id"]): record["label"] for record in records}
    return [found.get(index) for index in range(len(visits))]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@quick
@given(visits, st.integers(0, 36))
def test_the_label_is_its_definition(visits, export):
    def label(user, start, end):
        back = any(u == user and s > start and end <= s <= end + 6 for u, s, _ in visits)
        return int(back) if end + 6 <= export else None

    assert labels_of(visits, export) == [label(u, s, s + took) for u, s, took in visits]


@quick
@given(visits, st.integers(0, 36))
def test_a_later_export_changes_no_label_and_only_resolves_more(visits, export):
    known = [visit for visit in visits if visit[1] <= export]
    later = [
        label for visit, label in zip(visits, labels_of(visits), strict=True) if visit in known
    ]
    if known:
        pairs = zip(labels_of(known, export), later, strict=True)
        assert all(early in (None, final) for early, final in pairs)


@quick
@given(visits=visits, data=st.data())
def test_time_zones_change_nothing(tmp_path_factory, visits, data):
    def spelt(hours):
        zone = timezone(timedelta(minutes=15 * data.draw(st.integers(-48, 56))))
        return at(hours).astimezone(zone).isoformat()

    records = [
        {"user_id": user, "started_at": spelt(s), "ended_at": spelt(s + took), "messages": CHAT}
        for user, s, took in visits
    ]
    folder = tmp_path_factory.getbasetemp()
    logs, out = write(folder / "zones.jsonl", records), folder / "zones-labelled.jsonl"
    harness.label_engagement(logs, out, exported_at=spelt(24))
    written = [json.loads(line)["label"] for line in out.read_text().splitlines()]
    assert written == [label for label in labels_of(visits, 24) if label is not None]


def test_the_edges():
    second = 1 / 3600
    assert labels_of([("a", 0, 1), ("a", 7, 0)]) == [1, 0]
    assert labels_of([("a", 0, 1), ("a", 7 + second, 0)]) == [0, 0]
    assert labels_of([("a", 0, 3), ("a", 1, 1)]) == [0, 0]  # two tabs at once
    assert labels_of([("a", 0, 0), ("a", 0, 0), ("b", 1, 0)]) == [0, 0, 0]
    assert labels_of([("a", 0, 1), ("a", 2, 0)], export=7) == [1, None]
    assert labels_of([("a", 0, 1), ("a", 2, 0)], export=7 - second) == [None, None]


def test_every_conversation_is_accounted_for_and_the_output_trains(tmp_path):
    rated = [CHAT[0], CHAT[1] | {"label": 0}]
    logs = write(
        tmp_path / "logs.jsonl",
        [
            {"user_id": "a", "time": str(at(0)), "messages": rated, "label": 0, "app": "web"},
            {"user_id": "a", "time": str(at(1)), "messages": CHAT[:1]},
            {"time": str(at(2)), "messages": CHAT},
            {"user_id": "b", "time": str(at(9)), "messages": CHAT},
        ],
    )
    counts = harness.label_engagement(logs, tmp_path / "out.jsonl")
    assert (counts.positive, counts.negative, counts.unresolved) == (1, 0, 1)
    assert (counts.without_reply, counts.without_user_or_time, counts.exported_at) == (1, 1, at(9))
    (example,) = read_examples(counts.out, "label", None).examples
    assert (example.labels, example.time, example.fields.cells["app"]) == ([True], at(0), "web")


def test_another_message_is_a_label_on_each_reply(tmp_path):
    opener = [message("assistant", "Welcome")]
    logs = write(
        tmp_path / "l.jsonl", [{"messages": opener + CHAT * 2}, {"messages": (CHAT * 2)[:3]}]
    )
    counts = harness.label_engagement(logs, tmp_path / "out.jsonl", kind="continued")
    assert (counts.unit, counts.positive, counts.negative) == ("reply", 2, 1)
    assert read_examples(counts.out, "label", None).labels == [True, False, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a user id and a time"),
        ({"hours": float("nan")}, "--hours"),
        ({"exported_at": "soon"}, "--exported-at"),
        ({"out": "logs.jsonl"}, "apart from the logs"),
    ],
)
def test_unusable_requests_are_named(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(harness.InputError, match=cause):
        harness.label_engagement(write(tmp_path / "logs.jsonl", [{"messages": CHAT}]), **options)
