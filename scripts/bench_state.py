"""What a large state costs: a suite with a 5 MB database in each session, beside an empty one.

A session has four turns of three tool calls, a goal, a constraint on the state and a Python check
that reads it. Its tools read one record, change one, or search them all. The database comes from
the case's `state`, or from the session's first tool call.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import orjson
from benchmarking import measure

ROWS = 48_000  # 5 MB of JSON
SHOP = """
from pathlib import Path
import orjson
import harness

def orders(state):
    if "orders" not in state:
        state["orders"] = orjson.loads(Path("orders.json").read_bytes())
    return state["orders"]

@harness.tool
def read(state): return orders(state).get("o7")
@harness.tool
def write(state): orders(state).setdefault("o7", {"price": 0})["price"] += 1
@harness.tool
def search(state): return sum(order["price"] > 500 for order in orders(state).values())

def calling(*names):
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in names]
    return lambda messages: "Done." if messages[-1]["role"] == "tool" else {"tool_calls": calls}

by_key, searching = calling("read", "write", "read"), calling("search", "write", "read")

def is_sane(view): return view.state["orders"]["o7"]["price"] > 0
"""
# Sealing deletes the journal, so this notes its size just before.
RUN = """
import sys
from pathlib import Path
import harness

def note_journal(event, arguments):
    if event == "shutil.rmtree" and (files := list(Path(arguments[0]).glob("*.jsonl"))):
        Path("journal.txt").write_text(str(sum(file.stat().st_size for file in files)))

sys.addaudithook(note_journal)
sys.exit(harness.run("harness.yaml").exit_code)
"""


def database(rows: int) -> dict[str, Any]:
    rng = random.Random(0)
    return {
        f"o{number}": {"name": rng.randbytes(24).hex(), "price": number * 1.5, "status": "open"}
        for number in range(rows)
    }


def cost(
    orders: dict[str, Any], in_case: bool, agent: str, cases: int, repeats: int
) -> list[float]:
    """Seal a run, and give its CPU seconds and the bytes of its journal."""
    case = {
        "opening": "Hello",
        "user": {"script": ["One", "Two", "Three"]},
        "state": {"orders": orders} if in_case else {},
        "goal": {"state": "orders.o7.price", "at_least": 4},
        "constraints": {"name": "cheap", "state": "orders.o7.price", "at_most": 100},
    }
    config = {
        "suite": "suite.jsonl",
        "repeats": repeats,
        "arms": {name: {"agent": f"shop:{agent}"} for name in ("a", "b")},
        "tools": "shop",
        "checks": [{"name": "sane", "python": "shop:is_sane"}],
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (folder / "suite.jsonl").open("wb") as suite:
            suite.writelines(orjson.dumps({"id": n, **case}) + b"\n" for n in range(cases))
        (folder / "orders.json").write_bytes(orjson.dumps({} if in_case else orders))
        (folder / "shop.py").write_text(SHOP)
        (folder / "harness.yaml").write_text(json.dumps(config))
        seconds = measure([sys.executable, "-c", RUN], folder).cpu_seconds
        return [seconds, int((folder / "journal.txt").read_text())]


def seconds_to_copy(orders: dict[str, Any]) -> float:
    """Through orjson, which is the quickest plain way."""
    started = time.process_time()
    for _ in range(5):
        orjson.loads(orjson.dumps(orders))
    return (time.process_time() - started) / 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    orders, size = database(ROWS), (options.cases, options.repeats)
    sessions = 2 * options.cases * options.repeats
    copies = seconds_to_copy(orders) * sessions
    print(f"{len(orjson.dumps(orders)) / 1e6:.1f} MB; {sessions} copies take {copies:.2f} s")
    cost({}, True, "by_key", 1, 1)  # fills the bytecode cache
    empty_seconds, empty_bytes = cost({}, True, "by_key", *size)
    print("| Database | Tools | CPU s | Ratio, less copies | Journal kB | Ratio |")
    print("|---|---|---|---|---|---|")
    print(f"| empty | by_key | {empty_seconds:.2f} | | {empty_bytes / 1e3:,.0f} | |")
    for in_case, agent in ((True, "by_key"), (True, "searching"), (False, "by_key")):
        seconds, journal = cost(orders, in_case, agent, *size)
        print(
            f"| {'in the case' if in_case else 'loaded by a tool'} | {agent} | {seconds:.2f} "
            f"| {(seconds - copies) / empty_seconds:.1f} | {journal / 1e3:,.0f} "
            f"| {journal / empty_bytes:.1f} |"
        )


if __name__ == "__main__":
    main()
