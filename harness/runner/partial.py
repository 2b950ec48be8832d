"""A run of some cases or arms of a config, for a person to read.

Its kind is `partial`, which no gate, pin or trend accepts.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from harness.core.config.root import Config
from harness.core.display import say
from harness.core.messages import Message
from harness.core.session import SessionKey
from harness.report.text import plain
from harness.report.transcripts import messages_as_text, messages_data
from harness.rollout.play import WATCHER
from harness.runner.plan import Plan, make_plan
from harness.scoring.rule_names import refuse_unknown


def partial_plan(config: Config, cases: Sequence[str], arms: Sequence[str]) -> Plan:
    """Plan these cases with these arms. Where either is empty, all are taken."""
    refuse_unknown("the config", "arm", arms, config.arms)
    chosen = {name: arm for name, arm in config.arms.items() if name in arms or not arms}
    whole = make_plan(config.ungated(arms=chosen, limit=None if cases else config.limit))
    ids = [entry.case_id for entry in whole.suite.entries]
    refuse_unknown("the suite", "case", cases, ids)
    places = [place for place, each in enumerate(ids) if each in cases or not cases]
    return replace(whole.on_cases(places), kind="partial")


@contextmanager
def showing_turns(cases: Collection[str]) -> Iterator[None]:
    """Print each turn of these cases as it is played."""

    def show(key: SessionKey, turn: int, messages: Sequence[Message]) -> None:
        repeat = f", repeat {key.repeat}" if key.repeat else ""
        say(plain(f"{key.arm} on {key.case_id}{repeat}, turn {turn}"))
        say(messages_as_text(messages_data(messages)))

    token = WATCHER.set(show if cases else None)
    try:
        yield
    finally:
        WATCHER.reset(token)
