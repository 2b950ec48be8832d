"""The data files that code names, in full or by a template such as `f"limits_{language}.csv"`.

Python does not see native code open a file, a dictionary answer for one, or a test for one.
"""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

MOST_MATCHES = 1000
"""Of one template. Each is hashed before the run, though the code may read none of them."""

_DATA_FILE = re.compile(
    r"[\w ./*-]{1,200}\.(txt|md|jsonl?|ya?ml|toml|xml|[ct]sv|xlsx|parquet|arrow|feather|j2|jinja2?"
    r"|db|sqlite3?|duckdb|np[yz]|pkl|h5|faiss|index|onnx|safetensors)"
)
_FOLDER = re.compile(r"\w[\w/-]{0,60}")
_GAP = re.compile(r"(\{[^{}]*\}|%[sd]|\*)+")


class NamedFile(NamedTuple):
    path: Path
    fillers: frozenset[str] = frozenset()
    """What stands in the gaps of the template, if the name is one."""
    is_distinctive: bool = True
    """False where a template says no more than a suffix, in a folder that holds all kinds."""


def texts_in(statements: Iterable[ast.stmt]) -> set[str]:
    """Give the strings that the code spells out or puts together, with `*` for what it computes."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    built = (ast.Constant, ast.JoinedStr, ast.BinOp)
    return {_GAP.sub("*", _text_of(node)) for node in nodes if isinstance(node, built)}


def _text_of(node: ast.AST) -> str:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(_text_of, parts))
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _text_of(left) + _text_of(right)
    return "*"


def named_files(texts: Collection[str], bases: Collection[Path]) -> Iterator[NamedFile]:
    """Give the files that are spelt out, existing or not, and those that fit a template."""
    inner = [base / text for text in filter(_FOLDER.fullmatch, texts) for base in bases]
    folders = {*bases, *filter(os.path.isdir, inner)}
    for text in filter(_DATA_FILE.fullmatch, texts):
        name = text.removeprefix("*/")  # as in f"{HERE}/limits.csv"
        for folder in folders:
            if "*" not in name:
                yield NamedFile(folder / name)
            elif not name.startswith("/"):
                yield from _fitting(name, folder, folder not in bases)


def _fitting(template: str, folder: Path, is_named_folder: bool) -> Iterator[NamedFile]:
    gaps = re.compile(re.escape(Path(template).as_posix()).replace(r"\*", "([^/]*)") + "$")
    is_distinctive = is_named_folder or bool(re.search(r"\w", template.rpartition(".")[0]))
    paths = list(islice(folder.glob(template), MOST_MATCHES + 1))
    for path in paths if len(paths) <= MOST_MATCHES else ():
        if match := gaps.search(path.as_posix()):
            yield NamedFile(path, frozenset(match.groups()), is_distinctive)
