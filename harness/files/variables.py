"""The environment variables that users' code names, which are settings of that code."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from harness.core.hashing import content_hash
from harness.core.redaction import redact
from harness.files.codehash import modules_of
from harness.files.filenames import texts_in


def variables_of(reference: str, folder: Path) -> dict[str, str]:
    """Hash each variable that is set and that the code names. A secret counts without its value."""
    trees = [module.tree for module in modules_of(reference, folder)]
    texts = texts_in(statement for tree in trees for statement in tree.body)
    prefixes = ["", *(text for text in texts if text.endswith("_"))]
    fields = (field for tree in trees for field in _fields_of_settings(tree))
    names = texts | {(prefix + field).upper() for field in fields for prefix in prefixes}
    return {
        name: content_hash(redact(value)) for name, value in os.environ.items() if name in names
    }


def _fields_of_settings(tree: ast.Module) -> Iterator[str]:
    """Give the fields that pydantic-settings fills from the variables of their names."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and any("Settings" in ast.unparse(b) for b in node.bases):
            annotated = (each for each in node.body if isinstance(each, ast.AnnAssign))
            yield from (ast.unparse(each.target) for each in annotated)
