"""An agent, a workflow or an `App` of Google's Agent Development Kit."""

import uuid
from collections.abc import Sequence
from typing import Any

import wrapt
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.agents.run_config import RunConfig
from google.adk.apps import App
from google.adk.events import Event
from google.adk.plugins.global_instruction_plugin import GlobalInstructionPlugin
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.runners import InMemoryRunner
from google.genai import types

from harness.core.messages import Message, arguments_of, tool_calls_in
from harness.models.chat import arguments_object, tool_call
from harness.rollout.frameworks.base import FrameworkSession, as_reply, waits_for_approval
from harness.rollout.frameworks.recording import SeenCall, current_recording
from harness.rollout.frameworks.workers import current_workers
from harness.scoring.rule_names import Schema


@wrapt.patch_function_wrapper(PluginManager, "run_on_event_callback")
def _record_event(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Every runner passes its events through here, even one that is given no plugins."""
    recording, event = current_recording(), kwargs["event"]
    if not event.partial:
        recording.usage += filter(None, [event.usage_metadata])
        if event.get_function_calls():
            recording.add_reply([_message_of(event)])
        for each in event.get_function_responses():
            recording.add_result(each.id, as_reply(each.response))
    return wrapped(*args, **kwargs)


@wrapt.patch_function_wrapper(PluginManager, "run_before_model_callback")
def _note_tools(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    for name, tool in kwargs["llm_request"].tools_dict.items():
        current_recording().add_tool(name, _schema_of(tool))
    return wrapped(*args, **kwargs)


@wrapt.patch_function_wrapper(PluginManager, "run_before_tool_callback")
def _note_start(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Events all arrive in one task, so only a tool's own task tells its branch."""
    _add_run(**kwargs).workers = current_workers.get()
    return wrapped(*args, **kwargs)


@wrapt.patch_function_wrapper(PluginManager, "run_after_tool_callback")
def _note_end(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """By now callbacks may have changed the arguments. A workflow's tool node has no event."""
    seen = _add_run(**kwargs)
    if not seen.was_asked_for:
        seen.end(as_reply(kwargs["result"]))
    return wrapped(*args, **kwargs)


def _add_run(tool: Any, tool_args: Any, tool_context: Any, **_: Any) -> SeenCall:
    call = tool_call(tool_context.function_call_id or "", tool.name, as_reply(tool_args))
    return current_recording().add_run(call, _schema_of(tool))


def _schema_of(tool: Any) -> Schema:
    if not (declared := tool._get_declaration()):
        return {}
    if declared.parameters:
        return dict(declared.parameters.model_dump(mode="json", exclude_none=True))
    return declared.parameters_json_schema or {}


class Session(FrameworkSession):
    step_limit_error = LlmCallsLimitExceededError

    async def start(self, history: Sequence[Message], context: dict[str, Any]) -> None:
        app = self.agent if isinstance(self.agent, App) else App(name="app", root_agent=self.agent)
        plugins = list(app.plugins)
        if prompt := self.spec.system_prompt:
            plugins.append(GlobalInstructionPlugin(lambda _: prompt))  # text would be a template
        app = app.model_copy(update={"plugins": plugins})
        # With services of its own, so that no `user:` or `app:` state reaches another session. It
        # is never closed, since that would close the toolsets which all sessions share.
        self._runner = InMemoryRunner(app=app)
        self._keys = {"user_id": uuid.uuid4().hex, "session_id": uuid.uuid4().hex}
        service = self._runner.session_service
        session = await service.create_session(app_name=app.name, state=context, **self._keys)
        names = {call["id"]: call["function"]["name"] for call in tool_calls_in(history)}
        for each in history:
            author = "user" if each["role"] == "user" else app.root_agent.name
            event = Event(invocation_id="logged", author=author, content=_content_of(each, names))
            await service.append_event(session, event)
        self._unfinished: str | None = None

    async def answer(self, text: str) -> Any:
        if self._unfinished:  # or the user's message would be there twice
            await self._runner.rewind_async(
                rewind_before_invocation_id=self._unfinished, **self._keys
            )
        self._unfinished = uuid.uuid4().hex
        running = self._runner.run_async(
            new_message=types.UserContent(text),
            invocation_id=self._unfinished,
            run_config=RunConfig(max_llm_calls=self.spec.max_steps),
            **self._keys,
        )
        events = [event async for event in running if not event.partial]
        self._unfinished = None
        if any(event.actions.requested_tool_confirmations for event in events):
            raise waits_for_approval()
        spoken = [event for event in events if event.content and event.content.parts]
        if not spoken and events and events[-1].error_code:
            raise RuntimeError(f"{events[-1].error_code}: {events[-1].error_message}")
        said = list(map(_message_of, spoken))
        if spoken and (results := spoken[-1].get_function_responses()):  # `skip_summarization`
            said.append(as_reply(results[-1].response.get("result", results[-1].response)))
        return said or ""


def _message_of(event: Any) -> Any:
    """Without the text that repeats an `AgentTool`'s result, which would read as the user's."""
    said = event.content.model_dump(mode="json", exclude_none=True)
    results = [part for part in said["parts"] if "function_response" in part]
    return said | {"parts": results or said["parts"]}


def _content_of(said: Message, names: dict[str, str]) -> Any:
    if said["role"] == "tool":
        call_id, text = said["tool_call_id"], said["content"]
        response = arguments_object(text) or {"result": text}
        result = types.FunctionResponse(id=call_id, name=names.get(call_id), response=response)
        return types.Content(role="user", parts=[types.Part(function_response=result)])
    parts = [types.Part(text=said["content"])] if said["content"] else []
    for each in said.get("tool_calls", ()):
        call = {"id": each["id"], "name": each["function"]["name"], "args": arguments_of(each)}
        parts.append(types.Part(function_call=call))
    return types.Content(role="user" if said["role"] == "user" else "model", parts=parts)
