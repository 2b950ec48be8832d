"""Records LangChain's models and tools, which a graph uses and a plain function may."""

from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import wrapt
from langchain_core.callbacks.base import BaseCallbackHandler
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook
from langchain_core.utils.function_calling import convert_to_openai_function

from harness.models.chat import tool_call
from harness.rollout.frameworks.base import as_reply
from harness.rollout.frameworks.recording import Recording, SeenCall, current_recording
from harness.scoring.rule_names import Schema

_schema: ContextVar[Schema] = ContextVar("schema")
"""That of the tool that is about to start, which its callback is not given."""


class _Listener(BaseCallbackHandler):  # type: ignore[misc]
    run_inline = raise_error = True

    def __init__(self) -> None:
        self._running: dict[Any, SeenCall] = {}

    def on_llm_end(self, response: Any, *, run_id: Any, **_: Any) -> None:
        recording = current_recording()
        recording.errors.pop("", None)  # a retry or a fallback has worked
        said = getattr(next(iter(response.generations[0]), None), "message", None)
        recording.usage.append(getattr(said, "usage_metadata", None) or {})
        for each in getattr(said, "tool_calls", ()):  # which may be only structured output
            call = tool_call(each["id"] or "", each["name"], as_reply(each["args"]))
            recording.calls.append(SeenCall(call, run_id, was_tried=False))

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        current_recording().errors[""] = error

    def on_tool_start(self, tool: Any, text: str, *, run_id: Any, **more: Any) -> None:
        recording, name, call_id = current_recording(), tool["name"], more.get("tool_call_id")
        caller = self._running.get(more.get("parent_run_id"))
        if caller and not call_id and caller.name == name:  # a wrapper round this tool
            return
        arguments = as_reply(more.get("inputs") or {})
        seen = recording.add_call(tool_call(call_id or run_id.hex, name, arguments), run_id)
        seen.run(_schema.get({}))
        self._running[run_id] = seen
        for each in reversed(recording.calls):
            if each is not seen and _comes_of(seen, each):
                recording.calls.remove(each)
                seen.reply, seen.began = each.reply, each.began
                break

    def on_tool_end(self, output: Any, *, run_id: Any, **_: Any) -> None:
        if seen := self._running.pop(run_id, None):
            current_recording().errors.pop(seen.name, None)
            is_a_command = type(output).__name__ == "Command"
            text = "done" if is_a_command else as_reply(getattr(output, "content", output))
            seen.end(text, failed=getattr(output, "status", None) == "error")

    def on_tool_error(self, error: BaseException, *, run_id: Any, **_: Any) -> None:
        if seen := self._running.pop(run_id, None):
            current_recording().errors[seen.name] = error
            seen.end("", failed=type(error).__name__ != "ParentCommand")  # which is a handoff
            seen.was_tried = type(error).__name__ != "GraphInterrupt"  # it runs again afterwards


def _comes_of(started: SeenCall, earlier: SeenCall) -> bool:
    """Whether it is another try, or what a model asked for, which may be run without its id."""
    if earlier.was_tried:
        return earlier.failed and earlier.call == started.call
    return earlier.call["function"] == started.call["function"] or (
        earlier.call["id"] == started.call["id"] and earlier.name == started.name
    )


def _schema_of(tool: Any) -> Schema:
    with suppress(Exception):  # a tool that no model is offered need have none
        return dict(convert_to_openai_function(tool)["parameters"])
    return {}


def _note_schema(run: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    _schema.set(_schema_of(tool))
    return run(*args, **kwargs)


async def _note_schema_async(run: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    """It must be set in the task that runs the tool, which need not be the caller's."""
    return await _note_schema(run, tool, args, kwargs)


def _note_graph(run: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    """A tool that is only bound to a model does not count, since plain code may run it unseen."""
    recording = current_recording()
    recording.graph_nodes.update(graph.nodes)
    for node in graph.nodes.values():
        for name, tool in getattr(getattr(node, "bound", None), "tools_by_name", {}).items():
            recording.add_tool(name, _schema_of(tool))
    return run(*args, **kwargs)


@wrapt.when_imported("langgraph.pregel")
def _record_graphs(module: Any) -> None:
    wrapt.wrap_function_wrapper(module.Pregel, "stream", _note_graph)
    wrapt.wrap_function_wrapper(module.Pregel, "astream", _note_graph)


def _branches() -> dict[str, str]:
    """The running node in each graph, from a path such as `outer:ID|inner:ID`."""
    place = (var_child_runnable_config.get() or {}).get("configurable", {})
    steps, path = place.get("checkpoint_map", {}), place.get("checkpoint_ns", "")
    tasks = {step: path[len(graph) :].strip("|").partition("|")[0] for graph, step in steps.items()}
    nodes = current_recording().graph_nodes  # a `@task` is none, and its caller may wait for it
    return {step: task for step, task in tasks.items() if task.partition(":")[0] in nodes}


wrapt.wrap_function_wrapper(BaseTool, "run", _note_schema)
wrapt.wrap_function_wrapper(BaseTool, "arun", _note_schema_async)
Recording.find_branches = _branches
register_configure_hook(ContextVar("listener", default=_Listener()), inheritable=True)  # noqa: B039
