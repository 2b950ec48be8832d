"""Records the usage that OpenAI's and Anthropic's clients read, even inside a tool or a node."""

from typing import Any

import wrapt

from harness.rollout.frameworks.recording import current_recording


def record_clients() -> None:
    for module in ("openai._base_client", "anthropic._base_client"):
        wrapt.register_post_import_hook(_start_recording, module)


def _start_recording(module: Any) -> None:
    if hasattr(module.BaseClient, "_process_response_data"):
        wrapt.wrap_function_wrapper(module.BaseClient, "_process_response_data", _note_usage)


def _note_usage(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """It gets every body and every chunk of a stream, of which a later one has the fuller count."""
    data = kwargs.get("data")
    body = data.get("response", data) if isinstance(data, dict) else None
    if isinstance(body, dict) and isinstance(body.get("usage"), dict) and "id" in body:
        current_recording().client_usage[str(body["id"])] = body["usage"] | {"cost": None}
    return wrapped(*args, **kwargs)
