"""Time and peak memory of a run, a report and a rescore in which one reply is very large."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarking import HARNESS, measure

CODE = """
import random

def reply(messages):
    return random.Random(0).randbytes({size} // 2).hex() if messages[0]["content"] == "0" else "OK."

def is_polite(turn):
    return True
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, nargs="+", default=[10, 100])
    for megabytes in parser.parse_args().mb:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "bot.py").write_text(CODE.format(size=megabytes * 10**6))
            cases = (json.dumps({"id": number, "opening": str(number)}) for number in range(40))
            (folder / "suite.jsonl").write_text("\n".join(cases))
            config = {"suite": "suite.jsonl", "depth": 0, "arms": {"a": {"agent": "bot:reply"}}}
            checks = {"checks": [{"name": "polite", "python": "bot:is_polite"}]}
            (folder / "run.yaml").write_text(json.dumps(config))
            (folder / "checks.yaml").write_text(json.dumps(config | checks))
            for command in (
                ["run", "run.yaml", "--out", "first"],
                ["report", "first"],
                ["rescore", "first", "--config", "checks.yaml", "--out", "again"],
            ):
                cost = measure([*HARNESS, *command], folder)
                used = f"{cost.cpu_seconds:.1f} CPU s, {cost.peak_mb:,.0f} MB at the peak"
                print(f"{megabytes} MB, {command[0]}: {used}")


if __name__ == "__main__":
    main()
