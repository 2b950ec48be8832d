"""The statements of users' modules that an agent, a tool or a check can reach.

One module often holds an agent and its tools. The agent's prompt file must not count as the tools',
or no edit of the prompt could be compared with a pinned run.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.files.codehash import Module

_DATA_FILE = re.compile(
    r"[\w ./-]{1,200}\.(txt|md|jsonl?|ya?ml|toml|xml|[ct]sv|xlsx|parquet|arrow|feather|j2|jinja2?"
    r"|db|sqlite3?|duckdb|np[yz]|pkl|h5|faiss|index|onnx|safetensors)"
)
_FOLDER = re.compile(r"\w[\w/-]{0,60}")


class Reach:
    """Follows names, without regard to scope, so it may hold too much but seldom too little."""

    def __init__(self, modules: Iterable[Module], entries: Iterable[str]) -> None:
        pending = [
            (module.path.resolve(), statement, _defined_by(statement))
            for module in modules
            for statement in module.tree.body
            if not (isinstance(statement, ast.If) and "__name__" in _mentioned_in(statement.test))
        ]
        self._reached: dict[Path, list[ast.stmt]] = {file: [] for file, _, _ in pending}
        wanted = set(entries)
        while found := [each for each in pending if each[2] is None or each[2] & wanted]:
            pending = [each for each in pending if not (each[2] is None or each[2] & wanted)]
            for file, statement, _ in found:
                self._reached[file].append(statement)
                wanted |= _mentioned_in(statement)

    def imports(self, file: str) -> bool:
        return Path(file).resolve() in self._reached

    def reaches(self, file: str, line: int) -> bool:
        statements = self._reached.get(Path(file).resolve(), ())
        return any(each.lineno <= line <= (each.end_lineno or 0) for each in statements)

    def named_files(self, folder: Path) -> Iterator[Path]:
        """Give the data files that the code spells out, whether or not they exist.

        Python does not see native code open a file, a cache answer for one, or a test for one.
        """
        for file, statements in self._reached.items():
            texts = {
                node.value
                for statement in statements
                for node in ast.walk(statement)
                if isinstance(node, ast.Constant) and isinstance(node.value, str)
            }
            bases = {folder.resolve(), file.parent}
            inner = [base / text for text in filter(_FOLDER.fullmatch, texts) for base in bases]
            bases.update(filter(os.path.isdir, inner))
            yield from (base / t for t in filter(_DATA_FILE.fullmatch, texts) for base in bases)


def _defined_by(statement: ast.stmt) -> set[str] | None:
    """Give the names that a statement defines, or None if it may do anything else."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name}
        case ast.Import() | ast.ImportFrom():
            return {alias.asname for alias in statement.names if alias.asname}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.With(body=[inner]):
            return _defined_by(inner)
    return None


def _mentioned_in(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                names.add(name)
    return names
