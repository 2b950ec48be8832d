"""Whatever a tool does to its state, the snapshots and the changes agree with a plain dict."""

import bisect
import copy
import datetime
import heapq
import json
import pickle
import random

import pytest

from harness.core.case import Case
from harness.core.copy_on_read import private_copy
from harness.core.state import patched
from harness.rollout.session_state import SessionState

ROWS = 2100  # enough for a table to be watched


def database():
    return {
        "rows": [{"id": n, "tags": [n]} for n in range(ROWS)],
        "by/id~": {f"k{n}": {"n": n} for n in range(ROWS)},
        "heap": [[n, [n]] for n in range(ROWS)],
        "small": {"flag": 0, "items": []},
    }


MUTATIONS = """
rows[n]["id"] += 1
rows[-1]["tags"].append(n)
rows[n] = {"id": n, "tags": []}
rows[n:n + 2] = [{"id": 0, "tags": []}]
rows[n:n + 2][1]["tags"].append(1)
rows.append({"id": n, "tags": []})
rows.extend([{"id": n, "tags": []}]); rows[-1]["id"] = 5
rows += [{"id": 1, "tags": []}]
rows.insert(n, {"id": n, "tags": []})
rows.pop(n)
del rows[n]
rows.remove(rows[n])
rows.sort(key=lambda row: -row["id"])
rows.reverse()
rows[n], rows[0] = rows[0], rows[n]
bisect.insort(rows, {"id": n, "tags": []}, key=lambda row: row["id"])
next(row for row in rows)["id"] = n
next(reversed(rows))["id"] = n
([] + rows)[n]["id"] = -1
(rows + [])[n]["id"] = -2
(rows * 1)[n]["id"] = -3
[*rows][n]["id"] = -4
copy.copy(rows)[n]["id"] = -5
copy.deepcopy(rows)[n]["id"] = -6
pickle.loads(pickle.dumps(state))["rows"][n]["id"] = -7
json.dumps(state)
state["rows"] = [row for row in rows if row["id"] != n]
state["moved"] = state.pop("rows"); state["rows"] = copy.deepcopy(state["moved"])
state["rows"], state["moved"] = state.get("moved", rows), rows
state["current"] = rows[n]
state.get("current", {})["id"] = n
state.pop("current", None)
held.append(rows[n]["tags"])
[tags.append(n) for tags in held]
held.clear()
table.setdefault(key, {})["n"] = -n
table.get(key, {})["m"] = True
table.pop(key, None)
table[key] = table.pop(key, {})
table[f"new{n}"] = {"n": 1.0}
table.update({key: {"n": 1}}, other={})
table |= {key: {}}
table.popitem()
list(table.values())[n]["v"] = n
list(table.items())[n][1]["i"] = n
dict(table).get(key, {})["d"] = n
{**table}.get(key, {})["s"] = n
({} | table).get(key, {})["o"] = n
(table | {}).get(key, {})["r"] = n
table.copy().get(key, {})["c"] = n
heapq.heappop(state["heap"])[1].append(n)
heapq.heappush(state["heap"], [n, []])
state["small"]["flag"] = [0, False, 0.0, None, "0"][n % 5]
state["small"]["items"].append((n, "pair"))
state.update(total=n)
[each for each in state.values()]
""".strip().splitlines()


def mutate(state, held, line, n):
    names = {"state": state, "held": held, "n": n, "key": f"k{n}"}
    for name, key in (("rows", "rows"), ("table", "by/id~")):
        if name in line:
            names[name] = state[key]
    modules = {each.__name__: each for each in (bisect, copy, heapq, json, pickle)}
    exec(line, modules | names)


def follow(lines, rng):
    start = database()
    tracked, plain = SessionState(start), database()
    held, held_plain, replayed = [], [], start
    for line in lines:
        n = rng.randrange(4)
        mutate(plain, held_plain, line, n)
        mutate(tracked.for_tools, held, line, n)
        replayed = patched(replayed, json.loads(json.dumps(tracked.settle())))
        expected = json.dumps(plain)
        agree = json.dumps(tracked.snapshot) == json.dumps(replayed) == expected
        assert agree, line
    untouched = start == database()
    assert untouched


@pytest.mark.parametrize("seed", range(4))
def test_every_way_to_change_the_state_is_seen(seed):
    rng = random.Random(seed)
    follow(rng.sample(MUTATIONS, len(MUTATIONS)), rng)


@pytest.mark.parametrize("line", MUTATIONS)
def test_a_change_to_a_fresh_copy_never_reaches_the_original(line):
    follow([line], random.Random(0))


@pytest.mark.parametrize(
    "line",
    [
        'rows[n]["id"] += 1',
        'rows.insert(n, {"id": n, "tags": []})',
        "rows.pop(n)",
        "table[key] = table.pop(key)",
        'state["rows"] = [row for row in rows if row["id"] != n]',
    ],
)
def test_a_small_change_to_a_large_state_is_stored_small(line):
    tracked = SessionState(database())
    mutate(tracked.for_tools, [], line, 700)
    tracked.settle()

    whole, changes = tracked.end_turn()
    assert whole is None
    assert 2 < len(changes) < 200
    assert tracked.end_turn() == (None, "[]")


@pytest.mark.parametrize("value", [{1, 2}, float("nan"), {1: "one"}, object()])
@pytest.mark.parametrize("start", [dict, database])
def test_what_json_would_not_bring_back_is_refused(start, value):
    tracked = SessionState(start())
    tracked.for_tools["odd"] = value

    with pytest.raises(ValueError, match="JSON"):
        tracked.settle()


def test_a_copy_is_a_dict_to_whatever_reads_it():
    state = private_copy(database())

    assert isinstance(state["rows"], list)
    assert state == database() == json.loads(json.dumps(state))
    assert type(copy.deepcopy(state)["rows"]) is list


def test_cases_take_a_large_state_as_they_take_a_small_one():
    def case(**more):
        return Case.model_validate({"id": "c", "opening": "Hi", "state": database() | more})

    assert case().state is case().state
    assert case(a=None).to_json()["state"] == database() | {"a": None}
    with pytest.raises(ValueError, match="JSON"):
        case(day=datetime.date(2027, 1, 1))
