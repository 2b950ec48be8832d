"""What frameworks do while a user's agent runs, whichever code started them.

No framework has a hook that reaches every run. So each one's file wraps the functions that all its
runs go through, and reports here. The call to users' code that is under way says whose work it is.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from harness.core.messages import ToolCall, arguments_of, tool_calls_in
from harness.files.running.call import current_call
from harness.rollout.frameworks.workers import Worker, current_workers, now
from harness.rollout.returned import step_from
from harness.scoring.rule_names import Schema, with_defaults
from harness.scoring.turn_view import NO_RESULT

HOW_TO_HAND_OVER = (
    "hand work over with a `ThreadPoolExecutor`, or with `contextvars.copy_context().run`"
)
_IN_NO_SESSION = (
    "calls may be missing, since a tool ran in a thread or task that is older than the turn: "
    + HOW_TO_HAND_OVER
)

ToolPart = tuple[str, str]
"""A tool's name, with that of one of its arguments or else with an empty one."""


def parts_of(tool: str, arguments: Iterable[str]) -> Iterator[ToolPart]:
    return ((tool, each) for each in ("", *arguments))


@dataclass(eq=False)
class SeenCall:
    call: ToolCall
    reply: Hashable
    """The same for all the calls that a model asked for at once."""
    was_tried: bool = True
    """False while a model has only asked for it, and nothing need ever run it."""
    was_asked_for: bool = True
    """False if a tool started with no reply of a model in this step that asks for it."""
    ran_with: dict[str, Any] | None = None
    """Once a framework has started the tool, its arguments after middleware and defaults."""
    result: Any = NO_RESULT
    failed: bool = False
    began: int = field(default_factory=now)
    ended: int | None = None
    is_direct: bool = False
    """Whether it is a marked function that was called as plain Python."""
    workers: tuple[Worker, ...] = field(default_factory=current_workers.get)
    branches: dict[str, str] = field(default_factory=lambda: Recording.find_branches())
    """For each step of a graph that it is in, which of that step's nodes it is in."""

    @property
    def name(self) -> str:
        return self.call["function"]["name"]

    def run(self, schema: Schema, given: dict[str, Any] | None = None) -> None:
        self.ran_with = with_defaults(given or arguments_of(self.call) or {}, schema)

    def end(self, result: Any, *, failed: bool = False) -> None:
        self.result, self.failed, self.ended = result, failed, now()

    def may_not_wait_for(self, earlier: "SeenCall") -> bool:
        """Whether it is in another branch, or in work that began before the other call ended."""
        if any(earlier.branches.get(step, node) != node for step, node in self.branches.items()):
            return True
        parted = max((each.began for each in self.workers if each in earlier.workers), default=-1)
        own = (each.began for each in self.workers if each.began > parted)
        return min([self.began, *own]) < (earlier.ended or 0)


@dataclass(eq=False)
class Recording:
    """One step of one session."""

    calls: list[SeenCall] = field(default_factory=list)
    usage: list[Any] = field(default_factory=list)
    """That of each model call."""
    client_usage: dict[Any, Any] = field(default_factory=dict)
    """That of each response that a provider's client read, for a framework or not, by its id."""
    tools: set[ToolPart] = field(default_factory=set)
    """The tools that the frameworks would run if a model asked."""
    graph_nodes: set[str] = field(default_factory=set)
    errors: dict[Hashable, BaseException] = field(default_factory=dict)
    """What a model or a tool raised, which the framework may have hidden."""
    unseen: str | None = None
    """Why there may have been other calls."""
    is_no_agents: bool = False
    always_unseen: ClassVar[str | None] = None
    find_branches: ClassVar[Callable[[], dict[str, str]]] = dict
    _open: ClassVar[set["Recording"]] = set()

    @contextmanager
    def open(self) -> Iterator[None]:
        self.errors.clear()
        self._open.add(self)
        try:
            yield
        finally:
            self._open.discard(self)

    def add_tool(self, name: str, schema: Schema) -> None:
        self.tools.update(parts_of(name, schema.get("properties") or ()))

    def add_call(self, call: ToolCall, reply: Hashable) -> SeenCall:
        if not (self in self._open or self.is_no_agents):  # any session may have asked for it
            for each in self._open.copy():
                each.unseen = _IN_NO_SESSION
        self.calls.append(seen := SeenCall(call, reply))
        return seen

    def add_reply(self, said: Iterable[Any]) -> None:
        """Add a model's calls, in any shape that an agent may return, and any results with them."""
        messages, reply = step_from([*said, "The end."], ()).messages, object()
        for call in tool_calls_in(messages):
            self.add_call(call, reply)
        for each in messages:
            if each["role"] == "tool" and each["content"] != NO_RESULT:
                self.add_result(each["tool_call_id"], each["content"])

    def add_result(self, call_id: str | None, result: Any, *, failed: bool = False) -> None:
        if seen := self.waiting(call_id):
            seen.end(result, failed=failed)

    def add_run(self, call: ToolCall, schema: Schema) -> SeenCall:
        """Note that a tool starts, for a model that may have asked in an earlier turn, or none."""
        if not (seen := self.waiting(call["id"])):
            seen = self.add_call(call, object())
            seen.was_asked_for = False
        seen.run(schema, arguments_of(call))
        return seen

    def waiting(self, call_id: str | None) -> SeenCall | None:
        """The latest, since an inner agent may use an id that its caller has open."""
        unended = (each for each in reversed(self.calls) if not each.ended)
        return next((each for each in unended if each.call["id"] == call_id), None)


def current_recording() -> Recording:
    """Where a framework's report goes. Outside an agent's call, it is one that nobody reads."""
    call = current_call.get()
    if call and call.recording:
        return call.recording  # type: ignore[no-any-return]
    # The config's own tools and checks may use a framework too.
    return Recording(is_no_agents=bool(call and not call.ended))
