"""What a call can change, so that it can be made again from the same start."""

from __future__ import annotations

import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from downhaul import _native
from downhaul._native import MISSING
from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.attributes import slot_names

type NDArray = np.ndarray[Any, Any]
# The objects that a call's guards have loaded, with their names.
type Reached = Sequence[tuple[str, Any]]


class Holder(NamedTuple):
    """A container, cell, class or object. `read` gives a new dict of its items, which `write`
    takes, and `path` says what the user calls one."""

    read: Callable[[], dict[Any, Any]]
    write: Callable[[Mapping[Any, Any]], None]
    path: Callable[[Any], str]


class Setting(NamedTuple):
    """A state that only its owner can read and write, such as a generator's."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None]
    is_compared: bool = True


class Length(int):
    """The length of a sequence, among its items."""


class State:
    def __init__(self, reached: Reached, settings: Iterable[Setting]) -> None:
        self.names: dict[int, str] = {}
        self.arrays: list[tuple[str, NDArray]] = []
        self.holders: list[Holder] = []
        self.settings = [*settings, *_generator("np.random", np.random.mtrand._rand)]
        places = set()
        for name, value in _with_namespaces(reached):
            if id(value) in self.names:
                continue
            self.names[id(value)] = name
            if not isinstance(value, np.ndarray):
                self.holders += _holders(name, value)
                self.settings += _generator(name, value)
            elif value.size and (place := (_native.extent(value), value.size)) not in places:
                places.add(place)
                self.arrays.append((name, np.asarray(value)))


class Snapshot:
    """The state as it is now. What has not changed since `earlier` is not copied again."""

    def __init__(self, state: State, earlier: Snapshot | None = None) -> None:
        self._state = state
        self.items = [holder.read() for holder in state.holders]
        self.settings = [setting.read() for setting in state.settings]
        self.contents: dict[int, NDArray] = {}
        for index, (_, array) in enumerate(state.arrays):
            if array.flags.writeable:
                old = earlier.contents[index] if earlier else None
                is_same = old is not None and have_same_bytes(_once(old), _once(array))
                self.contents[index] = old if is_same and old is not None else copy_of(array)

    def restore(self) -> None:
        state = self._state
        for index, contents in self.contents.items():
            array = _once(state.arrays[index][1])
            if not have_same_bytes(array, _once(contents)):
                array[...] = _once(contents)
        for holder, items in zip(state.holders, self.items, strict=True):
            if any(True for _ in changed_keys(items, holder.read())):
                holder.write(items)
        for setting, value in zip(state.settings, self.settings, strict=True):
            setting.write(value)


def changed_keys(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> Iterator[Any]:
    for key in {**old, **new}:
        before, after = old.get(key, MISSING), new.get(key, MISSING)
        if before is not after and not (type(before) is Length and before == after):
            yield key


def copy_of(array: NDArray) -> NDArray:
    """It takes no memory for the repeats of a broadcast."""
    return np.broadcast_to(_once(array).copy("K"), array.shape)


def have_same_bytes(first: NDArray, second: NDArray) -> bool:
    kind = f"u{first.itemsize}" if first.itemsize <= 8 else "u8,u8"
    return first.shape == second.shape and bool((first.view(kind) == second.view(kind)).all())


def _once(array: NDArray) -> NDArray:
    return array[*(slice(None if stride else 1) for stride in array.strides), ...]


def _with_namespaces(reached: Reached) -> Iterator[tuple[str, Any]]:
    """Also those that the trace has not looked into, since it may have missed a store."""
    yield from reached
    for name, value in reached:
        if libraries.is_user_class(type(value)) and type(value).__dictoffset__:
            variables = object.__getattribute__(value, "__dict__")
            if isinstance(variables, dict):
                yield f"{name}.__dict__", variables


def _holders(name: str, value: Any) -> Iterator[Holder]:
    kind = type(value)
    if issubclass(kind, dict) and value is not sys.modules:
        base = OrderedDict if issubclass(kind, OrderedDict) else dict
        yield Holder(
            lambda: dict(base.items(value)), partial(_refill, base, value), partial(_item, name)
        )
    elif issubclass(kind, list | deque):
        yield Holder(
            lambda: {None: Length(len(value)), **dict(enumerate(value))},
            partial(_relist, deque if issubclass(kind, deque) else list, value),
            lambda key: f"len({name})" if key is None else f"{name}[{key}]",
        )
    elif kind is set:
        yield Holder(
            lambda: dict.fromkeys(value, True),
            lambda members: value.symmetric_difference_update(value ^ set(members)),
            lambda member: f"({member!r} in {name})",
        )
    elif kind is CellType:
        yield _attributes(value, ["cell_contents"], lambda _: name)
    elif issubclass(kind, type) and libraries.is_user_class(value):
        yield Holder(
            lambda: dict(vars(value)),
            partial(_reassign, type, value, lambda: dict(vars(value))),
            f"{value.__name__}.{{}}".format,
        )
    if libraries.is_user_class(kind) and (names := slot_names(kind)):
        yield _attributes(value, names, lambda key: f"{name}.{key}")


def _item(name: str, key: Any) -> str:
    if name == "globals()":
        return str(key)
    owner, dot, last = name.rpartition(".")
    return f"{owner}{dot}{key}" if last == "__dict__" else f"{name}[{key!r}]"


def _refill(base: Any, container: Any, items: Mapping[Any, Any]) -> None:
    """Without emptying it, since it may be a namespace that another thread is using."""
    for key in [key for key in base.keys(container) if key not in items]:
        base.__delitem__(container, key)
    is_in_order = [*base.keys(container)] == [*items]
    for key, value in items.items():
        if not is_in_order:
            base.pop(container, key, None)
        base.__setitem__(container, key, value)


def _relist(base: Any, container: Any, items: Mapping[Any, Any]) -> None:
    base.clear(container)
    base.extend(container, [value for key, value in items.items() if key is not None])


def _attributes(owner: Any, names: Sequence[str], path: Callable[[Any], str]) -> Holder:
    def read() -> dict[Any, Any]:
        found = {}
        for name in names:
            try:
                found[name] = object.__getattribute__(owner, name)
            except (AttributeError, ValueError):  # an empty cell raises the second
                continue
        return found

    return Holder(read, partial(_reassign, object, owner, read), path)


def _reassign(
    base: Any, owner: Any, read: Callable[[], dict[Any, Any]], items: Mapping[Any, Any]
) -> None:
    for name in changed_keys(read(), items):
        if name in items:
            base.__setattr__(owner, name, items[name])
        else:
            base.__delattr__(owner, name)


def _generator(name: str, value: Any) -> Iterator[Setting]:
    kind, name = type(value), f"the state of {name}"
    if kind is np.random.RandomState:
        yield Setting(name, partial(value.get_state, legacy=False), value.set_state)
    elif kind is random.Random:
        yield Setting(name, value.getstate, value.setstate)
    elif kind is np.random.Generator or issubclass(kind, np.random.BitGenerator):
        bits = getattr(value, "bit_generator", value)
        yield Setting(name, lambda: bits.state, partial(setattr, bits, "state"))
