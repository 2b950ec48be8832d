"""A LangGraph graph whose state has `messages`, such as LangChain's `create_agent` makes."""

import copy
import uuid
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import convert_to_messages
from langgraph.channels import LastValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphRecursionError
from langgraph.graph import StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from harness.core.config.roles import AgentArm
from harness.core.errors import InputError
from harness.core.messages import Message, message
from harness.models.chat import tool_call
from harness.rollout.frameworks.base import (
    Answer,
    FrameworkSession,
    as_instance,
    as_reply,
    waits_for_approval,
)


class _Listener(BaseCallbackHandler):  # type: ignore[misc]
    """Hears every model and tool of one turn, even in a subgraph whose messages stay inside it."""

    run_inline = raise_error = True

    def __init__(self, max_steps: int, errors: dict[str, BaseException]) -> None:
        self.usage: list[Any] = []
        self.calls: dict[Any, Any] = {}
        self.results: dict[Any, Any] = {}
        self._steps_left, self._errors = max_steps, errors

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self._errors.pop("", None)  # a retry or a fallback has worked
        said = getattr(response.generations[0][0], "message", None)
        self.usage.append(getattr(said, "usage_metadata", None) or {})
        self._steps_left -= bool(getattr(said, "tool_calls", None))
        if self._steps_left <= 0:
            raise GraphRecursionError("the model still calls tools")

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        self._errors[""] = error

    def on_tool_start(self, tool: Any, text: str, *, run_id: Any, **more: Any) -> None:
        call_id = more.get("tool_call_id")  # None if a node or another tool runs it
        if call_id or more.get("parent_run_id") not in self.calls:
            arguments = as_reply(more["inputs"] or {})
            self.calls[run_id] = tool_call(call_id or run_id.hex, tool["name"], arguments)

    def on_tool_end(self, output: Any, *, run_id: Any, **_: Any) -> None:
        if call := self.calls.get(run_id):
            self._errors.pop(call["function"]["name"], None)
            text = "done" if isinstance(output, Command) else getattr(output, "content", output)
            status = getattr(output, "status", None)
            self.results[run_id] = {"content": as_reply(text), "status": status}

    def on_tool_error(self, error: BaseException, *, run_id: Any, **_: Any) -> None:
        if call := self.calls.get(run_id):
            self._errors[call["function"]["name"]] = error
            self.results[run_id] = {"content": "", "status": "error"}

    def timeline(self, messages: Sequence[Any]) -> Iterator[str | list[Any]]:
        own = {call["id"] for each in messages for call in getattr(each, "tool_calls", ())}
        for run_id, result in self.results.items():
            if (call := self.calls[run_id])["id"] in own:
                yield call["id"]
            else:
                answered = {"role": "tool", "tool_call_id": call["id"], **result}
                yield [{"role": "assistant", "tool_calls": [call]}, answered]


class Session(FrameworkSession):
    step_limit_error = GraphRecursionError

    @classmethod
    def bound_to(cls, agent: Any, spec: AgentArm) -> type["Session"]:
        graph = agent.compile() if isinstance(agent, StateGraph) else agent
        if "messages" not in graph.channels:
            raise InputError(
                f"the graph {spec.agent} has no `messages` in its state: wrap it in a function"
            )
        return super().bound_to(graph, spec)

    async def start(self, history: Sequence[Message], context: dict[str, Any]) -> None:
        store = self.agent.store
        if isinstance(store, InMemoryStore):
            store = copy.deepcopy(store, {id(store.embeddings): store.embeddings})
        saver = InMemorySaver(serde=JsonPlusSerializer(pickle_fallback=True))
        self._graph = self.agent.copy({"checkpointer": saver, "store": store, "cache": None})
        self._configurable = context | {"thread_id": uuid.uuid4().hex}
        self.context = as_instance(self.agent.context_schema, context)
        own = [message("system", self.spec.system_prompt)] if self.spec.system_prompt else []
        self._history = _with_ids([*own, *history])
        self._sent = 0
        self._is_interrupted = False
        self._listener: _Listener | None = None

    async def answer(self, text: str) -> Answer:
        # After an outage, no input means to go on from the last checkpoint, so no tool runs twice.
        given = None if self._listener else self._input(text)
        listener = self._listener = self._listener or _Listener(self.spec.max_steps, self.errors)
        config = {"configurable": self._configurable, "callbacks": [listener]}
        state = await self._graph.ainvoke(given, config, context=self.context)
        self._listener = None
        new = self._new_in(state["messages"])
        questions = [each.value for each in state.get("__interrupt__", ())]
        self._is_interrupted = bool(questions)
        if questions and new and getattr(new[-1], "tool_calls", None):
            new.pop()  # it is reported with its result, once the user has answered
            listener.results.clear()
        self._history += new
        self._sent = len(self._history)
        said = [each for each in new if each.type in ("ai", "tool")]
        if len(questions) == 1 and isinstance(questions[0], str):
            said += questions
        elif questions or getattr(said[-1] if said else None, "tool_calls", None):
            raise waits_for_approval()
        elif new and new[-1].type == "tool":  # structured output, or a tool with `return_direct`
            said.append(as_reply(state.get("structured_response") or new[-1].content))
        return Answer(said, listener.usage, list(listener.timeline(new)))

    def _input(self, text: str) -> Any:
        if self._is_interrupted:
            return Command(resume=text)
        self._history += _with_ids([message("user", text)])
        has_reducer = not isinstance(self._graph.channels["messages"], LastValue)
        return {"messages": self._history[self._sent if has_reducer else 0 :]}

    def _new_in(self, messages: Sequence[Any]) -> list[Any]:
        """Nodes may drop messages, so they are told apart by id. Not all reducers give them one."""
        known = {each.id for each in self._history}
        listed = convert_to_messages(messages)
        for each, old in zip_longest(listed, self._history[: len(listed)]):
            if each.id is None:
                each.id = old.id if old and old.content == each.content else uuid.uuid4().hex
        return [each for each in listed if each.id not in known]


def _with_ids(messages: Sequence[Message]) -> list[Any]:
    return list(convert_to_messages([{**each, "id": uuid.uuid4().hex} for each in messages]))
