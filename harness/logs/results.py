"""What other harnesses and API gateways write, as plain records with `messages`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.core import jsonio
from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable
from harness.files.opening import MAX_RECORD
from harness.logs.messages import is_bare_message, is_message

Record = dict[str, Any]
Placed = tuple[str, Any]

_INSPECT_FORMAT = 3
_ATTACHMENT = "attachment://"
_WRAPPERS = ("data", "conversations", "records", "results", "items", "rows", "chats", "logs")


def unpack(place: str, value: Any, name: str | None) -> Iterator[Placed]:
    """The conversations' records in a JSON value: itself, or those that it wraps.

    tau-bench says which agent ran only in the file's `name`.
    """
    if isinstance(value, list):
        if not value or is_bare_message(value[0]):
            yield place, {"messages": value}
        else:
            yield from ((at, _plain(each, name)) for at, each in _numbered(place, value))
    elif not isinstance(value, dict):
        yield place, value
    elif isinstance(value.get("eval"), dict) and "version" in value:
        _check_inspect_header(place, value)
        for at, sample in _numbered(place, value.get("samples")):
            yield at, _inspect_sample(sample, value)
    elif "simulations" in value or value.keys() >= {"info", "tasks"}:
        arm = _at(value, "info", "agent_info", "llm")
        for at, simulation in _numbered(place, value.get("simulations")):
            record = _plain(simulation, name)
            yield at, record | {"arm": arm} if isinstance(record, dict) else record
    elif wrapper := next((key for key in _WRAPPERS if _wraps(value, key)), None):
        yield from ((at, _plain(each, name)) for at, each in _numbered(place, value[wrapper]))
    else:
        yield place, _plain(value, name)


def inspect_archive(path: Path, on_unreadable: OnUnreadable) -> Iterator[Placed]:
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile

    def member(name: str) -> Any:
        if archive.getinfo(name).file_size > MAX_RECORD:
            raise InputError(f"{path} ({name}): over the limit of {MAX_RECORD >> 20} MB")
        try:
            return jsonio.loads(archive.read(name))
        except Exception as error:  # each decompressor has errors of its own
            raise InputError(f"{path} ({name}): damaged: {error}") from None

    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path}: not an Inspect log: {error}") from None
    with archive:
        names = dict.fromkeys(archive.namelist())  # a sample that was run again is listed twice
        headers = [name for name in ("header.json", "_journal/start.json") if name in names]
        if not headers:
            raise InputError(f"{path}: not an Inspect log: it has no header")
        _check_inspect_header(str(path), header := member(headers[0]))
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                try:
                    yield f"{path} ({name})", _inspect_sample(member(name), header)
                except InputError as problem:
                    on_unreadable(problem)


def _plain(record: Any, arm: str | None) -> Any:
    if not isinstance(record, dict):
        return {"messages": record} if isinstance(record, list) else record
    if "traj" in record and "reward" in record:
        return _tau(record, arm, record["traj"], record["reward"])
    if "reward_info" in record and "messages" in record:
        return _tau(record, None, record["messages"], _at(record, "reward_info", "reward"))
    if isinstance(_at(record, "request", "messages"), list):
        record = {k: v for k, v in record.items() if k != "request"} | record["request"]
    if "response" in record and isinstance(record.get("messages"), list):
        response = record["response"]
        reply = _at(response, "choices", 0, "message") or response
        if isinstance(reply, str) and _at(record, "messages", -1, "role") != "assistant":
            reply = {"role": "assistant", "content": reply}
        if is_message(reply):
            return record | {"messages": [*record["messages"], reply], "response": None}
    return record


def _tau(record: Record, arm: Any, logged: Any, reward: Any) -> Record:
    """A trial succeeds with a reward of 1. The simulated user's own tool use is set aside."""
    logged = logged if isinstance(logged, list) else []
    nested = (_at(each, "tool_messages") or [each] for each in logged)
    messages: list[Any] = []
    users_own: list[Any] = []
    for each in (message for group in nested for message in group):
        by_user = _at(each, "role") == "user" and _at(each, "tool_calls")
        (users_own if by_user or _at(each, "requestor") == "user" else messages).append(each)
    error = _at(record, "info", "error")
    if error and not messages:  # a trial that crashed still counts as a failure
        messages = [{"role": "user", "content": ""}]
    kept = ("id", "task_id", "trial", "start_time", "end_time", "termination_reason")
    return {name: record.get(name) for name in kept} | {
        "arm": arm,
        "instruction": _at(record, "info", "task", "instruction"),
        "messages": messages,
        "reward": reward,
        "completed": abs(reward - 1) <= 1e-6 if isinstance(reward, int | float) else reward,
        "error": error,
        "user_tool_use": users_own or None,
    }


def _check_inspect_header(place: str, header: Any) -> None:
    if isinstance(version := _at(header, "version"), int) and version > _INSPECT_FORMAT:
        raise InputError(f"{place}: this Inspect log format ({version}) is newer than we can read")


def _inspect_sample(sample: Any, header: Any) -> Any:
    if not isinstance(sample, dict):
        return sample
    attachments = sample.get("attachments") or _at(sample, "transcript", "content")

    def resolved(value: Any, depth: int = 0) -> Any:
        if isinstance(value, str) and value.startswith(_ATTACHMENT):
            return _at(attachments, value.removeprefix(_ATTACHMENT)) or value
        if isinstance(value, dict) and depth < 8:
            return {name: resolved(item, depth + 1) for name, item in value.items()}
        if isinstance(value, list) and depth < 8:
            return [resolved(item, depth + 1) for item in value]
        return value

    given = sample.get("input")
    opening = given if isinstance(given, list) else [{"role": "user", "content": given}]
    scorers = sample["scores"] if isinstance(sample.get("scores"), dict) else {}
    scores = {f"score_{name}": _at(score, "value") for name, score in scorers.items()}
    task = _at(header, "eval", "task")
    return scores | {
        "id": sample.get("uuid") or f"{task}/{sample.get('id')}/{sample.get('epoch')}",
        "messages": resolved(sample.get("messages") or opening),
        "arm": _at(header, "eval", "model"),
        "case_id": f"{task}/{sample.get('id')}",
        "trial": epoch - 1 if isinstance(epoch := sample.get("epoch"), int) else None,
        "completed": _passed(next(iter(scores.values()), None)),
        "error": _at(sample, "error", "message"),
        "task": task,
        "metadata": sample.get("metadata"),
        "started_at": sample.get("started_at"),
        "ended_at": sample.get("completed_at"),
    }


def _passed(score: Any) -> bool | None:
    """Only full marks pass. A score that is not on Inspect's 0 to 1 scale says nothing."""
    if isinstance(score, int | float):
        return score == 1 if 0 <= score <= 1 else None
    verdicts = {"c": True, "yes": True, "true": True}
    verdicts |= dict.fromkeys(("i", "p", "n", "no", "false"), False)
    return verdicts.get(str(score).lower())


def _wraps(value: Record, name: str) -> bool:
    first = _at(value, name, 0)
    if not isinstance(first, dict) or "messages" in value:
        return False
    holds = ("messages", "conversations", "conversation", "traj")
    return any(isinstance(first.get(each), list) for each in holds)


def _numbered(place: str, items: Any) -> Iterator[Placed]:
    for number, item in enumerate(items if isinstance(items, list) else [], 1):
        yield f"{place} (record {number})", item


def _at(value: Any, *path: str | int) -> Any:
    """What lies at a path in a JSON value, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and value:
            value = value[step]
        else:
            return None
    return value
