"""Finds out whether a model behind a server still has the weights that gave stored answers.

A judge or a simulator answers some fixed requests and some stored ones again. If it differs from
every edition that the store knows (see `editions.py`), or is too noisy to tell, it is a new one,
and so makes another instrument. An arm may change between runs, but not before a run is resumed.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Literal

from harness.core.calibration import JudgeCalibration
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.drift import TOO_NOISY
from harness.core.errors import InputError, MeasurementError
from harness.core.instrument import Part
from harness.core.manifest import Setup
from harness.models.pool import Models, open_models
from harness.models.trials import tried_once
from harness.runner.editions import StoredRun, pinned_runs, runs_on_record
from harness.runner.live_models import LiveJudge, LiveModel, LiveSimulator
from harness.runner.rechecks import SHORT_LOOK
from harness.store.run_folder import RunFolder
from harness.store.sealed import put_on_record
from harness.store.suite import Suite

Role = Literal["judge", "user"]
ROLES: tuple[Role, ...] = ("judge", "user")
_EDITIONS_TRIED = 3


def may_drift(config: Config, role: str) -> bool:
    """Whether a role's weights are out of sight. A replay has no model behind it to ask."""
    spec = config.models.get(role)
    return bool(spec and spec.base_url) and not config.cassettes.replays_models


def open_live_models(config: Config) -> AbstractAsyncContextManager[Models]:
    """Open models past any cassette, which is not to hold the calls of a check."""
    cassettes = config.cassettes.model_copy(update={"models": None})
    return open_models(config.model_copy(update={"cassettes": cassettes}))


@asynccontextmanager
async def live_model(config: Config, role: Role) -> AsyncIterator[LiveModel]:
    async with open_live_models(config) as models:
        if role == "judge":
            yield await LiveJudge.open(models, config)
        else:
            assert config.user_model is not None
            yield await LiveSimulator.open(models, config.user_model)


async def settle(
    role: Role,
    config: Config,
    folder: RunFolder,
    source: StoredRun | None = None,
    found: Part | None = None,
    suite: Suite | None = None,
    *,
    decides_nothing: bool = False,
) -> Part:
    """Give a role's part for an unfinished run, or refuse to resume under other weights.

    A run gives its `suite`. A rescore gives its `source`, and any part that was `found` for another
    run of the command. Where no gate or verdict will rest on its scores, a judge is asked less.
    """
    store = config.path(config.store)
    put_on_record(folder.path, store)
    async with live_model(config, role) as live:
        if decides_nothing and isinstance(live, LiveJudge):
            live.first_look = SHORT_LOOK
        noted = folder.state.setup and folder.state.setup.parts.get(role)
        if not noted or noted.settings_hash != live.part.hash:
            old = source and source[1].instrument.parts.get(role)
            if found and found.settings_hash == live.part.hash and not (old and old.is_same(found)):
                return found
            return await _edition(live, _known_editions(live, store, source))
        journalled = None
        if isinstance(live, LiveJudge):
            journalled = partial(live.journalled, folder.journal, config, source, suite)
        if not await live.agrees(noted, journalled or (lambda _: ())):
            raise new_weights(folder, role, noted.name)
        return noted


def new_weights(folder: RunFolder, role: str, name: str) -> InputError:
    return InputError(
        f"{folder.path} was started when {name} ({role}) answered differently, so it has new "
        "weights: name a new --out, or bring the old ones back"
    )


def _known_editions(
    live: LiveModel, store: Path, source: StoredRun | None
) -> list[list[StoredRun]]:
    """Group the runs that have this model's settings. The likeliest editions come first."""

    def part_of(run: StoredRun) -> Part:
        return run[1].instrument.parts[live.role]

    def alike(runs: Iterable[StoredRun]) -> list[StoredRun]:
        having = (run for run in runs if live.role in run[1].instrument.parts)
        return [run for run in having if part_of(run).settings_hash == live.part.hash]

    runs, first = alike(runs_on_record(store)), alike([source] if source else [])
    # A source from another store may have the hash of an edition here, and not be known to be it.
    for own in map(part_of, first):
        if any(each.hash == own.hash and not each.is_same(own) for each in map(part_of, runs)):
            first = []
    latest = sorted(runs, key=lambda run: run[1].created_at, reverse=True)
    order = [*first, *alike(pinned_runs(store))[:1], *latest]
    editions: dict[str, dict[str, StoredRun]] = {part_of(run).hash: {} for run in order}
    for run in (*first, *runs):  # the oldest are asked about, so that small shifts add up
        editions[part_of(run).hash].setdefault(run[1].id, run)
    return [list(edition.values()) for edition in editions.values()]


async def _edition(live: LiveModel, editions: Sequence[Sequence[StoredRun]]) -> Part:
    """Give the model's part, as the first of these editions that it agrees with, or a new one."""
    parts = [[run[1].instrument.parts[live.role] for run in runs] for runs in editions]
    for runs, known in zip(editions[:_EDITIONS_TRIED], parts, strict=False):
        if await live.gave(runs):
            probed = next((part for part in known if part.is_probed), None) or await live.probed()
            answers = {"probe_scores": probed.probe_scores, "probe_texts": probed.probe_texts}
            found = answers | {"possible_shifts": live.possible_shifts}
            return live.part.model_copy(update=found).as_edition(known[0].hash)
        if live.is_too_noisy:
            break
    part = await live.probed()
    if not editions:
        return part
    finding = f"no longer answers as it did in {editions[0][0][0]}"
    if live.is_too_noisy:
        finding, part = TOO_NOISY, part.model_copy(update={"is_too_noisy": True})
    say(f"The {live.role} {part.name} {finding}, so it is another instrument.")
    hashes = sorted(known[0].hash for known in parts)
    return part.as_new_edition(part.probe_scores, part.probe_texts, hashes)


async def note_checked_setup(
    config: Config, folder: RunFolder, setup: Setup, suite: Suite
) -> Setup:
    """Note what a run's workers found, with the edition of each model, and return that."""
    roles = [role for role in ROLES if role in setup.parts and may_drift(config, role)]
    if before := folder.state.setup:  # a change that needs no call to be seen comes first
        noted = {role: part for role, part in before.parts.items() if role in roles}
        same = {r: part for r, part in noted.items() if part.settings_hash == setup.parts[r].hash}
        folder.note_setup(setup.model_copy(update={"parts": setup.parts | same}))
    for role in roles:
        check = partial(settle, role, config, folder, suite=suite)
        # The pinned arm's run on new cases goes by the check that the night has just made.
        part = await (check() if before else tried_once((role, setup.parts[role].hash), check))
        setup = with_settled(setup, role, part)
    folder.note_setup(setup)
    return setup


def with_settled(setup: Setup, role: Role, part: Part) -> Setup:
    """Put the settled part in the place of the one that the workers made from its settings."""
    if role not in setup.parts:
        return setup
    if setup.parts[role].hash != part.settings_hash:
        raise MeasurementError(f"{role}: its start-up check gave two different answers; try again")
    if role == "judge" and (calibration := JudgeCalibration.of(setup.parts.get("calibration"))):
        calibration.refuse_another(part)
    return setup.model_copy(update={"parts": setup.parts | {role: part}})
