"""A user's own function as the simulated user."""

import inspect
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from harness.core.case import Brief
from harness.core.config.roles import FunctionUser
from harness.core.errors import CallError, InputError
from harness.core.instrument import Part
from harness.core.jsonio import scrub
from harness.core.messages import Message, spoken
from harness.core.session import EndReason
from harness.files import usercode
from harness.files.codehash import source_hash
from harness.models.calls import Calls
from harness.models.limits import Slots
from harness.rollout.agents import SessionEnded, restart_if_answered
from harness.rollout.crashes import end_reason_of
from harness.rollout.utterance import Utterance, read_utterance
from harness.store.journal import CallKey


class _UserError(CallError):
    cause = "user_error"


def function_user_part(spec: FunctionUser, folder: Path) -> Part:
    function = usercode.load(spec.python, folder)
    if not callable(function) or inspect.isclass(function):
        raise InputError(f"user: {spec.python} is not a function")
    return Part.of(spec.python, (spec.identity(), source_hash(spec.python, folder)))


class FunctionSimulator:
    """Calls `function(messages)`, with those of `brief` and `seed` that it names."""

    def __init__(self, spec: FunctionUser, folder: Path, slots: Slots) -> None:
        self.part = function_user_part(spec, folder)
        self._function = usercode.load(spec.python, folder)
        self._wants = inspect.signature(self._function).parameters
        self._spec, self._slots = spec, slots

    async def speak(
        self, brief: Brief, messages: Sequence[Message], turn: int, calls: Calls
    ) -> Utterance:
        """The user's next message, or `SessionEnded`."""
        key = CallKey(turn, "user", 0)
        restart_if_answered(key, calls)
        offer = {"brief": brief, "seed": calls.seed(key)}
        ask = partial(self._ask, spoken(messages), offer)
        said = read_utterance((await calls.once(key, None, ask, lambda *_: []))["text"])
        if not said.text:
            raise SessionEnded(said.ending or EndReason.USER_BLANK)
        return said

    async def _ask(self, messages: Sequence[Message], offer: dict[str, Any]) -> dict[str, str]:
        wanted = {name: value for name, value in offer.items() if name in self._wants}
        work, name = partial(self._function, messages, **wanted), self._spec.python
        try:
            async with self._slots:
                text = await usercode.call(work, owner=name, timeout=self._spec.timeout)
        except TimeoutError:
            raise _UserError(f"{name} took over {self._spec.timeout:g} s") from None
        except usercode.UserCodeError as error:
            is_an_outage = end_reason_of(error.raised) is EndReason.SERVER_ERROR
            raise (CallError if is_an_outage else _UserError)(f"{name} raised {error}") from None
        if not isinstance(text, str):
            raise _UserError(f"{name} returned {type(text).__name__}, not text such as [END]")
        return {"text": scrub(text)}
