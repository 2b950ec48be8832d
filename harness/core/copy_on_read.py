"""Copies of JSON values that users' code may change, and that cost only what the code reads.

A small value is simply copied. A large dict or list becomes a subclass that starts with the
original's own items, and swaps each for a copy before it hands it out. It also notes which items it
handed out or was given, since no other can have changed.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import index
from typing import Any

from harness.core import jsonio
from harness.core.state import is_large

MANY_ITEMS = 1000
"""Over this many, items are quicker to handle together as text than one by one."""
_NESTED = (dict, list)


def private_copy(value: Any) -> Any:
    """A copy of a JSON value, for which the value itself must never be changed."""
    if not isinstance(value, dict | list):
        return value
    # Only a list of records is watched. Another may be a heap, which `heapq` changes unseen.
    is_table = isinstance(value, dict) or (value and isinstance(value[0], dict))
    if not (is_table and is_large(value)):
        return jsonio.loads(jsonio.dumps(value))
    copy = _LargeDict(value) if isinstance(value, dict) else _LargeList(value)
    copy.original, copy.touched = value, set()
    return copy


class CopyOnRead:
    original: Any = None
    """The value that the container was equal to when `touched` was last empty."""
    touched: set[Any] | None = None
    """The keys or positions of the items that may differ from it. None stands for all."""
    lost_keys = False
    """Whether a key has been taken out of a dict since."""

    def touched_items(self) -> list[Any]:
        items = []
        for key in self.touched or ():
            with suppress(LookupError):
                items.append(self._peek(key))
        return items

    def forget_touches(self) -> None:
        """Start again, once the container equals `original` and no item is held elsewhere."""
        self.touched, self.lost_keys = set(), False

    def _touch(self, key: Any) -> None:
        if self.touched is not None:
            self.touched.add(key)
            with suppress(LookupError):
                if self._peek(key) is self.original[key]:
                    self._put(key, private_copy(self.original[key]))

    def touch_all(self) -> None:
        if self.touched is None:
            return
        self.touched = None
        shared = self._shared_keys()
        items = [self.original[key] for key in shared]
        many = len(items) > MANY_ITEMS
        copies = jsonio.loads(jsonio.dumps(items)) if many else map(private_copy, items)
        for key, copy in zip(shared, copies, strict=True):
            self._put(key, copy)

    def _shared_keys(self) -> Iterable[Any]:
        """Where it still holds the original's own dicts and lists."""
        raise NotImplementedError

    _peek: Callable[[Any], Any]
    _put: Callable[[Any, Any], None]


class _LargeDict(CopyOnRead, dict[str, Any]):
    _peek, _put = dict.__getitem__, dict.__setitem__

    def _shared_keys(self) -> list[str]:
        original = self.original
        return [k for k, v in dict.items(self) if v is original.get(k) and isinstance(v, _NESTED)]

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def pop(self, key: str, /, *default: Any) -> Any:
        self._touch(key)
        self.lost_keys = True
        return dict.pop(self, key, *default)

    def update(self, other: Any = (), /, **more: Any) -> None:
        for key, value in dict(other, **more).items():
            self[key] = value

    def __iter__(self) -> Any:
        # With this overridden, `dict(self)` and `{**self}` read the items through `__getitem__`.
        return dict.__iter__(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (self.copy(),)


class _LargeList(CopyOnRead, list[Any]):
    _peek, _put = list.__getitem__, list.__setitem__

    def _touch(self, key: Any) -> None:
        if isinstance(key, slice):
            for position in range(len(self))[key]:
                super()._touch(position)
        elif -len(self) <= index(key) < len(self):
            super()._touch(index(key) % len(self))

    def _shared_keys(self) -> list[int]:
        pairs = enumerate(zip(list.__iter__(self), self.original, strict=False))
        return [at for at, (own, other) in pairs if own is other and isinstance(own, _NESTED)]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice):  # which may move the items after it
            self.touch_all()
        self._touch(key)
        list.__setitem__(self, key, value)

    def __radd__(self, other: Any) -> Any:
        self.touch_all()
        return NotImplemented  # so Python goes on to the other list's own `+` or `+=`

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (self.copy(),)


def _touching_one(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(self: CopyOnRead, key: Any, /, *args: Any) -> Any:
        self._touch(key)
        return method(self, key, *args)

    return wrapped


def _touching_all(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(self: CopyOnRead, /, *args: Any, **kwargs: Any) -> Any:
        self.touch_all()
        return method(self, *args, **kwargs)

    return wrapped


# Every method that hands out, replaces or moves an item. `append` and `extend` do none of that.
for _kind, _base, _wrap, _names in (
    (_LargeDict, dict, _touching_one, "__getitem__ __setitem__ get setdefault"),
    (_LargeDict, dict, _touching_all, "values items copy popitem clear __or__ __ior__"),
    (_LargeList, list, _touching_one, "__getitem__"),
    (_LargeList, list, _touching_all, "__iter__ __reversed__ copy __add__ __mul__ __rmul__"),
    (_LargeList, list, _touching_all, "__delitem__ __imul__ insert pop remove clear sort reverse"),
):
    for _name in _names.split():
        setattr(_kind, _name, _wrap(getattr(_base, _name)))
