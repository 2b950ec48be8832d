"""A user's own agent as an arm: a function, a class, or the agent object of a framework."""

import asyncio
import copy
import inspect
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from harness.core.case import Case
from harness.core.config.roles import AgentArm
from harness.core.errors import CallError, InputError, Unavailable
from harness.core.messages import Message, copies_of, tool_calls_in
from harness.core.session import EndReason, Usage
from harness.files import usercode
from harness.files.running.call import Call
from harness.models.calls import Calls
from harness.models.http import wait_after
from harness.models.limits import Slots
from harness.rollout.agents import Declarations, SessionEnded, StateLost
from harness.rollout.crashes import end_reason_of, mixes_event_loops, with_traceback
from harness.rollout.frameworks import record_frameworks, session_class_for
from harness.rollout.frameworks.base import FrameworkSession
from harness.rollout.frameworks.inner_calls import with_inner_calls
from harness.rollout.frameworks.recording import HOW_TO_HAND_OVER, Recording
from harness.rollout.frameworks.workers import all_end_soon
from harness.rollout.returned import AgentStep, says_it_made_no_calls, step_from
from harness.rollout.shown_calls import ShownCalls
from harness.store.journal import CallKey


@dataclass(frozen=True)
class AgentCase:
    """What an agent may know of its case: never the user's brief, the rules or the reference."""

    id: str
    tags: dict[str, str]
    metadata: dict[str, Any]


def load_agent(spec: AgentArm, folder: Path) -> Callable[..., Any]:
    """The arm's function or class. For a framework's agent, it is a class that drives it."""
    agent = usercode.load(spec.agent, folder)
    record_frameworks()
    if not callable(agent):
        try:
            if session_class := session_class_for(agent):
                return session_class.bound_to(agent, spec)
        except (ImportError, AttributeError, ValueError) as error:  # an old release, or a bad graph
            raise InputError(f"cannot run {spec.agent}: {usercode.describe(error)}") from None
        raise InputError(
            f"the agent {spec.agent} is not a function or a class, nor a LangGraph graph or an "
            "agent of the OpenAI Agents SDK, Pydantic AI or Google ADK"
        )
    if inspect.isgeneratorfunction(_called(agent)) or inspect.isasyncgenfunction(_called(agent)):
        # Some yield each new piece and some the whole text so far, so only the user can join them.
        raise InputError(f"the agent {spec.agent} yields its reply: wrap it, and return the whole")
    if spec.params and "params" not in _parameters_of(agent):
        raise InputError(f"the agent {spec.agent} has `params`, and no parameter of that name")
    return agent  # type: ignore[no-any-return]


def _called(agent: Callable[..., Any]) -> Any:
    return inspect.getattr_static(agent, "__call__") if inspect.isclass(agent) else agent


def _parameters_of(agent: Callable[..., Any]) -> Collection[str]:
    return inspect.signature(_called(agent)).parameters


def _usage_of(key: CallKey, done: dict[str, Any]) -> list[Usage]:
    return [Usage(key.turn, key.role, "", **each) for each in done.get("usage", ())]


class _OutageError(CallError):
    """The call is worth another try. Without one, the session is excluded."""


@dataclass
class FunctionAgent:
    """Calls `function(messages)`, with those of `state`, `session_id`, `seed`, `tools`, `case` and
    `params` that it names. A class is made once for each session, and then called in that way."""

    function: Callable[..., Any]
    spec: AgentArm
    case: Case
    tools: Declarations
    slots: Slots
    calls: Calls
    shown: ShownCalls = field(default_factory=ShownCalls)

    def __post_init__(self) -> None:
        self._wants = _parameters_of(self.function)
        self._is_a_class = inspect.isclass(self.function)
        self._is_restorable = not self._is_a_class and "session_id" not in self._wants
        self._has_used_environment = False
        """In its latest call."""
        self._offer: dict[str, Any] = {"state": {}, "tools": self.tools}
        self._offer["session_id"] = uuid.uuid4().hex
        # Copies, so that what one session changes reaches no other.
        if "case" in self._wants:
            own = copy.deepcopy((self.case.tags, self.case.metadata))
            self._offer["case"] = AgentCase(self.case.id, *own)
        if "params" in self._wants:
            self._offer["params"] = copy.deepcopy(self.spec.params)
        self._saved_state: Any = {}
        """The state after the last finished call, or None if it cannot be brought back."""
        self._state_lost = False
        self._recording = Recording()
        self._added: set[int] = set()
        """Where the history has calls that the agent did not return, and so is not given."""
        self._had_usage: defaultdict[int, set[bool]] = defaultdict(set)
        """For the steps of each turn."""
        self.shown.own_calls = self._is_a_class and issubclass(self.function, FrameworkSession)  # type: ignore[arg-type]
        self.shown.offered_calls = "tools" in self._wants

    async def step(self, messages: Sequence[Message], key: CallKey) -> AgentStep:
        was_called, start = False, len(messages)
        messages = [each for at, each in enumerate(messages) if at not in self._added]

        async def call() -> dict[str, Any]:
            nonlocal was_called
            if self._state_lost:
                raise StateLost
            was_called = True
            return await self._through_outages(messages, key)

        known = (self.case.tags, self.case.metadata) if "case" in self._wants else None
        asked = self.calls.seed(key), messages, self.tools, self._saved_state, known
        done = await self.calls.once(key, asked, call, _usage_of)
        self._saved_state = done.get("state")
        if not was_called:
            self._state_lost = self._saved_state is None
            self._restore_state()
        if "failure" in done:
            raise SessionEnded(EndReason(done["failure"]), done["error"])
        self._added.update(start + at for at in done.get("added", ()))
        step = AgentStep(**{name: done[name] for name in AgentStep._fields if name in done})
        made = ((call["function"]["name"], "") for call in tool_calls_in(step.messages[:-1]))
        self.shown.tools.update(made, ((tool, argument) for tool, argument in step.tool_parts))
        self.shown.own_calls |= done.get("made_no_calls", False)
        self.shown.offered_calls |= "tool_calls" in step.messages[-1]
        self._note_missing_usage(key, bool(step.usage))
        return step

    def _note_missing_usage(self, key: CallKey, has_usage: bool) -> None:
        """A turn of which only some steps have usage gets one more call, of unknown cost."""
        earlier = self._had_usage[key.turn]
        if earlier == {not has_usage}:
            self.calls.usage.append(Usage(key.turn, key.role, "", 0, 0, 0))
        earlier.add(has_usage)

    def _restore_state(self) -> None:
        if self._saved_state is not None:
            self._offer["state"] = copy.deepcopy(self._saved_state)

    async def _through_outages(self, messages: Sequence[Message], key: CallKey) -> dict[str, Any]:
        while True:
            try:
                return await self._attempt(messages, key)
            except _OutageError:
                self.calls.outages[key] += 1
                if self.calls.outages[key] > self.spec.retries:
                    raise
            await asyncio.sleep(wait_after(self.calls.outages[key]))
            if not self._can_try_again():
                raise StateLost
            self._restore_state()
            if not getattr(self.function, "goes_on_after_an_outage", False):
                self._recording = Recording()

    def _can_try_again(self) -> bool:
        """Whether all that a failed call may have changed can be put back."""
        if self._has_used_environment:
            return False
        if isinstance(self.function, FrameworkSession):
            return self.function.can_try_again
        return not self._is_a_class and (
            "state" not in self._wants or self._saved_state is not None
        )

    async def _attempt(self, messages: Sequence[Message], key: CallKey) -> dict[str, Any]:
        offer = self._offer | {"seed": self.calls.seed(key)}
        wanted = {name: value for name, value in offer.items() if name in self._wants}
        try:
            async with self.slots:  # the wait for a slot is on no arm's clock
                if inspect.isclass(self.function):
                    self.function, _ = await self._call()
                returned, latency = await self._call(copies_of(messages), **wanted)
            await self._refuse_a_shared_worker()
            step = step_from(returned, messages)._replace(latency=latency)
            if self._recording.usage and isinstance(self.function, FrameworkSession):
                step = step._replace(usage=())  # its messages only repeat what was recorded
            step, self._recording = with_inner_calls(step, self._recording), Recording()
        except TimeoutError as error:
            problem = str(error) or f"no reply in {self.spec.timeout:g} s"
            return {"failure": EndReason.ARM_TIMEOUT, "error": problem}
        except usercode.UserCodeError as error:
            if (reason := end_reason_of(error.raised)) is EndReason.SERVER_ERROR:
                raise _OutageError(str(error)) from None
            if mixes_event_loops(error.raised):
                raise InputError(
                    f"the agent {self.spec.agent} uses one client on several event loops, "
                    f"which fails by chance ({error}). In place of `asyncio.run`, await it "
                    "in an `async def`, or else make a client for each call"
                ) from None
            return {"failure": reason, "error": with_traceback(error.raised)}
        except Unavailable as error:
            raise _OutageError(str(error)) from None
        except ValueError as error:
            return {"failure": EndReason.ARM_ERROR, "error": str(error)}
        state = usercode.as_json(self._offer["state"]) if self._is_restorable else None
        return step._asdict() | {"state": state, "made_no_calls": says_it_made_no_calls(returned)}

    async def _refuse_a_shared_worker(self) -> None:
        ended = (seen for seen in self._recording.calls if seen.ended)
        if not await all_end_soon({each for seen in ended for each in seen.workers}):
            raise InputError(
                f"the agent {self.spec.agent} ran a tool in a thread or task that outlives its "
                f"turn, so the call may be another session's: {HOW_TO_HAND_OVER}"
            )

    async def _call(self, *args: Any, **kwargs: Any) -> tuple[Any, float]:
        """What the function returned, and the seconds that it took."""
        running = Call(f"the arm {self.calls.journal.key.arm}", self.spec.timeout)
        running.recording = self._recording
        try:
            with self._recording.open():
                returned = await usercode.call_as(running, partial(self.function, *args, **kwargs))
        finally:
            self._has_used_environment = running.has_used_environment
        return returned, running.latency
