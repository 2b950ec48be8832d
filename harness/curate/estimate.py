"""A dry run of a curation: its calls to the judge, counted without starting one."""

from collections import Counter

from harness.core.config.root import Config
from harness.core.session import SessionKey
from harness.curate.pool import Pool
from harness.curate.questions import QUESTIONS
from harness.curate.worker import BRIEF, RATINGS
from harness.runner.reuse import runs_with_replies
from harness.runner.spending import Spending
from harness.store.journal import Journal


def estimate_curation(pool: Pool, config: Config, top_k: int) -> Spending:
    """Take every turn to be critical, and a conversation to be known by its id."""
    done: set[SessionKey] = set()
    for folder in runs_with_replies(config, "judge"):
        if (folder / "written").is_dir():  # a finished curation, which keeps its journal
            with Journal(folder / "journal") as journal:
                done.update(journal.finished_keys)
    spec, cases = config.curate, min(top_k, len(pool.entries))
    rated = pool.entries
    if spec.order == "random":
        rated = rated[:cases] if spec.cutoff == "critical" else []
    is_reused: Counter[bool] = Counter()
    for entry in rated:
        is_reused[SessionKey(RATINGS, entry.id, 0) in done] += entry.turns * len(QUESTIONS)
    # Each new conversation may take the place of one that has its brief.
    briefed = sum(SessionKey(BRIEF, entry.id, 0) in done for entry in pool.entries)
    unrated = sum(SessionKey(RATINGS, entry.id, 0) not in done for entry in rated)
    briefs = min(cases, max(cases - briefed, unrated))
    new = Counter({("judge", ""): is_reused[False] + briefs})
    return Spending.of(config, new, {"judge": is_reused[True] + cases - briefs})
