"""What the peers' judges are given by `bench_judges`, which runs them in the folder of the file."""

import json
from pathlib import Path

_JOB = json.loads(Path("job.json").read_text())
MODEL, REPLIES, PATIENCE = _JOB["model"], _JOB["replies"], _JOB["patience"]
GUIDANCE, [CRITERION] = _JOB["rubric"]["guidance"], _JOB["rubric"]["criteria"]
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}  # as the harness asks by itself
MOST_TOKENS = 768


def write_scores(scores: list[float | None]) -> None:
    """Takes one for each reply, from 0 to 2, or None where the judge gave no verdict."""
    Path("scores.json").write_text(json.dumps(scores))
