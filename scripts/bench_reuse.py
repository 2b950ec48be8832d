"""What ordinary changes cost in calls, and what a crowded store adds to a run."""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

from benchmarking import HARNESS, STUB, ask, free_port, measure, serving, write_project


def rubric(*names: str) -> str:
    anchors = {0: "No", 4: "Yes"}
    criteria = [{"name": name, "question": f"Is it {name}?", "anchors": anchors} for name in names]
    return json.dumps({"name": "bench", "version": 1, "criteria": criteria})


def changes(folder: Path, cases: int, port: int) -> None:
    path = write_project(folder, cases + 10, [port], revision="1")
    config = json.loads(path.read_text()) | {"limit": cases}
    arms = config["arms"]
    config |= {"arms": {"a": arms["a"]}, "judge": config["judge"] | {"rubric": "rubric.yaml"}}
    (folder / "rubric.yaml").write_text(rubric("kind"))

    def step(change: str, needed: int | str, *command: str) -> int:
        path.write_text(json.dumps(config))
        before = ask(port, "/stats")["answered"]
        measure([*HARNESS, *command], folder)
        calls: int = ask(port, "/stats")["answered"] - before
        print(f"| {change} | {calls} | {needed} |", flush=True)
        return calls

    print("| Change | Calls, with all checks | Needed |\n|---|--:|--:|")
    step("The first night", 11 * cases, "run", "--out", "runs/pinned")
    measure([*HARNESS, "pin", "runs/pinned"], folder)
    step("Two reruns", 22 * cases, "noise", "harness.yaml", "--reruns", "2")
    step("None", 0, "run")
    (folder / "rubric.yaml").write_text(rubric("kind", "brief"))
    rescore = "rescore", "runs/pinned", "--config", "harness.yaml", "--out", "runs/v2", "--baseline"
    step("A criterion, for the pin and the reruns", 3 * 4 * cases, *rescore)
    config["limit"] += 10
    step("Ten cases", 15 * 10, "run")
    config["arms"] = {name: arms["a"] | {"model": name} for name in "abc"}
    step("Two more arms", 2 * 15 * (cases + 10), "run")
    config["arms"]["d"] = arms["a"] | {"model": "d"}
    step("A fourth arm", 15 * (cases + 10), "run")

    lines = (folder / "suite.jsonl").read_text().splitlines(keepends=True)
    curate = "curate", "logs.jsonl", "--config", "harness.yaml", "--top-k", str(cases + 1), "--out"
    (folder / "logs.jsonl").write_text("".join(lines[:cases]))
    first = step("The first curation", "", *curate, "first.jsonl")
    (folder / "logs.jsonl").write_text("".join(lines[: cases + 1]))
    step("One more conversation", f"{first / cases:.0f} on average", *curate, "second.jsonl")


def crowded_store(folder: Path, runs: int, port: int) -> None:
    write_project(folder, 20, [port], revision="1")
    measure([*HARNESS, "run", "--out", "runs/first"], folder)
    alone = min(measure([*HARNESS, "run"], folder).cpu_seconds for _ in range(3))
    for number in range(runs):
        shutil.copytree(folder / "runs/first", folder / f"runs/{number}", copy_function=os.link)
    crowded = min(measure([*HARNESS, "run"], folder).cpu_seconds for _ in range(3))
    print(f"A whole run takes {alone:.2f} CPU seconds, and {crowded:.2f} among {runs:,} runs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300, help="0 leaves the changes out")
    parser.add_argument("--runs", type=int, default=1000, help="0 leaves the crowded store out")
    options, port = parser.parse_args(), free_port()
    with serving(STUB, port):
        for bench, size in ((changes, options.cases), (crowded_store, options.runs)):
            if size:
                with tempfile.TemporaryDirectory() as folder:
                    bench(Path(folder), size, port)


if __name__ == "__main__":
    main()
