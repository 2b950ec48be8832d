"""Gives a part or an arm a new hash when something that its settings do not show has changed.

The files that code reads differ from run to run, so a hash of them would too. Instead, the runs in
a store that have the same settings, and agree on every file that they share, are one edition and
have one hash. The first edition has the hash of the settings alone.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness.analysis.stored import manifests_in
from harness.core.errors import HarnessError
from harness.core.instrument import Hashed, HashedT
from harness.core.manifest import Manifest
from harness.store.pins import read_pins
from harness.store.sealed import folders_elsewhere, read_manifest

StoredRun = tuple[Path, Manifest]


def runs_on_record(store: Path) -> list[StoredRun]:
    """List the pinned runs, wherever they lie and the latest first, then the rest by age."""
    found = [*manifests_in(store), *_readable(folders_elsewhere(store))]
    others = sorted(found, key=lambda run: run[1].created_at)
    return list({run[1].id: run for run in (*pinned_runs(store), *others)}.values())


def pinned_runs(store: Path) -> Iterator[StoredRun]:
    with suppress(HarnessError):  # the report says what is wrong with a pin
        yield from _readable(pin.run for pin in reversed(read_pins(store)))


def _readable(folders: Iterable[Path]) -> Iterator[StoredRun]:
    for folder in folders:
        with suppress(HarnessError):  # it is unfinished, damaged or gone
            yield folder, read_manifest(folder)


def with_editions(manifest: Manifest, store: Path, owners: Collection[str]) -> Manifest:
    """Settle the hash of each of these owners by the files behind it."""
    unsettled = {
        owner: each
        for owner, each in manifest.owners.items()
        if (each.files or each.written) and owner in owners
    }
    if not unsettled:
        return manifest
    earlier = [each for _, run in runs_on_record(store) for each in run.owners.values()]
    return manifest.with_owners(
        {owner: _edition(each, earlier) for owner, each in unsettled.items()}
    )


def _edition(new: HashedT, earlier: Sequence[Hashed]) -> HashedT:
    alike = [each for each in earlier if each.settings_hash == new.settings_hash]
    # A file that is as the code left it, such as a cache, is its own even when it is only read.
    left = {file for each in alike for file in each.written.items() if file[1]}
    own = {name: state for name, state in new.files.items() if (name, state) in left}
    files = {name: state for name, state in new.files.items() if name not in own}
    new = new.model_copy(update={"files": files, "written": new.written | own})
    refuted = {
        each.hash
        for each in alike
        if new.changed_files(each) or new.edited_since(each) or new.unrecorded_by(each)
    }
    # What the code both reads and writes goes on from the runs that left it so. If none did,
    # somebody else has changed it.
    for name, found in new.found.items():
        sources = [each for each in earlier if each.states_of(name).intersection(found)]
        if not sources or any(each.settings_hash == new.settings_hash for each in sources):
            knowing = {each.hash for each in alike if each.states_of(name)}
            refuted |= knowing - {each.hash for each in sources}
    if same := next((each for each in alike if each.hash not in refuted), None):
        return new.as_edition(same.hash)
    return new.as_new_edition(files, sorted(refuted)) if alike else new
