"""The files behind each arm and each part of the instrument: code's data, and models' own files.

An owner is such an arm or part, by its place in the config. Which files code reads is known only
once it has run, so workers log them, and they join the manifest when the run is sealed.
"""

import os
import posixpath
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from harness.core.config.roles import AgentArm, FunctionUser
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.instrument import Hashed
from harness.core.manifest import Manifest
from harness.core.objects import names_an_object
from harness.core.wording import listed
from harness.files.codehash import modules_of
from harness.files.reach import Reach
from harness.files.reads import current_watch
from harness.files.states import TABLE_MARK, VARIABLE_MARK, before_pattern, state_of
from harness.models.sources import deciding_files
from harness.rollout.tools import load_tools
from harness.runner.attribution import Attribution
from harness.runner.editions import with_editions
from harness.runner.shared_state import refuse_shared_state
from harness.runner.worker import ItemT, SetupT, Worker, WorkerContext, WorkerFactory
from harness.store.file_log import FileLog, FileUse, clear_file_log, read_file_log
from harness.store.run_folder import RunFolder

OF_A_MODEL = "model:"
"""Begins the name of a model's file, which is not a path from the config's folder."""
_OUT_OF_SIGHT = ("named", "fitting", "connected")
_OF_FILES = {"files", "written", "found"}
_ON_A_CASSETTE = "external tools"
"""Their files do not count, since the cassette holds their answers and has its own hash."""


@dataclass(frozen=True)
class LoggingFiles(Generic[SetupT, ItemT]):
    """Opens a worker, and logs the files of its code for as long as it is open."""

    factory: WorkerFactory[SetupT, ItemT]
    functions: Collection[str]
    """Those that the suite's rules name."""

    async def __call__(self, context: WorkerContext) -> Worker[SetupT, ItemT]:
        worker = await self.factory(context)
        if reaches := reaches_of(context.config, self.functions):
            context.stack.enter_context(_logging(reaches, context.config, context.journal.folder))
        return worker


def reaches_of(config: Config, functions: Collection[str]) -> dict[str, Reach]:
    arms = config.arms.items()
    references = {f"arms.{name}": [arm.agent] for name, arm in arms if isinstance(arm, AgentArm)}
    references["checks"] = [*functions, *(check.python for check in config.checks)]
    if isinstance(config.user, FunctionUser):
        references["user"] = [config.user.python]
    if config.environment:
        references["tools"] = [config.environment.python]
    if config.tools:
        for name, tool in load_tools(config.tools, config.folder).items():
            owner = _ON_A_CASSETTE if tool.external and config.cassettes.tools else "tools"
            references.setdefault(owner, []).append(f"{config.tools}:{name}")
    reaches = {
        owner: Reach(
            {m.path: m for each in named for m in modules_of(each, config.folder)}.values(),
            {part for each in named for part in each.partition(":")[2].split(".")},
        )
        for owner, named in references.items()
        if not all(map(names_an_object, named))
    }
    for name, arm in arms:
        if isinstance(arm, AgentArm) and not names_an_object(arm.agent):
            reaches[f"arms.{name}"].texts.add(str(arm.params))
    return reaches


@contextmanager
def _logging(reaches: Mapping[str, Reach], config: Config, journal: Path) -> Iterator[None]:
    watch, log = current_watch(), FileLog(journal)
    suite = config.suite if isinstance(config.suite, Path) else None
    own = (config.store, suite, config.cassettes.tools, config.cassettes.models)
    paths = (journal.parent, *(config.path(each) for each in own if each))
    # By way of a file inside, since a hidden name counts as a folder's and not as a file's.
    places = (posixpath.dirname(watch.name_of(each / "file") or "") for each in paths)
    attribution = Attribution(reaches, watch, log, tuple(f"{name}/" for name in places if name))
    with watch.lock:
        attribution.follow_code()
        watch.listeners.append(attribution.note)
    try:
        yield
    finally:
        watch.listeners.remove(attribution.note)
        with suppress(OSError):  # a full disk must not hide the error that stopped the run
            for each in [each for each in log.uses if each.use in _OUT_OF_SIGHT]:
                is_same = state_of(config.folder / each.name) == each.state
                log.add(each._replace(use="closed" if is_same else "changed"))
            # An environment may put one file back as it was for each session.
            log.add(*(() if config.environment else attribution.shared.rewritten()))


def model_files(config: Config, owner: str) -> dict[str, str | None]:
    """Hash the files of a model that the harness runs. Any other owner has none."""
    if owner == "classifier":
        # Its hash is alike for any copy of its weights, which a hub's commit would not be.
        named = config.engagement and config.engagement.model
        model, base = named if named and config.path(named).is_dir() else None, None
    else:
        spec = config.models.get(owner)
        if spec is None or spec.base_url or config.cassettes.replays_models:
            return {}
        model, base = spec.model, spec.vllm.lora_base
    files = deciding_files(model, config.folder, base) if model else {}
    return {OF_A_MODEL + name: state for name, state in files.items()}


def log_model_files(folder: RunFolder, config: Config, owners: Collection[str]) -> None:
    log = FileLog(folder.journal.folder)
    for owner in owners:
        log.add(*(FileUse("read", owner, *file) for file in model_files(config, owner).items()))


def log_files_of(folder: RunFolder, earlier: Mapping[str, Hashed]) -> None:
    """Log the files behind an earlier run's owners, whose work this run goes on from."""
    log = FileLog(folder.journal.folder)
    for owner, hashed in earlier.items():
        log.add(*(FileUse("read", owner, *file) for file in hashed.files.items()))


def changed_files(config: Config, owner: str, files: Mapping[str, str | None]) -> list[str]:
    """List those of an owner's files that are no longer as they were."""
    of_the_model = model_files(config, owner) if files else {}

    def now(name: str) -> str | None:
        if name.startswith(OF_A_MODEL):
            return of_the_model.get(name, files[name])  # a model that is not at hand has no say
        return state_of(config.folder / name)

    return [name for name, state in files.items() if now(name) != state]


def refuse_changed_files(folder: Path, config: Config, owners: Mapping[str, Hashed]) -> None:
    changed = [
        f"{name} ({owner})"
        for owner, hashed in owners.items()
        for name in changed_files(config, owner, hashed.files)
    ]
    if changed:
        raise InputError(
            f"{folder} was started with a different {listed(changed[:5])}: "
            "name a new --out, or undo the change"
        )


def check_resume(folder: RunFolder, config: Config) -> None:
    """Refuse to go on if a file behind the work so far has changed."""
    journal = folder.journal.folder
    if folder.state.setup is None:
        clear_file_log(journal)  # no call was made
        return
    uses = set(read_file_log(journal))
    # A killed process may have written to its databases, and had no time to say so.
    unclosed = [u for u in uses if u.use == "connected" and u._replace(use="closed") not in uses]
    FileLog(journal).add(
        *(
            each._replace(use="changed")
            for each in unclosed
            if state_of(config.folder / each.name) != each.state
        )
    )
    refuse_changed_files(folder.path, config, _logged(journal, config))


def with_files(
    manifest: Manifest, folder: RunFolder, config: Config, only: Collection[str] | None = None
) -> Manifest:
    """Give each owner, or only these, its files from the run's log and the hash that follows."""
    logged = _logged(folder.journal.folder, config)
    for owner, each in logged.items():
        # A file that was edited during the run is like no other run's, before or after the edit.
        edited = [
            n for n in changed_files(config, owner, each.files) if not n.startswith(OF_A_MODEL)
        ]
        mixed = {name: f"{each.files[name]}, {state_of(config.folder / name)}" for name in edited}
        logged[owner] = each.model_copy(update={"files": each.files | mixed})
    owners = {name: each for name, each in manifest.owners.items() if only is None or name in only}
    manifest = manifest.with_owners(
        {
            owner: owners[owner].model_copy(update=each.model_dump(include=_OF_FILES))
            for owner, each in logged.items()
            if owner in owners
        }
    )
    manifest = with_editions(manifest, config.path(config.store), owners)
    if only is None:  # a rescore plays nothing
        refuse_shared_state(folder, manifest, config)
    return manifest


def _logged(journal: Path, config: Config) -> dict[str, Hashed]:
    uses = sorted(read_file_log(journal), key=lambda each: (each.name, each.use != "read"))

    def names(use: str) -> set[str]:
        return {each.name for each in uses if each.use == use}

    written = names("written") | (names("changed") - names("read"))
    # A change to a table may lie in a write-ahead log, and reach the database's file only later.
    written |= {name.rpartition(TABLE_MARK)[0] for name in written & names("connected")} - {""}
    written |= {folder.as_posix() for name in written for folder in Path(name).parents}
    files: dict[str, dict[str, str | None]] = {}
    found: dict[str, dict[str, list[str]]] = {}
    # Where Python saw an owner open files of a kind, it also saw which of them it did not.
    seen = {_kind(each) for each in uses if each.use in ("read", "written", "connected")}
    for each in uses:
        if each.name.startswith(VARIABLE_MARK) and each.name in written:
            continue  # the code set it itself, or it says where a log goes
        if each.use == "fitting" and Path(each.name).suffix and _kind(each) in seen:
            continue
        was_there = each.state or each.name in written
        if each.name.startswith("../") and was_there and not _exists(config.folder / each.name):
            continue  # such as a temporary file
        # A database's own bytes may change after the run, and so its tables stand for it.
        is_read = each.use == "read" or (each.use == "connected" and TABLE_MARK in each.name)
        if is_read and each.state and each.name in written:
            found.setdefault(each.owner, {}).setdefault(each.name, []).append(each.state)
        # One that is there by now was made by the code, as a folder for its logs is.
        is_absent = each.use == "missed" and not os.path.lexists(config.folder / each.name)
        if (is_absent or each.use in ("read", *_OUT_OF_SIGHT)) and each.owner != _ON_A_CASSETTE:
            files.setdefault(each.owner, {}).setdefault(each.name, each.state)
    return {
        owner: Hashed(
            hash="",
            files={name: state for name, state in own.items() if name not in written},
            written={name: state_of(config.folder / name) for name in own if name in written},
            found=found.get(owner, {}),
        )
        for owner, own in files.items()
    }


def _kind(use: FileUse) -> tuple[str, Path, str]:
    return use.owner, Path(use.name).parent, Path(use.name).suffix


def _exists(path: Path) -> bool:
    """Whether it is there, or else the database of a table, or the folder of a pattern."""
    path = before_pattern(path)
    return path.exists() or (path.parent / path.name.partition(TABLE_MARK)[0]).exists()
