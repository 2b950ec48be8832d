"""Starting a project."""

import shutil
from pathlib import Path

from harness.core.errors import InputError
from harness.core.frozen import Frozen
from harness.files.opening import StrPath

_STARTER = Path(__file__).parents[1] / "starter"


class Starter(Frozen):
    config: Path
    files: list[Path]


def init(folder: StrPath = ".") -> Starter:
    """Write a config, a few cases, a rubric and a small classifier. Nothing is overwritten."""
    sources = sorted(path for path in _STARTER.rglob("*") if path.is_file())
    copies = {Path(folder) / source.relative_to(_STARTER): source for source in sources}
    for copy, source in copies.items():
        if copy.exists() and copy.read_bytes() != source.read_bytes():
            raise InputError(f"{copy} exists already: name another folder")
    for copy, source in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    return Starter(config=Path(folder) / "harness.yaml", files=list(copies))
