"""What code may read out of Python's sight, under a name that only running it would tell."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.files.reach import Reach
from harness.files.reads import Watch
from harness.files.states import data_files, files_matching

_PATH = re.compile(r"[\w.~-]{0,100}/[\w./-]{1,200}")
_PATTERN = re.compile(r"[\w./-]{0,200}\*[\w./*-]{0,100}\.(?:parquet|[ct]sv|jsonl?)")
_TABLE_READERS = {"duckdb", "pandas", "polars", "pyarrow"}
_IN_SIGHT = (sys.stdlib_module_names - {"ctypes", "subprocess"}) | {
    *("harness", "aiohttp", "httpx", "requests", "anthropic", "openai", "tiktoken", "tenacity"),
    *("dotenv", "jinja2", "jsonschema", "numpy", "pydantic", "pydantic_settings", "yaml"),
    *("pandas", "polars", "pyarrow"),
}
"""Libraries whose files `read_hooks.py` sees. Any other may open data unseen."""
_UNSEEN_READERS = {
    *("fs", "memory_map", "OSFile", "LocalFileSystem", "sql", "SQLContext", "read_database_uri"),
    *("read_delta", "scan_delta", "scan_iceberg"),
}
"""The exceptions in Polars and pyarrow."""
_TEXT_FORMAT = re.compile(r"csv|tsv|json")
_OFFLINE = {*sys.stdlib_module_names, "harness"} - {
    *("ctypes", "http", "socket", "subprocess", "urllib", "xmlrpc")
}


def may_call_a_service(reach: Reach) -> bool:
    return not reach.libraries <= _OFFLINE or "open_connection" in reach.names


def reads_tables(reach: Reach) -> bool:
    return not _TABLE_READERS.isdisjoint(reach.libraries)


def _reads_tables_unseen(reach: Reach) -> bool:
    is_native = "duckdb" in reach.libraries or not _UNSEEN_READERS.isdisjoint(reach.names)
    return is_native and reads_tables(reach)


def possible_files(reach: Reach, bases: Collection[Path], watch: Watch) -> Iterator[Path]:
    """Give the data files in the code's own folders, and in those that its strings lead to."""
    if reach.libraries <= _IN_SIGHT and not _reads_tables_unseen(reach):
        return
    words = reach.texts | {path for text in reach.texts for path in _PATH.findall(text)}
    found = (each for text in reach.texts if "*" in text for each in _PATTERN.findall(text))
    patterns = {each.removeprefix("*/") for each in found if not each.startswith(("//", "/*"))}
    words |= {each.partition("*")[0].rpartition("/")[0] for each in patterns} - {""}
    starts = {Path.cwd(), Path.home(), *(p for base in bases for p in (base, *base.parents[:2]))}
    starts = {each for each in starts if each.name}  # or any word could name a folder of the system
    # A large package has many strings: `Path` is too slow for them, as is the watched `exists`.
    joined = (os.path.join(s, w.removeprefix("~/")) for s in map(str, starts) for w in words)  # noqa: PTH118
    named = filter(os.path.lexists, set(map(os.path.normpath, joined)))
    roots = {Path(each) for each in named if watch.name_of(each)}
    roots -= {Path.home(), *Path.home().parents}
    # Most JSON and CSV files are logs and sheets, so they count only for code that speaks of them.
    said = [*words, *(name for name in reach.names if name.startswith(("read_", "scan_")))]
    formats = set(_TEXT_FORMAT.findall(" ".join(said))) if _reads_tables_unseen(reach) else set()

    def may_read(file: Path) -> bool:
        return set(_TEXT_FORMAT.findall(file.suffix)) <= formats

    for pattern in filter(may_read, (base / each for base in bases for each in patterns)):
        if watch.name_of(pattern) and (files := files_matching(pattern)):
            yield from (pattern, *files)
    for root in {*bases, *roots}:
        files = list(filter(may_read, data_files(root)))
        if root.is_file() or (files and root not in bases):
            yield root if root.is_file() else root / "*"
        yield from files
