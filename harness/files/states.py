"""The state of a file that users' code depends on: a short hash of what matters in it."""

import ast
import hashlib
import sqlite3
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from harness.core.hashing import content_hash
from harness.store.files import file_hash

TABLE_MARK = "#"
"""`shop.db#orders` names one table, since code often reads some tables and adds to others."""
_LIBRARY_FOLDERS = {"__pycache__", "site-packages", "dist-packages"}


def counts(name: str) -> bool:
    """Whether a file or folder may count. Hidden ones hold keys, caches and environments."""
    return not name.startswith(".") and name not in _LIBRARY_FOLDERS


def state_of(path: Path) -> str | None:
    """Hash a file, a table, or the names in a folder. What cannot be read has no hash."""
    with suppress(OSError, ValueError):
        if path.is_dir():
            return content_hash(sorted(filter(counts, (each.name for each in path.iterdir()))))
        if path.is_file():
            return _code_hash(path.read_bytes()) if path.suffix == ".py" else file_hash(path)[:16]
        database, is_table, table = str(path).rpartition(TABLE_MARK)
        if is_table:
            return table_states(Path(database)).get(table)
    return None


@lru_cache(4096)
def _code_hash(source: bytes) -> str:
    """Comments and layout do not count."""
    try:
        return content_hash(ast.unparse(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return content_hash(source.hex())


def table_states(database: Path) -> dict[str, str]:
    """Hash the rows of each table, if the file is a SQLite database."""
    with suppress(OSError, sqlite3.Error):
        files = filter(Path.exists, (database, Path(f"{database}-wal")))
        version = tuple((stat.st_size, stat.st_ctime_ns) for stat in map(Path.stat, files))
        return _hash_tables(database.absolute(), version)
    return {}


@lru_cache(64)
def _hash_tables(database: Path, _version: object) -> dict[str, str]:
    states = {}
    # A connection that may only read would leave the files of a write-ahead log behind.
    address = f"{database.as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=30)) as connection:
        connection.text_factory = bytes
        tables = "select name from sqlite_master where type = 'table' and rootpage > 0"
        for (name,) in connection.execute(tables).fetchall():
            quoted, digest = name.decode().replace('"', '""'), hashlib.sha256()
            for row in connection.execute(f'select * from "{quoted}"'):
                digest.update(repr(row).encode())
            states[name.decode()] = digest.hexdigest()[:16]
    return states
