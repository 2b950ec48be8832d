"""CPU time and peak memory of reading and cleaning logs of growing size.

    python scripts/bench_logs.py SCRATCH_FOLDER [--sizes 10000 100000]
    python scripts/bench_logs.py SCRATCH_FOLDER --spans [--sizes 100000 1000000]

The logs are synthetic, with about 2 kB of text a conversation. One in twenty is a duplicate, one
a near-duplicate and one templated, so the removed counts also show what cleaning finds.

With `--spans` a size counts spans, and the whole import is measured. They are one OTLP object, in
random order. A session has three turns, each of an agent's span, two model calls and a tool's.
"""

import argparse
import json
import random
import resource
import string
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path

TEMPLATE = "You are an expert copywriter. Follow every rule in the style guide, and write about {}"


def write_log(path: Path, size: int) -> None:
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(9999)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(length: int) -> str:
        return " ".join(rng.choices(words, cum_weights=zipf, k=length))

    texts: list[str] = []
    with path.open("w") as file:
        for number in range(size):
            if number % 20 == 2:
                texts[0] += " please"
            elif number % 20 == 3:
                texts = [TEMPLATE.format(text(20)), text(60), TEMPLATE.format(text(20)), text(60)]
            elif number % 20 != 1:
                texts = [text(length) for _ in range(rng.randint(2, 6)) for length in (20, 60)]
            messages = [
                {"role": ("user", "assistant")[index % 2], "content": content}
                for index, content in enumerate(texts)
            ]
            record = {"id": number, "user_id": rng.randrange(size), "messages": messages}
            file.write(json.dumps(record) + "\n")


def measure(path: Path) -> dict[str, object]:
    import py3langid

    from harness.core.config.curate import CurateSpec
    from harness.curate.pool import Pool
    from harness.logs.conversations import read_conversations

    py3langid.classify("Loading the model is a fixed cost, and would flatter the ratio.")
    start = time.process_time()
    count = sum(1 for _ in read_conversations(path))
    read = time.process_time()
    pool = Pool(read_conversations(path), CurateSpec(), seed=0)
    return {
        "conversations": count,
        "megabytes": path.stat().st_size >> 20,
        "read_s": round(read - start, 2),
        "read_and_clean_s": round(time.process_time() - read, 2),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        "removed": pool.removed,
    }


def span_of(number: int) -> dict[str, object]:
    trace, step = divmod(number, 4)
    session, turn = divmod(trace, 3)

    def said(role: str, about: int) -> dict[str, object]:
        content = f"{role} {session} {about} " + "some words " * (10 if role == "user" else 30)
        return {"role": role, "parts": [{"type": "text", "content": content}]}

    call = {"type": "tool_call", "id": f"c{trace}", "name": "find", "arguments": {"order": trace}}
    result = {"type": "tool_call_response", "id": f"c{trace}", "response": "shipped"}
    steps = [{"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [result]}]
    history = [said(role, about) for about in range(turn) for role in ("user", "assistant")]
    messages = [*history, said("user", turn), *steps, said("assistant", turn)]
    attributes = {
        "gen_ai.conversation.id": f"session-{session}",
        "gen_ai.operation.name": ("invoke_agent", "chat", "execute_tool", "chat")[step],
    }
    if step % 2:
        end = len(history) + step
        attributes["gen_ai.input.messages"] = json.dumps(messages[:end])
        attributes["gen_ai.output.messages"] = json.dumps([messages[end]])
        attributes["gen_ai.usage.input_tokens"] = "100"
    start = (1_700_000_000 + 10 * trace + step) * 10**9
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{number - step:016x}" if step else "",
        "name": "find" if step == 2 else "agent",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + (1 if step else 5) * 10**9),
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }


def write_spans(path: Path, size: int) -> None:
    with path.open("w") as file:
        file.write('{"resourceSpans": [{"scopeSpans": [{"spans": [')
        for index, number in enumerate(random.Random(0).sample(range(size), size)):
            file.write(("," if index else "") + json.dumps(span_of(number)))
        file.write("]}]}]}")


def measure_import(path: Path) -> dict[str, object]:
    import harness.importing.api

    start = time.process_time()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        harness.importing.api.import_logs(path, Path(folder, "run"))
    return {
        "megabytes": path.stat().st_size >> 20,
        "import_s": round(time.process_time() - start, 2),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--spans", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    name, write, run = "log-{}.jsonl", write_log, measure
    if arguments.spans:
        name, write, run = "spans-{}.json", write_spans, measure_import
    for size in arguments.sizes:
        if not (path := arguments.folder / name.format(size)).exists():
            write(path, size)
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            print(json.dumps(fresh.submit(run, path).result()), flush=True)


if __name__ == "__main__":
    main()
