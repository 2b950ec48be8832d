"""Has the simulator answer logged replies, and sets its turns against the real ones."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness.core.case import Brief
from harness.core.config.root import Config
from harness.core.conversation import user_turns
from harness.core.errors import CallError, MeasurementError
from harness.core.messages import reply_text
from harness.core.session import EndReason, SessionKey
from harness.curate.briefs import infer_brief
from harness.curate.fidelity import FEWEST_PAIRS, SampledReply, lengths, separability, stop_rates
from harness.curate.ratings import QUESTIONS
from harness.curate.result import Fidelity, NextTurns
from harness.models.calls import Calls
from harness.rollout.ending import SessionEnded
from harness.rollout.simulator import Simulator
from harness.runner.loop import run_async
from harness.runner.pool import open_standing_crew
from harness.runner.progress import Progress
from harness.runner.worker import Workshop
from harness.scoring.judge import Judge, open_judge
from harness.store.journal import Journal
from harness.store.unfinished import JOURNAL

_NEXT_TURN = "next turn"
_EXAMPLES = 20


def check_fidelity(moments: list[SampledReply], unreadable: list[str], config: Config) -> Fidelity:
    assert config.user is not None
    with tempfile.TemporaryDirectory() as scratch, Journal(Path(scratch, JOURNAL)) as journal:
        run_async(_simulate(moments, config, journal))
        results = [journal.result(SessionKey(_NEXT_TURN, each.key, 0)) for each in moments]
    outages = [each["reason"] for each in results if "reason" in each]
    if len(outages) > config.analysis.max_excluded * len(moments):
        raise MeasurementError(f"{len(outages):,} of {len(moments):,} calls failed: {outages[0]}")
    failed = Counter(each["error"] for each in results if "error" in each)
    turns = [
        NextTurns(
            conversation_id=moment.conversation_id,
            reply=reply_text(moment.messages[moment.cutoff :]),
            real=moment.real,
            simulated=result["value"],
        )
        for moment, result in zip(moments, results, strict=True)
        if "value" in result
    ]
    if not turns:
        raise MeasurementError(f"the simulator gave no usable turn: {', '.join(failed)}")
    pairs = [(each.real, each.simulated) for each in turns if each.real and each.simulated]
    notes = [] if config.judge else ["With no `judge` in the config, the simulator had no briefs."]
    if len(pairs) < FEWEST_PAIRS:
        notes.append(f"Telling them apart takes {FEWEST_PAIRS} pairs, and there are {len(pairs)}.")
    return Fidelity(
        simulator=config.user.model,
        n=len(moments),
        failed=dict(failed),
        length=lengths(pairs),
        stop_rate=stop_rates(turns),
        separability=separability(pairs, config.seed),
        examples=turns[:_EXAMPLES],
        notes=notes,
        problems=unreadable,
    )


async def _simulate(moments: list[SampledReply], config: Config, journal: Journal) -> None:
    roles = {name: spec for name, spec in (("user", config.user), ("judge", config.judge)) if spec}
    async with open_standing_crew(open_understudy, config, journal, roles, None) as crew:
        with Progress("replies", len(moments)) as progress:
            await crew.work(moments, progress)


@dataclass(frozen=True)
class Understudy:
    """Has the simulator answer a logged reply, briefed as it would be for a case."""

    workshop: Workshop
    simulator: Simulator
    judge: Judge | None
    setup: None = None

    async def do(self, moment: SampledReply) -> int:
        journal, key = self.workshop.journal, SessionKey(_NEXT_TURN, moment.key, 0)
        calls = Calls(journal.page(key), self.workshop.config.seed)
        try:
            history = moment.messages[: moment.cutoff]
            brief = self.judge and await infer_brief(self.judge, history, calls)
            turn = len(user_turns(moment.messages))
            said = await self.simulator.speak(brief or Brief(), moment.messages, turn, calls)
            journal.finish(key, {"value": said.text})
        except SessionEnded as ended:
            left = ended.reason == EndReason.USER_ENDED
            journal.finish(key, {"value": None} if left else {"error": str(ended.reason)})
        except CallError as error:
            journal.finish(key, {"error": error.cause, "reason": str(error)}, provisional=True)
        return 1


async def open_understudy(workshop: Workshop) -> Understudy:
    config, models = workshop.config, workshop.models
    assert config.user is not None
    simulator = Simulator(await models.open("user", config.user), config.user)
    judge = await open_judge(models, config.judge, QUESTIONS) if config.judge else None
    return Understudy(workshop, simulator, judge)
