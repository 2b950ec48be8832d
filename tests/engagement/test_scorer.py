import asyncio
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from harness.core.case import Case
from harness.core.config.engagement import EngagementSpec
from harness.models.calls import Calls
from harness.scoring.engagement.classifier import Classifier
from harness.scoring.engagement.scorer import open_engagement
from harness.store.journal import Journal
from tests.support.classifiers import unit

CASE = Case(id="c", messages=[{"role": "user", "content": "w1"}])


def score(model, journal_folder, units, **options):
    async def main():
        spec = EngagementSpec(model=model.name, **{"device": "cpu"} | options)
        with Journal(journal_folder) as journal:
            async with open_engagement(spec, model.parent) as scorer:
                assert [metric.name for metric in scorer.metrics] == ["engagement"]
                assert scorer.parts["classifier"].details["model"] == model.name
                return await asyncio.gather(
                    *(
                        scorer.score(CASE, u, [Calls(journal.of_session(s.key), 0) for s in u])
                        for u in units
                    )
                )

    return asyncio.run(asyncio.wait_for(main(), 60))


def flat(results):
    return [score.value for sessions in results for scores in sessions for score in scores]


@pytest.fixture
def batches(monkeypatch):
    seen, original = [], Classifier.score_sessions

    def spy(self, sessions):
        seen.append((threading.current_thread(), len(sessions)))
        return original(self, sessions)

    monkeypatch.setattr(Classifier, "score_sessions", spy)
    return seen


@pytest.mark.parametrize("device", ["cpu", ["cpu", "cpu"]])
def test_concurrent_units_share_batches_off_the_event_loop(causal, tmp_path, batches, device):
    units = [unit(seed, depth=seed % 3) for seed in range(30)]
    results = score(causal, tmp_path, units, device=device)
    assert len(batches) <= 2
    assert threading.main_thread() not in {thread for thread, _ in batches}
    classifier = Classifier(EngagementSpec(model=str(causal), device="cpu"), Path())
    expected = [classifier.score_sessions(sessions) for sessions in units]
    assert flat(results) == pytest.approx(flat(expected), abs=1e-5)


def test_journalled_scores_are_reused_and_only_new_turns_are_added(causal, tmp_path, batches):
    deep = unit(depth=2)
    shallow = [replace(deep[0], turns=deep[0].turns[:1]), deep[1], replace(deep[2], turns=[])]
    (first,) = score(causal, tmp_path, [shallow])
    (second,) = score(causal, tmp_path, [deep])
    assert [[s.turn for s in scores] for scores in second] == [[0, 1, 2]] * 3
    assert (second[0][:1], second[1]) == (first[0], first[1])
    assert score(causal, tmp_path, [deep]) == [second]
    assert [count for _, count in batches] == [2, 2]


def test_a_failure_reaches_the_callers(causal, tmp_path, monkeypatch):
    monkeypatch.setattr(Classifier, "score_sessions", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        score(causal, tmp_path, [unit(0), unit(1)])
