"""Engagement scoring beside transformers' pipeline, length-sorted batches and vLLM's /classify.

    python scripts/bench_engagement.py                       a small random Llama
    python scripts/bench_engagement.py --kind bert --cell 3,3,200
    python scripts/bench_engagement.py --model path/to/sequence-classifier --dtype bfloat16

The figures in docs/evidence.md come from:

    python scripts/bench_engagement.py --width 576 --layers 8 --repeats 1 --turns 72 \\
        --cell 1,0,500 --cell 3,3,500 --dtype bfloat16 --vllm path/to/vllm

Each contender goes from text to scores, at one precision, on a GPU if there is one. On a CPU the
times are CPU seconds, so that other load on the machine counts for little.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from benchmarking import cpu_seconds_of, free_port, serving

from harness.core.config.engagement import EngagementSpec
from harness.core.messages import message
from harness.core.session import Session
from harness.scoring.engagement.classifier import Classifier
from harness.scoring.engagement.transcript import Transcript

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.classifiers import WORDS, save_model, session_of

CUDA = torch.cuda.is_available()
MESSAGE_TOKENS = 30
GRID = [(3, 3, 500), *itertools.product((1, 8), (0, 3, 8), (30, 500))]
ENGLISH = "the of and to in is you that it he was for on are as with his they at be".split()  # noqa: SIM905
Classify = Callable[[list[str]], tuple[float, list[float]]]
"""Gives the seconds that the texts took, and their scores."""


def workload(words: list[str], cases: int, arms: int, depth: int, history: int) -> list[Session]:
    """Each word is one token, and messages vary in length around their mean."""
    rng = random.Random(0)

    def text(mean: int) -> str:
        return " ".join(rng.choices(words, k=round(mean * rng.uniform(0.7, 1.3))))

    sessions = []
    for _ in range(cases):
        logged = [message(role, text(history // 3)) for role in ("user", "assistant", "user")]
        for _ in range(arms):
            said = [text(MESSAGE_TOKENS) for _ in range(2 * depth + 1)]
            sessions.append(session_of(logged, said))
    return sessions


def prompts(classifier: Classifier, sessions: list[Session]) -> list[str]:
    """The text of each turn, for the peers to tokenize."""
    layout, texts = classifier.reader.layout, []
    for session in sessions:
        for turn in session.turns:
            first, *middle, reply = (each["content"] for each in session.messages[: turn.end])
            gaps = itertools.cycle((layout.to_assistant, layout.to_user))
            context = first + "".join(next(gaps) + each for each in middle)
            texts.append(layout.start + context + layout.to_reply + reply + layout.end)
    return texts


def sorted_batches(model: Any, tokenizer: Any, texts: list[str], size: int) -> list[float]:
    ids = tokenizer(texts, add_special_tokens=False)["input_ids"]
    order, scores = np.argsort([-len(row) for row in ids]), np.empty(len(ids))
    with torch.inference_mode():
        for start in range(0, len(ids), size):
            rows = order[start : start + size]
            batch = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt")
            logits = model(**batch.to(model.device)).logits.float()
            shares = logits.sigmoid() if logits.shape[1] == 1 else logits.softmax(1)
            scores[rows] = shares[:, -1].cpu()
    return list(scores)


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    clock, times = time.perf_counter if CUDA else time.process_time, []
    for _ in range(repeats):
        start = clock()
        result = work()
        times.append(clock() - start)
    return min(times), result


@contextmanager
def vllm_classifier(executable: str, folder: str, dtype: torch.dtype) -> Iterator[Classify]:
    """Serve the model with prefix caching. Only the server's own time counts."""
    command = [executable, "serve", folder, "--host", "127.0.0.1", "--runner", "pooling"]
    command += ["--dtype", str(dtype).removeprefix("torch."), "--enable-prefix-caching"]
    command += ["--gpu-memory-utilization", "0.5"] if CUDA else ["--enforce-eager"]

    def clock() -> float:
        return time.perf_counter() if CUDA else cpu_seconds_of(server.pid)

    def classify(texts: list[str]) -> tuple[float, list[float]]:
        # A new salt keeps an earlier call's tokens from being found in the cache.
        body = {"input": texts, "add_special_tokens": False, "cache_salt": str(time.time_ns())}
        url, headers = f"http://127.0.0.1:{port}/classify", {"Content-Type": "application/json"}
        request, start = urllib.request.Request(url, json.dumps(body).encode(), headers), clock()
        with urllib.request.urlopen(request) as answer:
            return clock() - start, [each["probs"][-1] for each in json.load(answer)["data"]]

    with serving(command, port := free_port()) as server:
        try:
            yield classify
        finally:
            server.terminate()  # or its engine would outlive it
            server.wait()


def distinct_tokens(rows: list[list[int]]) -> int:
    """The nodes of the prefix tree."""
    nodes: dict[tuple[int, int], int] = {}
    for row in rows:
        node = -1
        for token in row:
            node = nodes.setdefault((node, token), len(nodes))
    return len(nodes)


def compare(folder: str, words: list[str], options: argparse.Namespace) -> None:
    classifier = Classifier(EngagementSpec(model=folder, dtype=options.dtype), Path())
    served = options.vllm and vllm_classifier(options.vllm, folder, classifier.dtype)
    with served or nullcontext() as vllm:
        print_table(classifier, vllm, words, options)


def print_table(
    classifier: Classifier, vllm: Classify | None, words: list[str], options: argparse.Namespace
) -> None:
    folder = classifier.source
    (network,) = classifier.networks
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="right")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, dtype=classifier.dtype
    ).to(network.model.device)
    model.config.use_cache = False
    pipeline = transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, device=model.device
    )
    piped = partial(pipeline, batch_size=options.batch_size, add_special_tokens=False)

    weights = f"{model.num_parameters():,} weights in {model.dtype}"
    print(f"{model.config.model_type} on {model.device}, {weights}\n")
    print(
        "| Arms | Depth | History | Turns/s | Times sorted batches | Times pipeline | Times vLLM "
        "| Tokens saved allow | Forwarded / distinct | Largest difference |\n" + "|---" * 10 + "|"
    )
    for number, (arms, depth, history) in enumerate(options.cell or GRID):
        cases = max(1, options.turns // (arms * (depth + 1)))
        sessions = workload(words, cases, arms, depth, history)
        texts = prompts(classifier, sessions)
        inputs = classifier.reader.read([Transcript.of_session(each) for each in sessions])
        if any(each.truncated for each in inputs):
            continue
        contenders = [
            partial(classifier.score_sessions, sessions),
            partial(sorted_batches, model, tokenizer, texts, options.batch_size),
            partial(piped, texts),
        ]
        if number == 0:  # the first calls pay for loading kernels
            classifier.score_sessions(sessions[:1])
            piped(texts[:2])
            if vllm:
                vllm(texts[:2])
        network.forwarded = 0
        (own, scored), (batched, expected), (slowest, _) = (
            timed(each, options.repeats) for each in contenders
        )
        distinct = distinct_tokens([each.ids.tolist() for each in inputs])
        total = sum(len(each.ids) for each in inputs)
        scores = np.array([score.value for each in scored for score in each])
        gap, against_vllm = np.abs(scores - expected).max(), ""
        if vllm:
            seconds, expected = min(vllm(texts) for _ in range(options.repeats))
            gap, against_vllm = max(gap, np.abs(scores - expected).max()), f"{seconds / own:.2f}"
        print(
            f"| {arms} | {depth} | {history} | {len(texts) / own:,.0f} | {batched / own:.2f} "
            f"| {slowest / own:.2f} | {against_vllm} "
            f"| {total / distinct if network.causal else 1:.1f} "
            f"| {network.forwarded / options.repeats / distinct:.2f} | {gap:.0e} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", help="a sequence classifier, in place of a random one")
    parser.add_argument("--kind", default="llama", help="the random model's architecture")
    parser.add_argument("--width", type=int, default=192)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--vllm", help="its executable, to time that too")
    parser.add_argument("--turns", type=int, default=4096 if CUDA else 72, help="in each cell")
    parser.add_argument("--batch-size", type=int, default=64 if CUDA else 4, help="of the peers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--cell",
        action="append",
        type=lambda text: tuple(map(int, text.split(","))),
        metavar="ARMS,DEPTH,HISTORY",
    )
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    if options.model:
        return compare(options.model, ENGLISH, options)
    with tempfile.TemporaryDirectory() as folder:
        save_model(
            Path(folder),
            options.kind,
            hidden_size=options.width,
            intermediate_size=options.width * 8 // 3,
            num_hidden_layers=options.layers,
            num_attention_heads=options.width // 64,
            num_key_value_heads=max(1, options.width // 192),
            max_position_embeddings=16384,
            initializer_range=0.02,
        )
        return compare(folder, WORDS, options)


if __name__ == "__main__":
    main()
