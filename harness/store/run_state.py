"""What an unfinished run has noted about itself, in `unfinished.json`.

Without it, nothing says which config the journal's calls belong to. So it has a checksum, and a
hidden copy that stands in for it if it is damaged.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from harness.core import jsonio
from harness.core.errors import InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.core.manifest import RUN_FORMAT, Setup
from harness.core.redaction import redactor
from harness.store.files import parse_versioned, replacing
from harness.store.format_1 import upgrade_state
from harness.store.sealed import UNFINISHED


class RunState(Versioned):
    format_version: int = RUN_FORMAT
    inputs: dict[str, JsonValue] = {}
    """All that is known with no model up, and that a resume may not change."""
    setup: Setup | None = None
    """What the start-up checks found, so that sealing needs no model to be up."""
    looks: dict[int, dict[str, bool]] = {}
    """For early stopping: by look and arm, whether the arm stopped there."""
    run_id: str | None = None
    """The id that the folder was named after, if it was."""
    sessions: int | None = None
    """How many are to be played, so that a reader can show the progress."""


def state_files(folder: Path) -> tuple[Path, Path]:
    return folder / UNFINISHED, folder / f".{UNFINISHED}.copy"


def write_state(folder: Path, state: RunState) -> None:
    content = redactor().conceal(state.model_dump(mode="json"))
    data = jsonio.dumps(content | {"checksum": content_hash(content)}, indent=True)
    for path in state_files(folder):
        with replacing(path) as draft:
            draft.write_bytes(data)


def read_state(folder: Path) -> tuple[RunState, bool]:
    """Read the state of a folder that has calls on record, and whether it is in format 1."""
    original, copy = state_files(folder)
    for path in (original, copy):
        with suppress(FileNotFoundError, ValueError):
            return _read_checked(path), False
    if not copy.exists():
        with suppress(FileNotFoundError, ValueError):
            return _read_format_1(original), True
    raise InputError(
        f"{original} is damaged, so nothing says which config the journal belongs to: "
        "restore it, or name a new --out"
    )


def _read_checked(path: Path) -> RunState:
    content = jsonio.loads(path.read_bytes())
    if not isinstance(content, dict) or content.pop("checksum", None) != content_hash(content):
        raise ValueError("wrong checksum")
    return parse_versioned(jsonio.dumps(content), str(path), RunState)


def _read_format_1(path: Path) -> RunState:
    """Format 1 has no checksum, but it always noted its inputs before it made a call."""
    text = path.read_bytes()
    state = parse_versioned(text, str(path), RunState, upgrade_state)
    if not state.inputs or jsonio.loads(text).get("format_version") != 1:
        raise ValueError("not as format 1 has it")
    return state
