"""The agent objects of frameworks, with a file for each.

No framework is a dependency. Its file is imported only once users' code has imported it.
"""

from functools import cache, partial
from importlib import import_module
from types import ModuleType

import wrapt

from harness.rollout.frameworks.base import FrameworkSession
from harness.rollout.frameworks.provider_clients import record_clients
from harness.rollout.frameworks.recording import Recording
from harness.rollout.frameworks.workers import follow_workers

FRAMEWORKS = {
    ("langgraph.", "Pregel"): "langgraph",
    ("langgraph.", "StateGraph"): "langgraph",
    ("agents.", "Agent"): "openai_agents",
    ("pydantic_ai.", "AbstractAgent"): "pydantic_ai",
    ("google.adk.", "BaseAgent"): "google_adk",
    ("google.adk.", "BaseNode"): "google_adk",
    ("google.adk.", "App"): "google_adk",
}
"""By the package and name of an agent's base class, the file whose `Session` drives it."""
RECORDERS = {
    "langchain_core.tracers.context": "langchain",
    "agents": "openai_agents",
    "pydantic_ai": "pydantic_ai",
    "google.adk.runners": "google_adk",
}
"""By a module that every run of a framework needs, the file that records those runs."""


@cache
def record_frameworks() -> None:
    """Record each framework from when it is imported, which may be in the middle of a turn."""
    for module, file in RECORDERS.items():
        wrapt.register_post_import_hook(partial(_start_recording, file), module)
    record_clients()
    follow_workers()


def _start_recording(file: str, module: ModuleType) -> None:
    if module.__name__ == "agents" and not hasattr(module, "RunConfig"):
        return  # a module of the user's own
    try:
        import_module(f"{__name__}.{file}")
    except (ImportError, AttributeError) as error:
        Recording.always_unseen = (
            f"calls may be missing, since this release of {module.__name__} cannot be recorded "
            f"({error}): install the one that the harness is tested with"
        )


def session_class_for(agent: object) -> type[FrameworkSession] | None:
    for base in type(agent).__mro__:
        for (package, name), file in FRAMEWORKS.items():
            if base.__name__ == name and base.__module__.startswith(package):
                session_class: type[FrameworkSession] = import_module(f"{__name__}.{file}").Session
                return session_class
    return None
