"""Times `harness view` on a large run, whose tables are written directly.

python -m scripts.bench_viewer --cases 5000 --arms 23
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

import psutil

from harness.core.case import Case
from harness.core.instrument import Instrument, Metric
from harness.core.manifest import ArmInfo
from harness.core.messages import message
from harness.core.session import EndReason, Score, ScoredSession, Session, Turn, Usage
from harness.runner.reporting import write_report
from harness.runner.sealing import new_manifest
from harness.store.run_folder import RunFolder
from harness.store.suite import Suite
from harness.store.tables import write_tables
from scripts.benchmarking import HARNESS

TURNS = 4


def write_run(folder: Path, cases: int, arms: list[str]) -> None:
    """Sessions of about 4,000 characters, in words whose frequencies follow Zipf's law."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucm", k=rng.randint(2, 9))) for _ in range(20_000)]
    prose = " ".join(rng.choices(words, [1 / rank for rank in range(1, 20_001)], k=3_000_000))

    def text(length: int) -> str:
        start = rng.randrange(len(prose) - length)
        return prose[start : start + length]

    def sessions() -> Iterator[ScoredSession]:
        for case in suite:
            for arm in arms:
                messages, turns = [*case.messages], []
                for turn in range(TURNS):
                    messages += [message("user", text(150))] if turn else []
                    messages.append(message("assistant", f"{text(800)} {arm}-{case.id}-{turn}."))
                    turns.append(Turn(len(messages) - 1, len(messages)))
                end = EndReason.MAX_TURNS, TURNS - 1, rng.random() < 0.8
                scores = [
                    Score(turn, "quality", rng.uniform(0, 4), distribution=[0.2] * 5)
                    for turn in range(TURNS)
                ]
                usage = [
                    Usage(turn, role, "stop", 900, 200, 700)
                    for turn in range(TURNS)
                    for role in ("arm", "user", "judge")
                ]
                played = Session(arm, case.id, 0, messages, 1, turns, *end)
                yield ScoredSession(played, scores, usage)

    made = (
        Case(id=f"c{n}", messages=[message("user", text(300))], tags={"topic": f"t{n % 7}"})
        for n in range(cases)
    )
    suite = Suite("suite", made)
    write_tables(folder, suite, sessions())
    manifest = new_manifest(
        None,
        folder,
        instrument=Instrument(suite=suite.part, depth=TURNS - 1),
        arms={arm: ArmInfo(hash=arm) for arm in arms},
        metrics=[Metric(name="quality", kind="graded", low=0, high=4, scorer="judge")],
    )
    write_report(folder, manifest, None)
    RunFolder(folder).seal(manifest)


def measure(run: Path, cases: int, arms: list[str]) -> None:
    ids = [f"c{n}" for n in random.Random(1).sample(range(cases), 20)]
    steps = {
        "The first list, which verifies the run": [{}],
        "A case, two arms": [{"case": each} for each in ids],
        "Another pair of arms": [{"arm": [arms[0], each]} for each in arms[1:6]],
        "A case, all arms": [{"case": each, "arm": arms} for each in ids],
        "A filter and a sort": [{"tag": f"topic=t{n}", "sort": "lowest score"} for n in range(5)],
        "A search for a rare word": [{"q": f"{arms[1]}-{each}-2"} for each in ids[:5]],
        "A search for three words": [{"q": f"ta {each} zzz"} for each in ids[:5]],
    }
    with subprocess.Popen([*HARNESS, "view", run, "--json"], stdout=subprocess.PIPE) as server:
        try:
            home = json.loads(server.stdout.readline())["url"].rpartition("/")[0]
            process = psutil.Process(server.pid)
            pages = {name: ("cases", queries) for name, queries in steps.items()}
            for name, (page, queries) in (pages | {"The report": ("run", [{}])}).items():
                walls, cpus = [], []
                for query in queries:
                    address = f"{home}/{page}?{urlencode({'run': run.name} | query, doseq=True)}"
                    wall, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
                    with urllib.request.urlopen(address) as answer:
                        answer.read()
                    walls.append(time.perf_counter() - wall)
                    cpus.append(sum(process.cpu_times()[:2]) - cpu)
                print(f"{name}: wall {spread(walls)}, CPU {spread(cpus)}")
            status = Path(f"/proc/{server.pid}/status").read_text()
            print(f"Peak memory: {int(status.split('VmHWM:')[1].split()[0]) / 1024:.0f} MB")
        finally:
            server.terminate()


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s (at most {max(seconds):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--arms", type=int, default=23)
    parser.add_argument("--run", type=Path, help="Keep the run here, or use the one that is here.")
    options = parser.parse_args()
    arms = [f"arm{n}" for n in range(options.arms)]
    with tempfile.TemporaryDirectory() as scratch:
        run = options.run or Path(scratch) / "large"
        if not run.exists():
            write_run(run, options.cases, arms)
        measure(run, options.cases, arms)


if __name__ == "__main__":
    main()
