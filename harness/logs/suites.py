"""Reading a suite: a JSONL, JSON or YAML file, a folder of them, or rows in memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from harness.core.case import Case
from harness.core.errors import InputError
from harness.core.objects import Rows
from harness.files.documents import validate
from harness.files.jsonfiles import check_depth, json_lines, json_values
from harness.files.opening import format_of, visible_files
from harness.files.rows import RowsTable
from harness.files.tables import JSON_LINES
from harness.files.yamlfiles import yaml_documents
from harness.logs.benchmarks import as_case
from harness.logs.messages import ParsedMessages

CURATION_REPORT = "curation.json"
"""How the name ends of the report that lies beside a curated suite."""

_FORMATS = (*JSON_LINES, ".json", ".yaml", ".yml")
_COMPARED_AS_GIVEN = ("state", "arguments", "equals", "not_equals", "contains")


def read_suite(path: Path | Rows) -> Iterator[Case]:
    if isinstance(path, Path) and not path.exists():
        raise InputError(f"{path}: no such suite")
    places: dict[str, str] = {}
    for file in _files_of(path):
        for place, case in _cases_in(file):
            if case.id in places:
                raise InputError(f"{place}: the id {case.id!r} is taken, at {places[case.id]}")
            places[case.id] = place
            yield case
    if not places:
        raise InputError(f"{path}: the suite has no cases")


def place_of(case_id: str, suite: Path | Rows) -> str:
    """The file and line of a case, for a message."""
    cases = (each for file in _files_of(suite) for each in _cases_in(file))
    return next(place for place, case in cases if case.id == case_id)


def _files_of(suite: Path | Rows) -> Iterable[Path | Rows]:
    if isinstance(suite, Path) and suite.is_dir():
        return filter(_holds_cases, visible_files(suite))
    return [suite]


def _holds_cases(path: Path) -> bool:
    return format_of(path) in _FORMATS and not path.name.endswith(CURATION_REPORT)


def _cases_in(path: Path | Rows) -> Iterator[tuple[str, Case]]:
    if isinstance(path, Rows):
        for place, row in RowsTable(path).records():
            item = row if isinstance(path.data, list | tuple) else _without_nulls(row, place)
            yield place, validate(Case, _with_plain_messages(item, place), place)
        return
    if format_of(path) in (*JSON_LINES, ".json"):
        read = json_values if format_of(path) == ".json" else json_lines
        for place, value in read(path):
            for item in value if isinstance(value, list) else [value]:
                yield place, validate(Case, _with_plain_messages(item, place), place)
        return
    for content, node in yaml_documents(path):
        listed = isinstance(node, yaml.SequenceNode)
        for item, at in zip(content, node.value, strict=True) if listed else [(content, node)]:
            place = f"{path}:{at.start_mark.line + 1}"
            yield place, validate(Case, _with_plain_messages(item, place), str(path), at)


def _without_nulls(value: Any, place: str, within: str | None = None) -> Any:
    """Take out the nulls with which a table fills the keys that only its other rows have."""
    if isinstance(value, list):
        return [_without_nulls(item, place, within) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if item is not None}
    if within and len(kept) < len(value):
        raise InputError(
            f"{place}: {within}: a table cannot tell a null from a key that is left out, and here "
            "that matters: give the suite as a list of dicts"
        )
    return {
        key: _without_nulls(item, place, within or (key if key in _COMPARED_AS_GIVEN else None))
        for key, item in kept.items()
    }


def _with_plain_messages(case: Any, place: str) -> Any:
    if not isinstance(case, dict):
        return case
    case = as_case(case, place)
    try:
        check_depth([value for name, value in case.items() if name != "messages"])
        if case.get("messages") is None:
            return case
        transcript = ParsedMessages()
        transcript.extend(case["messages"])
        last = transcript.messages[-1:]
        if last and last[0]["role"] == "user" and not last[0]["content"].strip():
            raise ValueError("the last message is empty, so the arm has nothing to answer")
        roles = [each["role"] for each in transcript.messages]
        # Said before any unknown key is, since a log that is given as a suite has many.
        if "user" in roles and roles[-1] != "user" and not case.get("opening"):
            raise ValueError(
                "`messages` must end with a user message, for the arm to answer. "
                "If this is a log, `harness curate` makes a suite of it"
            )
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
    return case | {"messages": transcript.messages}
