"""How often `harness explain` names a planted cause, and finds something between equal arms.

python -m scripts.bench_explain [--seeds 1] [--equal 100] [--cases 300] [--logs CHATS.jsonl]
"""

import argparse
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import harness
from harness.core.wording import share
from harness.explaining.result import Finding
from scripts.planted_regressions import CAUSES, Cause, Exchange, logged_exchanges, write_run


def findings_of(
    cause: Cause | None, seed: int, cases: int = 300, logged: Sequence[list[Exchange]] = ()
) -> list[Finding]:
    with tempfile.TemporaryDirectory() as scratch:
        run = write_run(Path(scratch, "run"), cause, seed, cases, logged)
        return harness.explain(run, judge=False).findings


def rank_of(cause: Cause, findings: Sequence[Finding]) -> int | None:
    """The place, from 1, of the first finding whose own description names the cause."""
    named = (re.search(cause.found_as, each.description, re.IGNORECASE) for each in findings)
    return next((rank for rank, found in enumerate(named, 1) if found), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="runs for each cause")
    parser.add_argument("--equal", type=int, default=100, help="runs of equal arms")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--logs", type=Path, help="chats whose text to use, as lines of `messages`")
    options = parser.parse_args()
    logged = logged_exchanges(options.logs) if options.logs else ()
    seeds = iter(range(options.first_seed, 10**9))
    ranks, further, started = [], 0, time.process_time()
    for name, cause in list(CAUSES.items()) * options.seeds:
        findings = findings_of(cause, next(seeds), options.cases, logged)
        ranks.append(rank_of(cause, findings))
        further += len(findings) - bool(ranks[-1])
        said = "; ".join(f"{each.description} ({each.share_of_loss or 0:.0%})" for each in findings)
        print(f"{name}: rank {ranks[-1]}: {said}", flush=True)
    print(f"Among the first three: {share(sum(r in (1, 2, 3) for r in ranks), len(ranks))}")
    print(f"First: {share(ranks.count(1), len(ranks))}. Other findings: {further}")
    equal = (findings_of(None, next(seeds), options.cases, logged) for _ in range(options.equal))
    print(f"Equal arms with any finding: {share(sum(map(bool, equal)), options.equal)}")
    print(f"{time.process_time() - started:.0f} CPU seconds")


if __name__ == "__main__":
    main()
