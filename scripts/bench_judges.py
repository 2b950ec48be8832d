"""The judge beside DeepEval's and Inspect's: agreement with people, tokens and model time.

CHATS has an `id` and `messages` on each line, with a `rating` of 0 to 2 on each reply. All three
rate every reply, many at once, with the same rubric and on the same vLLM server. Costs come from
the server's own counters, so give it no other client. The same FOLDER resumes.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import yaml
from bench_run import DRIVERS, installed
from benchmarking import HARNESS, ask, cpu_seconds_of, measure, peer_environment, vllm_count

from harness.agreement.measure import change_in_agreement
from harness.core.instrument import Metric

RUBRIC = Path(__file__).absolute().parents[1] / "rubrics" / "chat-impression.yaml"
PEERS = "deepeval", "inspect"
COUNTERS = {"sent": "prompt_tokens", "cached": "prefix_cache_hits", "written": "generation_tokens"}
PATIENCE = 3600  # seconds for a call
Scores = list[float | None]


def rated_replies(chats: Path) -> pl.DataFrame:
    replies = []
    for chat in map(json.loads, chats.read_text().splitlines()):
        messages = chat["messages"]
        lines = [f"{each['role'].title()}: {each['content']}" for each in messages]
        places = [place for place, each in enumerate(messages) if each["role"] == "assistant"]
        replies += [
            {
                "case_id": chat["id"],
                "turn": turn,
                "label": messages[place]["rating"],
                "history": "\n".join(lines[:place]),
                "reply": messages[place]["content"] or "(nothing)",
            }
            for turn, place in enumerate(places)
        ]
    return pl.DataFrame(replies).with_columns(arm=pl.lit("logged"), repeat=0)


def own_scores(chats: Path, replies: pl.DataFrame, port: int, folder: Path) -> Scores:
    model = ask(port, "/v1/models")["data"][0]["id"]
    judge = {"model": model, "base_url": f"http://127.0.0.1:{port}/v1", "rubric": str(RUBRIC)}
    (folder / "harness.yaml").write_text(json.dumps({"judge": judge | {"timeout": PATIENCE}}))
    measure([*HARNESS, "import", chats.absolute(), "--out", "logged"], folder)
    measure([*HARNESS, "rescore", "logged", "--config", "harness.yaml", "--out", "scored"], folder)
    scores = pl.read_parquet(folder / "scored" / "scores.parquet").filter(metric="impression")
    in_order = replies.join(scores, ["case_id", "turn"], "left", maintain_order="left")
    return in_order["value"].to_list()


def peer_scores(
    peer: str, programs: Path, replies: pl.DataFrame, port: int, folder: Path
) -> Scores:
    job = {
        "model": ask(port, "/v1/models")["data"][0]["id"],
        "rubric": yaml.safe_load(RUBRIC.read_text()),
        "replies": replies.select("history", "reply").to_dicts(),
        "patience": PATIENCE,
    }
    (folder / "job.json").write_text(json.dumps(job))
    command = [programs / "python", DRIVERS / f"judge_{peer}.py"]
    measure(command, folder, peer_environment(DRIVERS, port) | {"DEEPEVAL_DISABLE_TIMEOUTS": "1"})
    return json.loads((folder / "scores.json").read_text())


def spent(port: int, pid: int | None) -> dict[str, float]:
    server = f"http://127.0.0.1:{port}"
    counts = {name: vllm_count(server, counter) for name, counter in COUNTERS.items()}
    return counts | {"seconds": time.perf_counter() if pid is None else cpu_seconds_of(pid)}


def metered(score: Callable[[Path], Scores], folder: Path, port: int, pid: int | None) -> Any:
    """Gives the scores and what they cost, from the folder if they were made before."""
    result = folder / "result.json"
    if not result.exists():
        folder.mkdir(parents=True)  # what an interrupted try left would make this one look cheaper
        before, scores = spent(port, pid), score(folder)
        cost = {name: count - before[name] for name, count in spent(port, pid).items()}
        result.write_text(json.dumps({"scores": scores, "cost": cost}))
    return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chats", type=Path)
    parser.add_argument("port", type=int, help="of the vLLM server, on this machine")
    parser.add_argument("folder", type=Path)
    parser.add_argument("venvs", type=Path, help="as for bench_run")
    parser.add_argument("--pid", type=int, help="the server's, to count its CPU time, not waiting")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    replies, port = rated_replies(options.chats), options.port
    judges = {"harness": partial(own_scores, options.chats, replies, port)} | {
        peer: partial(peer_scores, peer, installed(peer, options.venvs), replies, port)
        for peer in options.peers
    }
    scores = {}
    for name, score in judges.items():
        result = metered(score, options.folder / name, port, options.pid)
        given = pl.Series(result["scores"], dtype=pl.Float64)
        scores[name] = replies.drop("label").with_columns(score=given).drop_nulls("score")
        cost = ", ".join(f"{n / len(replies):.1f} {what}" for what, n in result["cost"].items())
        print(f"{name} scored {given.count()} of {len(replies)}. For each: {cost}", flush=True)
    metric = Metric(name="impression", kind="graded", low=0, high=2, scorer="judge")
    for peer in options.peers:
        change = change_in_agreement(replies, scores[peer], scores["harness"], metric)
        print(f"From {peer} to the harness: {change!r}")


if __name__ == "__main__":
    main()
