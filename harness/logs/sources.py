"""The values in a file, a folder, a saved data set or a data set on the Hub."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable
from harness.files.opening import format_of, visible_files
from harness.files.tables import DELIMITED, JSON_LINES, PARQUET, WORKBOOKS, Table
from harness.logs.account import Account
from harness.logs.formats import FORMATS
from harness.logs.formats.base import Converted, Placed
from harness.logs.formats.plain import records_in

_ARCHIVES = {kind.archive_suffix: kind for kind in FORMATS if kind.archive_suffix}
_SUFFIXES = (*JSON_LINES, ".json", *DELIMITED, *PARQUET, *WORKBOOKS, *_ARCHIVES)
_HUB_ID = re.compile(r"(?P<name>\w[\w.-]*/[\w.-]+)(?:@(?P<subset>[\w.-]+))?(?::(?P<split>\w+))?")
_JSON_SUFFIX = re.compile(r"(?i)\.json.*")
_OTHER_NAME = f"a log's name must end in one of {', '.join(_SUFFIXES)}"


def records_by_file(
    source: str, expected: list[str], account: Account, on_unreadable: OnUnreadable
) -> Iterator[tuple[Table | None, Iterable[Placed]]]:
    """The records and spans of each file in turn, and last those that a format put together."""
    formats = [kind() for kind in FORMATS]
    archives = {each.archive_suffix: each for each in formats}

    def unpacked(values: Iterable[Placed], file_name: str | None) -> Iterator[Placed]:
        for place, value in values:
            yield from records_in(place, value, file_name, formats, account, on_unreadable)

    def of_file(file: Path, table: Table) -> Iterator[Placed]:
        try:
            if archive := archives.get(format_of(file)):
                account.formats.add(archive.name)
                for place, record in archive.read_archive(file, on_unreadable):
                    yield place, Converted(record) if isinstance(record, dict) else record
            else:
                yield from unpacked(table.records(on_unreadable), _JSON_SUFFIX.sub("", file.name))
        except InputError as problem:
            if file == path:
                raise
            on_unreadable(problem)  # the folder's other files can still be read

    path = Path(source).expanduser()
    saved = (path / "dataset_dict.json").exists() or any(path.glob("data-*.arrow"))
    if saved or _is_hub_id(source, path):
        yield None, unpacked(_data_set(source, path if saved else None), None)
    else:
        for file in _files(path, account, on_unreadable):
            table = Table(file, expected)
            yield None if format_of(file) in archives else table, of_file(file, table)
    for each in formats:
        yield None, each.finish()


def _files(path: Path, account: Account, on_unreadable: OnUnreadable) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if format_of(path) not in (*_SUFFIXES, ".txt"):
            raise InputError(f"{path}: {_OTHER_NAME}")
        return [path]
    files = []
    for file in visible_files(path):
        if format_of(file) in _SUFFIXES:
            files.append(file)
        elif {*_SUFFIXES, ".zip", ".log"} & set(map(str.lower, file.suffixes)):
            on_unreadable(InputError(f"{file}: {_OTHER_NAME}"))  # such as a rotated chats.jsonl.1
        else:
            account.notes["files of other kinds were ignored"] += 1
    present = _ARCHIVES.keys() & set(map(format_of, files))
    indexes = {name for suffix in present for name in _ARCHIVES[suffix].index_files}
    return [file for file in files if file.name not in indexes]


def _is_hub_id(source: str, path: Path) -> bool:
    """Whether it names a data set on the Hub, to which a mistyped path must not be sent."""
    looks_local = path.exists() or path.parent.exists() or format_of(path) in _SUFFIXES
    return bool(_HUB_ID.fullmatch(source)) and not looks_local


def _data_set(source: str, saved: Path | None) -> Iterator[Placed]:
    import datasets

    try:
        loaded: Any
        if saved:
            loaded = datasets.load_from_disk(str(saved))
        else:
            name, subset, split = _HUB_ID.findall(source)[0]
            loaded = datasets.load_dataset(
                name, subset or None, split=split or None, streaming=True
            )
        for split, rows in loaded.items() if isinstance(loaded, dict) else [("", loaded)]:
            for number, record in enumerate(rows, 1):
                yield f"{source} ({f'{split} row'.strip()} {number})", record
    except Exception as error:  # `datasets` passes on whatever its back ends raise
        kind = "a saved data set" if saved else "a file, a folder or a data set on the Hub"
        raise InputError(f"{source}: cannot be read as {kind}: {error}") from None
