"""Times the commands against the stub, and their Python functions once everything is imported.

    python -m scripts.bench_commands small|long|large

`small` is 20 cases, 100 logged conversations and a tiny random classifier, with every command but
`view`, which `bench_viewer` times. `long` is 500 cases whose histories are 41 messages of Japanese
text. `large` is the analysis of a simulated run of 5,000 cases, 23 arms and depth 8.
"""

import argparse
import contextlib
import io
import json
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from string import ascii_lowercase

import numpy as np

import harness
from scripts.benchmarking import HARNESS, STUB, free_port, measure, serving, write_project
from tests.support.runs import make_results, write_run

Steps = dict[str, Callable[[], object]]

READING: Steps = {
    "report run": lambda: harness.load_report("run"),
    "compare run run --baseline-arm a --candidate-arm b": lambda: harness.compare(
        "run", "run", baseline_arm="a", candidate_arm="b"
    ),
    "pin run --arm a": lambda: harness.pin("run", arm="a"),
    "trend .": lambda: harness.trend("."),
}
PLAYING: Steps = {
    "run harness.yaml --dry-run": lambda: harness.dry_run("harness.yaml"),
    "run harness.yaml --out run": lambda: harness.run("harness.yaml", "run2"),
    "rescore run --config v2.yaml --out new": lambda: harness.rescore("run", "v2.yaml", "new2"),
    "judge bridge run new": lambda: harness.judge_bridge("run", "new"),
    "judge sample run": lambda: harness.judge_sample("run", "labels2.csv"),
    "sweep run --budgets 20,40": lambda: harness.sweep("run", budgets=[20, 40]),
    "import suite.jsonl --out logs": lambda: harness.import_logs("suite.jsonl", "logs2"),
    "explain run --no-judge": lambda: harness.explain("run", judge=False),
    "show run 0": lambda: harness.show("run", "0"),
    "export run --as turns --out t.jsonl": lambda: harness.export("run", "turns", "t2.jsonl"),
}
OTHERS: Steps = {
    "init project": lambda: harness.init("project2"),
    "noise harness.yaml --reruns 2": lambda: harness.noise("harness.yaml", reruns=2),
    "curate chats.jsonl --config harness.yaml --top-k 20 --out top.jsonl": lambda: (
        harness.curate_suite("chats.jsonl", "harness.yaml", 20, "top2.jsonl")
    ),
    "fidelity chats.jsonl --config harness.yaml --sample 20": lambda: harness.simulator_fidelity(
        "chats.jsonl", "harness.yaml", sample=20
    ),
    "judge agreement rated": lambda: harness.judge_agreement("rated"),
    "judge calibrate rated": lambda: harness.judge_calibrate("rated"),
    "engagement label chats.jsonl --kind continued": lambda: harness.label_engagement(
        "chats.jsonl", kind="continued"
    ),
    "engagement train chats.jsonl --base base --head-only --out trained": lambda: (
        harness.train_engagement("chats.jsonl", "base", "trained2", head_only=True)
    ),
    "engagement evaluate classifier chats.jsonl": lambda: harness.evaluate_engagement(
        "classifier", "chats.jsonl"
    ),
    "online export engaged": lambda: harness.online_export("engaged"),
    "online fit history.csv": lambda: harness.online_fit("history.csv", "map2.json"),
    "online predict engaged --map map.json": lambda: harness.online_predict("engaged", "map.json"),
    "online audit history.csv": lambda: harness.online_audit("history.csv"),
}
LARGE: Steps = {
    "sweep run --budgets 1000,2000,5000": lambda: harness.sweep("run", budgets="1000,2000,5000"),
    "compare run run": lambda: harness.compare("run", "run"),
}


def write_long_suite() -> None:
    rng, kana = random.Random(0), [chr(code) for code in range(0x3041, 0x3097)]
    with Path("suite.jsonl").open("w", encoding="utf-8") as suite:
        for number in range(500):
            roles = ["user", "assistant"] * 20 + ["user"]
            said = [{"role": role, "content": "".join(rng.choices(kana, k=400))} for role in roles]
            print(json.dumps({"id": number, "messages": said}, ensure_ascii=False), file=suite)


def write_other_inputs() -> None:
    from scripts.synthetic_history import synthetic_history
    from tests.support.classifiers import save_model, text

    rng = random.Random(0)
    with Path("chats.jsonl").open("w") as chats:
        for number in range(100):
            said = []
            for _ in range(3):
                reply = {"role": "assistant", "content": text(rng, 30), "rating": rng.randrange(5)}
                asked = " ".join("".join(rng.choices(ascii_lowercase, k=6)) for _ in range(15))
                said += [{"role": "user", "content": asked}, reply]
            chat = {"id": number, "user_id": number, "label": number % 2, "messages": said}
            print(json.dumps(chat), file=chats)
    save_model(Path("base"), head=False)
    save_model(Path("classifier"))
    synthetic_history().write_csv("history.csv")
    harness.rescore(harness.import_logs("chats.jsonl", "imported"), "harness.yaml", "rated")
    config = json.loads(Path("harness.yaml").read_text())
    arms = {name: arm | {"tier": 1} for name, arm in config["arms"].items()}
    harness.run(config | {"arms": arms, "engagement": {"model": "classifier"}}, "engaged")


def in_another_process(write: Callable[[], None]) -> None:
    """Or the commands would inherit its peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as builder:
        builder.submit(write).result()


def write_large_run() -> None:
    rng = np.random.default_rng(0)
    arms = {name: rng.uniform(0, 4, (5000, 9)) for name in "abcdefghijklmnopqrstuvw"}
    write_run(Path("run"), make_results(arms))


def time_each(steps: Steps) -> None:
    print("| `harness` | CPU seconds | Peak MB | From Python, CPU seconds |\n|---|---|---|---|")
    costs = {command: measure([*HARNESS, *command.split()], Path()) for command in steps}
    for name in harness.__all__:
        getattr(harness, name)
    for (command, cost), call in zip(costs.items(), steps.values(), strict=True):
        started = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):
            call()
        seconds = time.process_time() - started
        print(f"| `{command}` | {cost.cpu_seconds:.1f} | {cost.peak_mb:.0f} | {seconds:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["small", "long", "large"])
    size, port = parser.parse_args().size, free_port()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), serving(STUB, port):
        if size == "large":
            in_another_process(write_large_run)
            time_each(READING | LARGE)
            return
        path = write_project(Path(), 20, [port])
        # Or each function would reuse the calls that its command has just made.
        config = json.dumps(json.loads(path.read_text()) | {"fresh": True})
        path.write_text(config)
        Path("v2.yaml").write_text(config.replace('"model": "judge"', '"model": "judge-2"'))
        if size == "long":
            write_long_suite()
            time_each(PLAYING | READING)
        else:
            in_another_process(write_other_inputs)
            time_each(PLAYING | OTHERS | READING)


if __name__ == "__main__":
    main()
