"""The tokens that a vLLM server prefills for a rescore at the default concurrency, and the time.

Give the server a cache that is too small for all the conversations (`--num-gpu-blocks-override`),
and no other client. PYTHONPATH chooses the checkout that is measured.
"""

import argparse
import json
import secrets
import tempfile
import time
from pathlib import Path

from benchmarking import vllm_count

import harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="conversations of several turns")
    parser.add_argument("server", help="such as http://127.0.0.1:8000")
    parser.add_argument("model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        config, archive = Path(scratch, "harness.yaml"), Path(scratch, "archive")
        salt = {"cache_salt": secrets.token_hex(8)}  # so that nothing cached earlier hits
        judge = {"model": options.model, "base_url": f"{options.server}/v1", "extra_body": salt}
        config.write_text(json.dumps({"judge": judge | {"mode": "logprobs", "timeout": 3600}}))
        harness.import_logs(options.logs, archive)
        names = "prefix_cache_queries", "prefix_cache_hits"
        before, start = [vllm_count(options.server, name) for name in names], time.perf_counter()
        harness.rescore(archive, config, Path(scratch, "new"))
        seconds = time.perf_counter() - start
    asked, hits = (
        vllm_count(options.server, n) - old for n, old in zip(names, before, strict=True)
    )
    print(f"{asked - hits:,.0f} of {asked:,.0f} prompt tokens prefilled, in {seconds:.0f} s")


if __name__ == "__main__":
    main()
