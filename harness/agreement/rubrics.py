"""The rubric that a stored run was scored with."""

from contextlib import suppress
from pathlib import Path
from typing import cast

from harness.core.errors import InputError
from harness.core.manifest import Manifest
from harness.core.rubric import Rubric
from harness.files.documents import read_document
from harness.files.opening import StrPath
from harness.scoring.rubric import DEFAULT_RUBRIC, rubric_part


def find_rubric(run: Path, manifest: Manifest, given: StrPath | None = None) -> Rubric | None:
    """Find the run's rubric. Format 1 kept only its hash, and its path from the config."""
    wanted = manifest.instrument.hashes["rubric"]

    def if_same(path: Path) -> Rubric | None:
        rubric = read_document(path, Rubric)
        return rubric if rubric_part(rubric).hash == wanted else None

    if given is not None:
        if rubric := if_same(Path(given)):
            return rubric
        raise InputError(f"{given} is not the rubric that {run} was scored with")
    if manifest.rubric:
        return manifest.rubric
    named = cast(dict[str, str], manifest.config.get("judge", {})).get("rubric", DEFAULT_RUBRIC)
    for folder in (*run.resolve().parents, Path.cwd()):
        with suppress(InputError, OSError):
            if rubric := if_same(folder / Path(named).expanduser()):
                return rubric
    return None
