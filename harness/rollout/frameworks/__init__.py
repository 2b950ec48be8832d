"""The agent objects of frameworks, with a file for each.

No framework is a dependency. Its file is imported only once one of its objects is met.
"""

from importlib import import_module

from harness.rollout.frameworks.base import FrameworkSession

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


def session_class_for(agent: object) -> type[FrameworkSession] | None:
    for base in type(agent).__mro__:
        for (package, name), file in FRAMEWORKS.items():
            if base.__name__ == name and base.__module__.startswith(package):
                session_class: type[FrameworkSession] = import_module(f"{__name__}.{file}").Session
                return session_class
    return None
