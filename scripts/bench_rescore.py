"""The cost of scoring stored sessions again, beside `inspect score`, in one run.

A session is six logged messages and four scored turns. The judge is a stub on loopback that answers
at once in JSON, with 64 calls in flight. PEERS is the folder that bench_run.py takes.
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench_run import IN_FLIGHT, peer_commands
from benchmarking import HARNESS, Command, ask, free_port, measure, peer_environment, serving

from harness.core.case import Case
from harness.core.instrument import Instrument
from harness.core.manifest import ArmInfo
from harness.core.messages import message
from harness.core.session import EndReason, ScoredSession, Session, Turn
from harness.runner.sealing import new_manifest
from harness.store.run_folder import RunFolder
from harness.store.suite import Suite
from harness.store.tables import write_tables

TURNS = 4


def write_archive(folder: Path, peers: Path, count: int) -> None:
    """A sealed run of one arm, whose text is drawn from the workload's."""
    lines = (peers / "cases.jsonl").read_text().splitlines()
    texts = [each["content"] for line in lines for each in json.loads(line)["messages"]]
    rng = random.Random(0)
    cases = (
        Case(id=str(n), messages=[message(r, rng.choice(texts)) for r in ("assistant", "user") * 3])
        for n in range(count)
    )
    suite = Suite("workload", cases)

    def sessions() -> Iterator[ScoredSession]:
        for case in suite:
            roles, start = (("assistant", "user") * TURNS)[:-1], len(case.messages)
            played = [message(role, f"{rng.choice(texts)} {rng.random():<99}.") for role in roles]
            turns = [Turn(at, at + 1) for at in range(start, start + len(played), 2)]
            ending = EndReason.MAX_TURNS, TURNS - 1
            yield ScoredSession(
                Session("candidate", case.id, 0, case.messages + played, start, turns, *ending)
            )

    write_tables(folder, suite, sessions())
    instrument = Instrument(suite=suite.part, depth=TURNS - 1)
    arms = {"candidate": ArmInfo(hash="candidate")}
    RunFolder(folder).seal(new_manifest(None, folder, instrument=instrument, arms=arms, metrics=[]))


def harness_command(peers: Path, turns: int, port: int, scratch: Path) -> Command:
    judge = {"model": "judge", "base_url": f"http://127.0.0.1:{port}/v1"}
    config, source = scratch / "rescore.yaml", scratch / f"archive-{turns}"
    config.write_text(json.dumps({"judge": judge, "concurrency": IN_FLIGHT}))
    write_archive(source, peers, turns // TURNS)
    return [*HARNESS, "rescore", source, "--config", config, "--out", scratch / f"new-{turns}"]


def inspect_command(peers: Path, turns: int, port: int, scratch: Path) -> Command:
    evaluate = peer_commands(peers, turns // TURNS)["inspect"]
    logs = scratch / "inspect"
    measure([*evaluate, "--no-score", "--log-dir", logs], peers, peer_environment(peers, port))
    return [
        *(evaluate[0], "score", next(logs.glob("*.eval")), "--display", "none", "--overwrite"),
        *("--scorer", "inspect_task.py@per_turn", "--action", "overwrite"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--turns", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--peer-turns", type=int, default=2000, help="0 leaves Inspect out")
    options = parser.parse_args()
    peers, port = options.peers.absolute(), free_port()
    env = peer_environment(peers, port)
    jobs = [("harness rescore", harness_command, turns) for turns in options.turns]
    jobs += [("inspect score", inspect_command, options.peer_turns)] * bool(options.peer_turns)
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving([sys.executable, peers / "stub.py"], port),
    ):
        measure(harness_command(peers, 8, port, Path(scratch)), peers)  # fills the bytecode cache
        print("| | Judge calls | CPU seconds | Calls per CPU second | Peak MB |")
        print("|---|---|---|---|---|")
        for name, prepare, turns in jobs:
            command = prepare(peers, turns, port, Path(scratch))
            ask(port, "/reset", post=True)
            cost = measure(command, peers, env)
            calls = ask(port, "/count")["answered"]
            rate = calls / cost.cpu_seconds
            print(
                f"| {name} | {calls:,} | {cost.cpu_seconds:.1f} | {rate:,.0f} "
                f"| {cost.peak_mb:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
