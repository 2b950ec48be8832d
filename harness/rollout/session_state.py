"""The state of one session's tools, kept so that a call costs what it reads and changes.

Tools change a private copy in place. After each call, the parts of the copy that the tool touched
are compared with the last snapshot. The differences are all that is journalled and stored.
"""

import gc
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from harness.core import jsonio
from harness.core.copy_on_read import MANY_ITEMS, CopyOnRead, private_copy
from harness.core.state import LARGE, Change, State, is_large, patched, pointer

_BATCH = 100
_NESTED = (dict, list, tuple)
_REFERENCES_IF_HELD_ONCE = 3  # its container, the list that is walked, and `sys.getrefcount`


class SessionState:
    def __init__(self, start: State) -> None:
        self.snapshot = start
        """The state after the last call. Nothing may change it."""
        self.has_aliases = False
        """Whether one dict or list is at two places in the state, which JSON cannot say."""
        self._start = start
        self._copy: State | None = None
        self._grown_by = 0
        self._this_turn: list[Change] = []

    @property
    def for_tools(self) -> State:
        if self._copy is None:
            self._copy, self._grown_by = private_copy(self.snapshot), 0
        return self._copy

    def settle(self) -> list[Change]:
        """Take in what a tool did to `for_tools`, or raise a `ValueError` if that is not JSON."""
        comparison = _Comparison()
        try:
            self.snapshot = comparison.snapshot_of(self.for_tools, self.snapshot, "")
        except (TypeError, RecursionError) as error:
            raise ValueError(error) from None
        changes = comparison.changes
        self._this_turn += changes
        self._grown_by += len(jsonio.dumps(changes))
        self.has_aliases, held_twice = _references(self.for_tools)
        # What is held twice can change without being read from its container again.
        if not held_twice:
            for container in comparison.watched.values():
                container.forget_touches()
            if self._grown_by > LARGE:  # what tools put in is not watched, but a new copy is
                self._copy = None
        return changes

    def replace_keys(self, old_keys: Iterable[str], new: State) -> None:
        """Put in what an environment shows of itself, in place of what it showed before."""
        state = self.for_tools
        for key in set(old_keys) - new.keys():
            state.pop(key, None)
        state.update(new)
        self.settle()

    def replay(self, changes: list[Change]) -> None:
        """Make the changes that a call made before the run was resumed."""
        self.snapshot, self._copy = patched(self.snapshot, changes), None
        self._this_turn += changes

    def end_turn(self) -> tuple[str | None, str | None]:
        """Give the turn's `state` and `state_changes`, of which at most one is stored."""
        changes, self._this_turn = self._this_turn, []
        if is_large(self.snapshot):
            return None, jsonio.dumps(changes).decode()
        return jsonio.dumps(self.snapshot).decode() if self.snapshot or self._start else None, None


@dataclass
class _Comparison:
    changes: list[Change] = field(default_factory=list)
    watched: WeakValueDictionary[int, CopyOnRead] = field(default_factory=WeakValueDictionary)
    """The containers that were compared, and so equal their `original` again."""

    def snapshot_of(self, new: Any, old: Any, path: str) -> Any:
        """Note how `new` differs from `old`, and return a snapshot of it: `old`, if it does not."""
        touched = new.touched if isinstance(new, CopyOnRead) and new.original is old else None
        if touched is None and isinstance(new, CopyOnRead):
            new.touch_all()  # if it was moved, it must keep nothing of its former original
        holds_tables = isinstance(new, CopyOnRead) and len(new) <= MANY_ITEMS  # type: ignore[arg-type]
        if touched is None and not holds_tables and _same(new, old):
            snapshot = old
        elif isinstance(new, dict) and isinstance(old, dict):
            snapshot = self._of_dict(new, old, path, touched)
        elif isinstance(new, list) and isinstance(old, list):
            snapshot = self._of_list(new, old, path, touched)
        else:
            return self._note("replace", path, new)
        if isinstance(new, CopyOnRead):
            new.original = snapshot
            self.watched[id(new)] = new  # weakly, since references to it are counted next
        return snapshot

    def _of_dict(self, new: State, old: State, path: str, touched: set[Any] | None) -> State:
        if touched is None or (isinstance(new, CopyOnRead) and new.lost_keys):
            # A key that was taken out and put back has moved to the end, and counts as a new one.
            in_order = iter(old)
            kept = dict.fromkeys(takewhile(lambda key: key in in_order, new))
        else:
            kept = old
        removed = [key for key in old if key not in kept] if len(kept) < len(old) else []
        self.changes += ({"op": "remove", "path": pointer(path, key)} for key in removed)
        updates = {}
        if touched is None:
            suspects = _suspects(list(kept), list(new.values()), [old[key] for key in kept])
        else:
            suspects = sorted(key for key in touched if key in kept)
        for key in suspects:
            if (item := self.snapshot_of(new[key], old[key], pointer(path, key))) is not old[key]:
                updates[key] = item
        for key in reversed(list(islice(reversed(new), len(new) - len(kept)))):
            if not isinstance(key, str):
                raise ValueError(f"the key {key!r:.40} is not text")
            name = jsonio.scrub(key)
            updates[name] = self._note("add", pointer(path, name), new[key])
        if not (removed or updates):
            return old
        snapshot = old.copy()
        for key in removed:
            del snapshot[key]
        snapshot.update(updates)
        return snapshot

    def _of_list(
        self, new: list[Any], old: list[Any], path: str, touched: set[Any] | None
    ) -> list[Any]:
        # Items that follow an insertion or a removal have moved, and not changed.
        moved = 0
        if touched is None and len(new) != len(old):
            moved = sum(takewhile(bool, map(_same, reversed(new), reversed(old))))
        old_end, new_end = len(old) - moved, len(new) - moved
        paired = min(old_end, new_end)
        updates = {}
        if touched is None:
            suspects = _suspects(range(paired), list(new), old)
        else:
            suspects = sorted(at for at in touched if at < paired)
        for at in suspects:
            if (item := self.snapshot_of(new[at], old[at], f"{path}/{at}")) is not old[at]:
                updates[at] = item
        removed = reversed(range(paired, old_end))
        self.changes += ({"op": "remove", "path": f"{path}/{at}"} for at in removed)
        added = [self._note("add", f"{path}/{at}", new[at]) for at in range(paired, new_end)]
        if not updates and len(new) == len(old):
            return old
        snapshot = old.copy()
        for at, item in updates.items():
            snapshot[at] = item
        snapshot[paired:old_end] = added
        return snapshot

    def _note(self, operation: str, path: str, value: Any) -> Any:
        copy = jsonio.loads(jsonio.dumps(value))
        if copy != value and copy != jsonio.scrub(value):
            raise ValueError(f"JSON would not bring back the value at {path}")
        self.changes.append({"op": operation, "path": path, "value": copy})
        return copy


def _suspects(keys: Sequence[Any], new: list[Any], old: list[Any]) -> list[Any]:
    """The keys whose items may differ. Of many, those in a batch that is the same are left out."""
    if len(keys) <= MANY_ITEMS:
        return list(keys)
    batches = (slice(start, start + _BATCH) for start in range(0, len(keys), _BATCH))
    return [key for each in batches if not _same(new[each], old[each]) for key in keys[each]]


def _same(one: Any, other: Any) -> bool:
    """As text, since to `==` true is 1, and keys have no order."""
    return jsonio.dumps(one) == jsonio.dumps(other)


class _References(NamedTuple):
    has_aliases: bool
    held_twice: bool
    """Whether anything beside its container holds a dict or list: an alias, or a tool's cache."""


def _references(state: State) -> _References:
    """Walk all that tools have touched, a level at a time."""
    seen: set[int] = set()
    count, held_twice = 0, False
    level: list[Any] = [state]
    while level:
        # The collector tracks whatever holds a dict or list, and so not most rows of a table.
        level = [
            item
            for each in filter(gc.is_tracked, level)
            for item in _items(each)
            if isinstance(item, _NESTED)
        ]
        count += len(level)
        seen.update(map(id, level))
        held_twice |= max(map(sys.getrefcount, level), default=0) > _REFERENCES_IF_HELD_ONCE
    return _References(len(seen) < count, held_twice)


def _items(container: Any) -> Iterable[Any]:
    if isinstance(container, CopyOnRead) and container.touched is not None:
        return container.touched_items()
    items: Iterable[Any] = container.values() if isinstance(container, dict) else container
    return items
