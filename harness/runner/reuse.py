"""Decides, once a run's models are checked, whose stored replies it may reuse.

A model's scope is a hash of all that is known of it without a call. Within a scope, a judge or a
simulator must also be the edition that the drift check found now, and an agent's files must be as
its run read them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from harness.core.config.model import ModelSpec
from harness.core.config.roles import AgentArm, ModelArm
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import HarnessError
from harness.core.frozen import Versioned
from harness.core.instrument import Hashed, Part
from harness.core.manifest import Setup
from harness.files.states import state_of
from harness.models.reuse import Grant, write_grants
from harness.models.serving.plan import engine_release
from harness.runner.dependencies import OF_A_MODEL, log_files_of, model_files
from harness.runner.drift import ROLES, may_drift
from harness.runner.plan import arm_identity, role_of
from harness.store.files import read_versioned, write_atomically
from harness.store.replies import Batch, batches_in, scope_of
from harness.store.run_folder import RunFolder
from harness.store.sealed import put_on_record, read_manifest

_MOST_KEY_BYTES = 64_000_000  # four million replies
_RARE_FAILURES = 0.01
_RUNS_TO_RECOVER = 10


class _Checked(Versioned):
    """The judge or simulator of a batch, as its drift check found it."""

    part: Part


def allow_reuse(
    config: Config, folder: RunFolder, setup: Setup, also: Sequence[Path] = ()
) -> dict[str, Grant]:
    """Tell the folder's workers what to reuse and keep. The runs in `also` are searched first."""
    arms = {role_of(name): info for name, info in setup.arms.items()}
    parts: dict[str, Part] = {name: setup.parts[name] for name in ROLES if name in setup.parts}
    owners: Mapping[str, Hashed] = arms | parts
    scopes = {owner: _scope(config, owner) for owner in owners if is_known(config, owner)}
    store, run = config.path(config.store), folder.path.resolve()
    found = {} if config.fresh else batches_in(store, set(scopes.values()), [*also, run])
    grants: dict[str, Grant] = {}
    for owner, scope in scopes.items():
        own, sources = Batch.new(run, scope), None
        if owner in parts:
            checked = _Checked(part=parts[owner]).model_dump_json()
            write_atomically(own.stem.with_suffix(".json"), checked)
        if not (config.fresh or (owner in arms and needs_latency(config))):
            if (batches := _since_failures(found[scope], owner)) is None:
                say(f"{owner} has failed or said nothing in a recent run, so it is not reused.")
            else:
                valid = _still_valid(batches, owner, owners[owner], config, folder)
                sources = list(_key_files(valid))
        grants[owner] = Grant(scope, str(own.stem), sources)
    if grants:
        put_on_record(run, store)
    write_grants(run, grants)
    return grants


def runs_with_replies(config: Config, owner: str, also: Sequence[Path] = ()) -> list[Path]:
    """List the folders in which a run would look for a model's replies, the newest first."""
    if config.fresh or not is_known(config, owner):
        return []
    scope = _scope(config, owner)
    batches = batches_in(config.path(config.store), [scope], also)[scope]
    return list(dict.fromkeys(batch.run for batch in _since_failures(batches, owner) or ()))


def _since_failures(batches: list[Batch], owner: str) -> list[Batch] | None:
    """Give the batches since an arm last failed more than rarely, or None if that was lately.

    With its successes kept and its failures tried again, its failure rate would fall each night.
    One good run may be luck, which reuse would then keep for ever.
    """
    if owner in ROLES:  # their failures are gaps in a measurement, which another try may fill
        return batches
    good = list(takewhile(lambda batch: batch.failure_rate() <= _RARE_FAILURES, batches))
    return good if len(good) >= min(len(batches), _RUNS_TO_RECOVER) else None


def needs_latency(config: Config) -> bool:
    """Whether the gate looks at the arms' latency, which only a fresh call has."""
    return config.gate is not None and "latency" in config.gate.metrics


def is_known(config: Config, owner: str) -> bool:
    """Whether a new model at this place in the config would show, by a hash or a drift check."""
    if config.cassettes.models:  # a recording must see every call, and a replay makes none
        return False
    if (spec := _spec(config, owner)) is None:  # a function that plays the user is always called
        return False
    if isinstance(spec, AgentArm) and config.environment:  # which it may change, unrecorded
        return False
    if spec.revision or model_files(config, owner).get(f"{OF_A_MODEL}weights"):
        return True
    return owner in ROLES and may_drift(config, owner)


def _spec(config: Config, owner: str) -> ModelSpec | AgentArm | None:
    is_an_arm = owner not in ROLES
    return config.arms[owner.removeprefix("arms.")] if is_an_arm else config.models.get(owner)


def _scope(config: Config, owner: str) -> str:
    spec = _spec(config, owner)
    assert spec is not None
    model = arm_identity(spec, config) if isinstance(spec, AgentArm | ModelArm) else spec.sampling()
    if isinstance(spec, ModelArm):  # no drift check would show that another server answers
        model |= {"destination": spec.destination()}
    if isinstance(spec, ModelSpec) and not spec.base_url:  # engines differ on the same weights
        model |= {"engine": engine_release(owner, spec, config.folder)}
    return scope_of(owner.partition(".")[0], model, model_files(config, owner), config.seed)


def _still_valid(
    batches: Sequence[Batch], owner: str, now: Hashed, config: Config, folder: RunFolder
) -> Iterator[Batch]:
    state_now = cache(lambda name: state_of(config.folder / name))
    files: dict[str, str | None] = {}
    for batch in batches:
        with suppress(HarnessError):  # damaged, deleted, or an agent's run that is not sealed
            if isinstance(now, Part):
                checked = read_versioned(batch.stem.with_suffix(".json"), _Checked, "")
                if not now.is_same(checked.part):
                    continue
            elif isinstance(_spec(config, owner), AgentArm):
                if (read := _files_of_agent(batch.run, now, state_now)) is None:
                    continue
                files |= read
            yield batch
    # An agent that is not called reads nothing, yet this run depends on the same files.
    log_files_of(folder, {owner: Hashed(hash=now.hash, files=files)})


def _files_of_agent(
    run: Path, agent: Hashed, state_now: Callable[[str], str | None]
) -> dict[str, str | None] | None:
    """Give the files behind an agent in a sealed run, or None if any has changed since."""
    arms = [arm for arm in read_manifest(run).arms.values() if arm.settings_hash == agent.hash]
    # What the agent wrote, such as a log, may be deleted, but an edit may be meant for it.
    written = [file for arm in arms for file in arm.written.items() if state_now(file[0])]
    files = [*(file for arm in arms for file in arm.files.items()), *written]
    is_current = arms and all(state_now(name) == state for name, state in files)
    return dict(files) if is_current else None


def _key_files(batches: Iterator[Batch]) -> Iterator[str]:
    room = _MOST_KEY_BYTES
    for name in [name for batch in batches for name in batch.keys]:
        if room <= 0:
            return
        with suppress(OSError):
            room -= Path(name).stat().st_size
            yield name
