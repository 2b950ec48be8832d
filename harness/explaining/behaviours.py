"""Has the judge propose behaviours from the worst pairs, and look for each in the other turns."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from harness.core.config.root import Config
from harness.core.display import Progress
from harness.core.errors import CallError, MeasurementError
from harness.core.hashing import content_hash
from harness.core.messages import message
from harness.core.session import SessionKey
from harness.core.wording import count_of
from harness.explaining.features import Feature, Played
from harness.explaining.pairs import Contrasted, Pair
from harness.explaining.search import Table
from harness.models.calls import Calls
from harness.runner.pool import WorkerPool, Workload, serve_and_open_pool
from harness.runner.worker import WorkerContext
from harness.scoring.judge import Judge, Question, open_judge, yes_or_no
from harness.scoring.judge_parsing import InvalidVerdictError, json_object
from harness.scoring.transcript import HOW_TO_READ, transcript
from harness.store.journal import CallKey
from harness.store.run_folder import RunFolder

_PROPOSALS = 8
_SCREENED_PAIRS = 100
_LONGEST_BEHAVIOUR, _LONGEST_TRANSCRIPT = 160, 6_000  # characters
_TASK = f"You compare how two assistants answered. {HOW_TO_READ}"
_PROPOSE = """\
Assistant B was rated worse than assistant A. Name one concrete thing that B does and A does not, \
in a few general words that could be true of other conversations too. Answer in JSON, starting \
with a verb: {"behaviour": "<what B does>"}"""

Ask = Callable[[Judge, Calls], Awaitable[Any]]


class JudgeItem(NamedTuple):
    keys: list[SessionKey]
    ask: Ask


@dataclass(frozen=True)
class JudgeWorker:
    context: WorkerContext
    judge: Judge
    setup: None = None

    async def do(self, item: JudgeItem) -> None:
        answer = await item.ask(self.judge, self.context.calls(item.keys[0]))
        self.context.journal.finish(item.keys[0], {"answer": answer})


async def judged_tables(contrasts: Sequence[Contrasted], config: Config) -> list[Table]:
    assert config.judge is not None
    spec = config.judge

    async def open_worker(context: WorkerContext) -> JudgeWorker:
        return JudgeWorker(context, await open_judge(context.models, spec, [_question("answers")]))

    with RunFolder.temporary() as folder:
        async with serve_and_open_pool(open_worker, config, folder, {"judge": spec}) as pool:
            return [await _table(each, pool) for each in contrasts]


def most_calls(contrasts: Sequence[Contrasted]) -> int:
    """Count the calls if every proposal differs, and holds on the losing pairs."""
    texts = ({_quoted(each) for pair in c.pairs for each in pair} - {""} for c in contrasts)
    return sum(_PROPOSALS * (1 + len(each)) for each in texts)


async def _table(contrast: Contrasted, pool: WorkerPool[None, JudgeItem]) -> Table:
    pairs = contrast.pairs
    worst = [pairs[row] for row in contrast.worst]
    one_a_case = list({pair[0].session.case_id: pair for pair in reversed(worst)}.values())[::-1]
    asks = {str(list(map(_quoted, p))): partial(_propose, p) for p in one_a_case[:_PROPOSALS]}
    proposed = sorted(set(filter(None, (await _answers(pool, asks, "proposals")).values())))
    # One that is not the candidate's even where it loses is not worth a call for every turn.
    screened = await _look_for(proposed, worst[:_SCREENED_PAIRS], pool)
    features = [
        feature
        for feature in (Feature("judged", each) for each in proposed)
        if sum((feature in new) - (feature in old) for old, new in screened) > len(screened) / 10
    ]
    return contrast.table(features, await _look_for([f.text for f in features], pairs, pool))


async def _look_for(
    behaviours: Sequence[str], pairs: Sequence[Pair], pool: WorkerPool[None, JudgeItem]
) -> list[list[set[Feature]]]:
    """Find the behaviours of each arm in each pair. The judge sees one turn, and not whose."""
    texts = [[_quoted(each) for each in pair] for pair in pairs]
    asks = {
        f"{text}{each}": partial(_check, text, each)
        for pair in texts
        for text in pair
        for each in behaviours
    }
    answers = await _answers(pool, asks, "questions")
    if (failed := list(answers.values()).count(None)) > len(answers) / 10:
        raise MeasurementError(f"it gave no answer to {count_of(failed, len(answers))} questions")
    return [
        [{Feature("judged", b) for b in behaviours if answers.get(f"{text}{b}")} for text in pair]
        for pair in texts
    ]


async def _answers(
    pool: WorkerPool[None, JudgeItem], asks: Mapping[str, Ask], noun: str
) -> dict[str, Any]:
    """Give the answer to each question by its name, and ask none of one name twice."""
    keys = {name: SessionKey("explain", content_hash(name), 0) for name in asks}

    def unfinished() -> list[JudgeItem]:
        left = (name for name in asks if not pool.journal.is_finished(keys[name]))
        return [JudgeItem([keys[name]], asks[name]) for name in left]

    with Progress(noun, len(unfinished())) as progress:
        await pool.work(Workload(unfinished, len(asks)), progress)
    return {name: pool.journal.result(key)["answer"] for name, key in keys.items()}


async def _propose(pair: Pair, judge: Judge, calls: Calls) -> str | None:
    old, new = map(_quoted, pair)
    asked = f"With assistant A:\n\n{old}With assistant B:\n\n{new}{_PROPOSE}"
    field = {"type": "string", "maxLength": _LONGEST_BEHAVIOUR}
    messages = [message("system", _TASK), message("user", asked)]
    request = judge.json_request(messages, {"behaviour": field})
    try:
        reply = await calls.ask(judge.model.model, CallKey(0, "judge"), request)
        said = json_object(reply.text).get("behaviour")
    except (CallError, InvalidVerdictError):
        return None
    if not isinstance(said, str):
        return None
    return " ".join(said.lower().split()).removeprefix("b ").rstrip(".")[:_LONGEST_BEHAVIOUR]


async def _check(quoted: str, behaviour: str, judge: Judge, calls: Calls) -> bool | None:
    score = await judge.rate(_question(behaviour), quoted, 0, calls)
    return None if score.value is None else score.value > 0.5


def _question(behaviour: str) -> Question:
    return yes_or_no("behaviour", f'Is this true of the assistant: "{behaviour}"?', best=None)


def _quoted(played: Played) -> str:
    lines = transcript(played.messages)[-_LONGEST_TRANSCRIPT:]
    return lines if len(lines) < _LONGEST_TRANSCRIPT else f"> …{lines}"
