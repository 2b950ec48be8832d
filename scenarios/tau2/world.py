"""A tau2 task as an environment, with tau2's own tools and database.

tau2 loads the database again for each session, and compares hashes of all of it. Here it is loaded
once, a session copies only the records that it looks up, and only those are compared.
"""

import json
import os
import threading
from functools import cache
from typing import Any, NamedTuple

import harness

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing tau2 downloads a price list
os.environ.setdefault("LOGURU_LEVEL", "WARNING")

from tau2.data_model.message import ToolCall
from tau2.data_model.tasks import RewardType, Task
from tau2.environment.environment import Environment
from tau2.registry import registry

DOMAINS = ("airline", "retail")
_loading = threading.Lock()


class Domain(NamedTuple):
    original: Environment
    declarations: list[dict[str, Any]]
    tasks: dict[str, Task]


@cache
def load_domain(name: str) -> Domain:
    original = registry.get_env_constructor(name)()
    declarations = [tool.openai_schema for tool in original.get_tools()]
    tasks = {task.id: task for task in registry.get_tasks_loader(name)()}
    return Domain(original, declarations, tasks)


class Table(dict[str, Any]):
    """Copies a record when it is looked up by key. These domains' searches change nothing."""

    def __init__(self, original: dict[str, Any]) -> None:
        super().__init__(original)
        self.original = original

    def __getitem__(self, key: str) -> Any:
        record = super().__getitem__(key)
        if record is self.original.get(key):
            record = self[key] = record.model_copy(deep=True)
        return record

    def changes(self) -> dict[str, str]:
        before = self.original
        copies = {key: _text(each) for key, each in self.items() if each is not before.get(key)}
        return {
            k: text for k, text in copies.items() if k not in before or text != _text(before[k])
        }


def _text(record: Any) -> str:
    """The form in which tau2 hashes a record."""
    return json.dumps(record.model_dump(), sort_keys=True, default=str)


def _private_copy(original: Environment) -> Environment:
    database = original.tools.db
    database = database.model_copy(update={name: Table(table) for name, table in database})
    return Environment(original.domain_name, original.policy, type(original.tools)(database))


def _call(environment: Environment, name: str, arguments: dict[str, Any]) -> str:
    return environment.get_response(ToolCall(id="", name=name, arguments=arguments)).content


def _changes(environment: Environment) -> dict[str, dict[str, str]]:
    return {name: table.changes() for name, table in environment.tools.db}


class World:
    def __init__(self, case: Any) -> None:
        with _loading:  # sessions start side by side, and one copy is enough
            domain = load_domain(case.metadata["domain"])
        self.declarations = domain.declarations
        self._criteria = domain.tasks[case.metadata["task"]].evaluation_criteria
        self._own, solved = _private_copy(domain.original), _private_copy(domain.original)
        for action in self._criteria.actions:
            _call(solved, action.name, action.arguments)
        self._wanted = _changes(solved)

    def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        return _call(self._own, name, arguments)

    def reward(self, messages: list[harness.Message]) -> float:
        """1 if the database is as the gold actions leave it, and the user was told the facts."""
        said = [m["content"].lower().replace(",", "") for m in messages if m["role"] == "assistant"]
        facts = self._criteria.communicate_info or ()
        met = {
            RewardType.DB: _changes(self._own) == self._wanted,
            RewardType.COMMUNICATE: all(any(fact.lower() in s for s in said) for fact in facts),
            RewardType.NL_ASSERTION: True,  # each is an `ask` in the case's goal
        }
        return float(all(met[part] for part in self._criteria.reward_basis))
