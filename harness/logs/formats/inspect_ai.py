"""Inspect AI's logs: one JSON object, or an `.eval` archive with a member for each sample."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.core import jsonio
from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable
from harness.files.opening import MAX_RECORD
from harness.logs.formats.base import Converted, LogFormat, Placed, Record, numbered
from harness.logs.payloads import name_of, value_at

ARCHIVE = ".eval"
INDEX_FILES = ("logs.json", "listing.json", "eval-set.json")
"""They lie in a folder beside the archives, and hold no conversation."""

_NEWEST_VERSION = 3
_ATTACHMENT = "attachment://"


class InspectLog(LogFormat):
    name = "an Inspect AI log"

    def recognises(self, value: Record) -> bool:
        return isinstance(value.get("eval"), dict) and "version" in value

    def read(self, place: str, value: Record, file_name: str | None) -> Iterator[Placed]:
        _check_version(place, value)
        for at, sample in numbered(place, value.get("samples")):
            yield at, _record_of(sample, value)


def read_archive(path: Path, on_unreadable: OnUnreadable) -> Iterator[Placed]:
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
        _check_version(str(path), header := member(headers[0]))
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                try:
                    yield f"{path} ({name})", _record_of(member(name), header)
                except InputError as problem:
                    on_unreadable(problem)


def _check_version(place: str, header: Any) -> None:
    if isinstance(version := value_at(header, "version"), int) and version > _NEWEST_VERSION:
        raise InputError(f"{place}: this Inspect log format ({version}) is newer than we can read")


def _record_of(sample: Any, header: Any) -> Any:
    if not isinstance(sample, dict):
        return sample
    attachments = sample.get("attachments") or value_at(sample, "transcript", "content")

    def resolved(value: Any, depth: int = 0) -> Any:
        if isinstance(value, str) and value.startswith(_ATTACHMENT):
            return value_at(attachments, value.removeprefix(_ATTACHMENT)) or value
        if isinstance(value, dict) and depth < 8:
            return {name: resolved(item, depth + 1) for name, item in value.items()}
        if isinstance(value, list) and depth < 8:
            return [resolved(item, depth + 1) for item in value]
        return value

    given = sample.get("input")
    opening = given if isinstance(given, list) else [{"role": "user", "content": given}]
    scorers = sample["scores"] if isinstance(sample.get("scores"), dict) else {}
    scores = {f"score_{name}": value_at(score, "value") for name, score in scorers.items()}
    task = value_at(header, "eval", "task")
    case = f"{task}/{name_of(sample.get('id'))}"
    record = {
        "id": sample.get("uuid") or f"{case}/{name_of(sample.get('epoch'))}",
        "messages": resolved(sample.get("messages") or opening),
        "arm": value_at(header, "eval", "model"),
        "case_id": case,
        "trial": epoch - 1 if isinstance(epoch := sample.get("epoch"), int | float) else None,
        "completed": _passed(next(iter(scores.values()), None)),
        "error": value_at(sample, "error", "message"),
        "task": task,
        "metadata": sample.get("metadata"),
        "started_at": sample.get("started_at"),
        "ended_at": sample.get("completed_at"),
    }
    return Converted(scores | record)


def _passed(score: Any) -> bool | None:
    """Whether a score is full marks. One that is not on Inspect's 0 to 1 scale says nothing."""
    if isinstance(score, int | float):
        return score == 1 if 0 <= score <= 1 else None
    verdicts = {"c": True, "yes": True, "true": True}
    verdicts |= dict.fromkeys(("i", "p", "n", "no", "false"), False)
    return verdicts.get(str(score).lower())
