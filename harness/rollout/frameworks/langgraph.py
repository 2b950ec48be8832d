"""A LangGraph graph whose state has `messages`, such as LangChain's `create_agent` makes."""

import asyncio
import copy
import uuid
from collections.abc import Sequence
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
from harness.rollout.frameworks.base import (
    FrameworkSession,
    as_instance,
    as_reply,
    waits_for_approval,
)


class _StepLimit(BaseCallbackHandler):  # type: ignore[misc]
    """Counts the replies with tool calls in one turn, since a graph's own limit counts nodes."""

    run_inline = raise_error = True

    def __init__(self, max_steps: int) -> None:
        self._steps_left = max_steps

    def on_llm_end(self, response: Any, **_: Any) -> None:
        said = getattr(response.generations[0][0], "message", None)
        self._steps_left -= bool(getattr(said, "tool_calls", None))
        if self._steps_left <= 0:
            raise GraphRecursionError("the model still calls tools")


class Session(FrameworkSession):
    step_limit_error = GraphRecursionError
    goes_on_after_an_outage = True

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
        self._limit: _StepLimit | None = None

    async def answer(self, text: str) -> Any:
        # After an outage, no input means to go on from the last checkpoint, so no tool runs twice.
        given = None if self._limit else self._input(text)
        self._limit = self._limit or _StepLimit(self.spec.max_steps)
        config = {"configurable": self._configurable, "callbacks": [self._limit]}
        try:
            state = await self._graph.ainvoke(given, config, context=self.context)
        except NotImplementedError:  # middleware or a store that is only sync
            state = await asyncio.to_thread(self._graph.invoke, None, config, context=self.context)
        self._limit = None
        new = self._new_in(state["messages"])
        questions = [each.value for each in state.get("__interrupt__", ())]
        self._is_interrupted = bool(questions)
        if questions and new and getattr(new[-1], "tool_calls", None):
            new.pop()  # it is reported with its result, once the user has answered
        self._history += new
        self._sent = len(self._history)
        said = [each for each in new if each.type in ("ai", "tool")]
        if len(questions) == 1 and isinstance(questions[0], str):
            said += questions
        elif questions or getattr(said[-1] if said else None, "tool_calls", None):
            raise waits_for_approval()
        elif new and new[-1].type == "tool":  # structured output, or a tool with `return_direct`
            said.append(as_reply(state.get("structured_response") or new[-1].content))
        return said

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
