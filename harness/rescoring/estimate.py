"""A dry run of a rescore: its calls to the judge, counted without starting one."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from harness.core.config.root import Config
from harness.rescoring.kept import config_for
from harness.rescoring.source import Source
from harness.runner.requirements import SuiteRequirements
from harness.runner.reuse import runs_with_replies
from harness.runner.scorers import scoring_inputs
from harness.runner.spending import Spending, criteria_asked_in
from harness.scoring.rubric import read_rubric
from harness.store.sealed import verify


def estimate_rescore(runs: Iterable[Path], given: Config, sample: int | None) -> Spending:
    new = reused = 0
    for folder in runs:
        manifest = verify(folder)
        config = config_for(given, folder, manifest, alone=True)
        scoring_inputs(config, SuiteRequirements())
        if not config.judge:
            continue
        source, rubric = Source(folder, manifest, sample, given.seed), read_rubric(config)
        # Under the same rubric the scores are kept. Any other needs the judge's replies.
        is_at_hand = rubric == manifest.rubric or (
            folder.resolve() in runs_with_replies(config, "judge", [folder])
        )
        asked = criteria_asked_in(manifest, config) if is_at_hand else 0
        turns = round(source.turns_per_session * source.sessions_with_turns)
        new += turns * (len(rubric.criteria) - asked)
        reused += turns * asked
    return Spending.of(given, Counter({("judge", ""): new}), {"judge": reused})
