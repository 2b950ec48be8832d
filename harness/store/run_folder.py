"""The folder of a run that is being made, from its first call until it is sealed.

One process at a time claims the folder. It notes what the work is in `unfinished.json`, and every
finished call goes to the journal. A later process that claims it goes on from there, and is refused
if anything that was noted has changed. At the end the tables and the report are written, and one
rename, of the manifest, seals the run. The working files are then removed.

    with RunFolder.claim(path) as folder:
        folder.begin({"suite": suite.part.hash})
        ...  # workers write to folder.journal
        folder.write_tables(suite, sessions)
        folder.seal(manifest)
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from harness.core import jsonio
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.manifest import Manifest, Setup
from harness.core.session import ScoredSession
from harness.core.wording import plural
from harness.store.files import DRAFT_SUFFIX, file_hash, write_atomically
from harness.store.journal import Journal
from harness.store.locks import claiming, remove_lock
from harness.store.run_state import RunState, read_state, state_files, write_state
from harness.store.sealed import GRANTS, MANIFEST, UNFINISHED, is_sealed, read_manifest
from harness.store.suite import Suite
from harness.store.tables import Row, read_sessions, write_tables

SERVER_LOGS = "logs"
_JOURNAL = "journal"
_UNDO = "name a new --out, or undo the change"
_UPGRADE_STEP = (
    "an earlier release of harness began this work, and the prompts, the reading of rules and the "
    "masking have changed since. Unless the change is your own, finish it with that release, or "
    "name a new --out"
)


class RunFolder:
    """Owns a claimed folder: its state, its journal, its tables and its sealing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.server_logs = path / SERVER_LOGS
        self.state = RunState()
        self._is_from_earlier_release = False
        self._open_files = ExitStack()

    @classmethod
    @contextmanager
    def claim(cls, path: Path) -> Iterator[Self]:
        """Keep every other process out, until this one is done or dead."""
        _refuse_unless_ours(path)
        folder = cls(path)
        with claiming(path):
            try:
                folder._read_state()
                with folder._open_files:
                    yield folder
            finally:
                if folder.is_sealed:
                    folder._remove_working_files()

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator[Self]:
        """Claim a folder that is deleted afterwards, for work that is never resumed."""
        with tempfile.TemporaryDirectory() as scratch, cls.claim(Path(scratch)) as folder:
            yield folder

    @property
    def is_sealed(self) -> bool:
        return is_sealed(self.path)

    @property
    def was_interrupted(self) -> bool:
        """Whether the command that sealed the run was killed before it could give its result."""
        return self.is_sealed and (self.path / UNFINISHED).exists()

    @cached_property
    def journal(self) -> Journal:
        journal = self._open_files.enter_context(Journal(self.path / _JOURNAL))
        if journal.damaged:
            lines = plural(journal.damaged, "damaged line")
            say(f"{journal.folder} has {lines}. What is still needed of them is made again.")
        return journal

    def begin(self, inputs: Mapping[str, Any]) -> None:
        """Note what the work is, or refuse to resume it with other inputs."""
        self.check_inputs(inputs)
        self._note(inputs=self.state.inputs | _as_json(inputs))

    def check_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Refuse to resume the work with other inputs, and note nothing."""
        self._refuse_changes(self.state.inputs, inputs)

    def note_setup(self, setup: Setup) -> None:
        """Note what the start-up checks found, or refuse to resume with a model that changed."""
        if before := self.state.setup:
            self._refuse_changes(_by_config_key(before), _by_config_key(setup))
            setup = setup.model_copy(update={"arms": before.arms | setup.arms})
        self._is_from_earlier_release = False
        self._note(setup=setup)

    def note_plan(self, run_id: str | None, sessions: int) -> None:
        """Note the run's size, and its id unless it was begun with one."""
        self._note(run_id=self.state.run_id or run_id, sessions=sessions)

    def note_look(self, look: int, stopped: Mapping[str, bool]) -> None:
        """Note which arms a look stopped, so that a resumed run takes the same course."""
        looks = self.state.looks
        self._note(looks=looks | {look: looks.get(look, {}) | dict(stopped)})

    def take_over(self, source: Path, manifest: Manifest) -> None:
        """Start from the sessions of a sealed run, so that they are paid for once."""
        parts = manifest.instrument.parts
        found = {name: parts[name] for name in parts.keys() - {"suite", "tool_cassette"}}
        self.note_setup(
            Setup(parts=found, metrics=manifest.metrics, arms=manifest.arms, rubric=manifest.rubric)
        )
        for each in read_sessions(source):
            if not self.journal.has_result(each.session.key):
                self.journal.finish(each.session.key, each, provisional=each.retryable)

    def write_tables(self, suite: Suite, sessions: Iterable[ScoredSession | Row]) -> None:
        write_tables(self.path, suite, sessions)

    def seal(self, manifest: Manifest) -> None:
        """Write the manifest, with the hash of every file beside it."""
        files = {
            path.name: file_hash(path)
            for path in sorted(self.path.iterdir())
            if path.is_file() and not path.name.startswith(".") and path.name != UNFINISHED
        }
        sealed = manifest.model_copy(update={"files": files})
        write_atomically(self.path / MANIFEST, sealed.model_dump_json(indent=2))

    def _read_state(self) -> None:
        journal = self.path / _JOURNAL
        # If no call was made, there is nothing to keep, and so anything may change.
        if journal.is_dir() and any(journal.glob("*.jsonl")) and not self.is_sealed:
            self.state, self._is_from_earlier_release = read_state(self.path)

    def _refuse_changes(self, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        advice = _UPGRADE_STEP if self._is_from_earlier_release else _UNDO
        refuse_changes(self.path, before, now, advice)

    def _note(self, **fields: object) -> None:
        self.state = self.state.model_copy(update=fields)
        # Until the start-up checks pass, the release that began the work must be able to end it.
        if not self._is_from_earlier_release:
            write_state(self.path, self.state)

    def _remove_working_files(self) -> None:
        shutil.rmtree(self.path / _JOURNAL, ignore_errors=True)
        for path in (*state_files(self.path), *self.path.glob(f".*{DRAFT_SUFFIX}")):
            path.unlink(missing_ok=True)
        (self.path / GRANTS).unlink(missing_ok=True)
        remove_lock(self.path)


def _refuse_unless_ours(path: Path) -> None:
    if path.is_file():
        raise InputError(f"{path} is a file, and a folder is needed")
    path.mkdir(parents=True, exist_ok=True)
    if is_sealed(path):
        read_manifest(path)  # another program's must not be tidied up as ours
    elif not any(map(Path.exists, state_files(path))) and any(path.glob("[!.]*")):
        raise InputError(f"{path} holds other files: name a new or empty folder")


def refuse_changes(
    folder: Path, before: Mapping[str, Any], now: Mapping[str, Any], advice: str = _UNDO
) -> None:
    """Raise an error that names each key which both have, with different values."""
    now = _as_json(now)
    shared = [key for key in now if key in before]
    if changed := [name for key in shared for name in _changes(key, before[key], now[key])]:
        raise InputError(f"{folder} was started with a different {', '.join(changed)}: {advice}")


def _changes(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _changes(f"{name}.{key}", before.get(key), now.get(key))
    elif before != now:
        yield name


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(jsonio.loads(jsonio.dumps(values)))


def _by_config_key(setup: Setup) -> dict[str, Any]:
    """Lay a setup out so that a change in it is named as the user would name it."""
    dumped = setup.model_dump(mode="json", exclude={"arms": {"__all__": {"tier"}}})
    arms = {f"arms.{name}": arm for name, arm in dumped["arms"].items()}
    return {"instrument": dumped["parts"], "metrics": dumped["metrics"], **arms}
