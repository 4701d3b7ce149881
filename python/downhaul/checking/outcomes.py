"""All that one run of a call has given and changed, in a form that outlasts the next run."""

from __future__ import annotations

import pickle
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from downhaul import _native
from downhaul._native import MISSING
from downhaul.checking.library import Library
from downhaul.checking.state import NDArray, Reached, Snapshot, State, changed_keys, copy_of
from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.attributes import slot_names
from downhaul.tracing.capture.scope import ATOMS

RESULT = "result"
ENDING = "the call"
_MOST_WORK = 100_000


class Leaf(NamedTuple):
    """An array, a number, or one level of a nest."""

    # All that must be equal but the values.
    kind: str
    values: NDArray | None = None
    # The arrays, from before the call or earlier in the result, whose memory it shares.
    sharers: tuple[str, ...] = ()


class Outcome(NamedTuple):
    # By their paths: results, then changes, then gradients.
    leaves: dict[str, Leaf]
    # For each change, the leaves that a run has if it does not make it.
    unchanged: dict[str, Leaf]
    returned: Any
    error: Exception | None
    # Null after an exception, which leaves the state unspecified.
    after: Snapshot | None


def of_error(error: Exception) -> Outcome:
    return Outcome({ENDING: Leaf(f"raises {type(error).__name__}")}, {}, None, error, None)


def of_return(
    returned: Any, state: State, before: Snapshot, reached: Reached, library: Library
) -> Outcome:
    after = Snapshot(state, before)
    new, old = _Flattener(state, library), _Flattener(state, library, is_old=True)
    new.leaves[ENDING] = Leaf("returns")
    new.add(RESULT, returned)
    for index, contents in after.contents.items():
        if contents is not before.contents[index]:
            name = state.arrays[index][0]
            # Not the name alone, to which another array may have been assigned.
            new.leaves[f"{name} "] = Leaf("written", contents)
            old.leaves[f"{name} "] = Leaf("written", before.contents[index])
    for holder, earlier, later in zip(state.holders, before.items, after.items, strict=True):
        for key in changed_keys(earlier, later):
            # Python keeps caches under such names.
            if not (isinstance(key, str) and key.startswith("__") and key.endswith("__")):
                new.add(holder.path(key), later.get(key, MISSING))
                old.add(holder.path(key), earlier.get(key, MISSING))
    for setting, value in zip(state.settings, after.settings, strict=True):
        if setting.is_compared:
            new.leaves[setting.name] = Leaf(f"is {_short(value)}")
    try:
        for path, gradient in library.gradients(new.arrays, reached):
            new.leaves[path] = Leaf("a gradient", gradient)
    except Exception as error:
        new.leaves["the backward pass"] = Leaf(f"raises {type(error).__name__}")
        old.leaves["the backward pass"] = Leaf("returns")
    return Outcome(new.leaves, old.leaves, returned, None, after)


def _short(value: Any) -> str:
    if type(value) in ATOMS:
        return repr(value)
    return f"one with the checksum {zlib.crc32(pickle.dumps(value)):08x}"


class _Flattener:
    def __init__(self, state: State, library: Library, is_old: bool = False) -> None:
        self.leaves: dict[str, Leaf] = {}
        # The new ones, as the library has them.
        self.arrays: list[Any] = []
        self._library = library
        self._is_old = is_old
        self._names = dict(state.names)
        self._memories = [(name, x, *_native.extent(x)[::2]) for name, x in state.arrays]

    def add(self, path: str, value: Any) -> None:
        kind, elements = type(value), self._library.elements(value)
        is_number = elements is not None and not hasattr(kind, "__dlpack__")
        if elements is not None and is_number:
            self.leaves[path] = Leaf(f"is {elements.kind}", elements.values)
        elif value is MISSING:
            self.leaves[path] = Leaf("is absent")
        elif kind in ATOMS or issubclass(kind, int):
            self.leaves[path] = Leaf(f"is {value!r}")
        elif id(value) in self._names and not issubclass(kind, tuple) and _is_mutable(value):
            self.leaves[path] = Leaf(f"is the object that {self._names[id(value)]} was")
        elif self._is_old and not issubclass(kind, tuple) and _is_mutable(value):
            self.leaves[path] = Leaf("is unchanged")
        elif elements is not None:
            self._names[id(value)] = path
            self.arrays.append(value)
            sharers = self._sharers(path, elements.memory)
            self.leaves[path] = Leaf(f"is {elements.kind}", copy_of(elements.values), sharers)
        else:
            self._names.setdefault(id(value), path)
            parts = [*_parts(value)]
            self.leaves[path] = Leaf(f"is {_described(value, [step for step, _ in parts])}")
            for step, part in parts:
                self.add(path + step, part)

    def _sharers(self, path: str, memory: NDArray | None) -> tuple[str, ...]:
        if memory is None or not memory.size:
            return ()
        begin, _, end = _native.extent(memory)
        near = (x for x in self._memories if x[2] < end and begin < x[3])
        found = tuple(name for name, other, *_ in near if _overlap(memory, other))
        self._memories.append((path, memory, begin, end))
        return found


def _overlap(first: NDArray, second: NDArray) -> bool:
    try:
        return np.shares_memory(first, second, _MOST_WORK)
    except np.exceptions.TooHardError:
        return True


def _has_attributes(kind: type) -> bool:
    return kind in libraries.NAMESPACES[1:] or (
        libraries.is_user_class(kind) and not issubclass(kind, type)
    )


def _is_mutable(value: Any) -> bool:
    kind = type(value)
    is_container = issubclass(kind, list | dict | set | deque)
    return is_container or hasattr(kind, "__dlpack__") or _has_attributes(kind)


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        yield from ((f"[{key!r}]", item) for key, item in dict.items(value))
    elif issubclass(kind, tuple | list | deque):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    if _has_attributes(kind):
        yield from ((f".{name}", x) for name, x in getattr(value, "__dict__", {}).items())
        yield from ((f".{name}", getattr(value, name, MISSING)) for name in slot_names(kind))


def _described(value: Any, steps: list[str]) -> str:
    kind = type(value)
    if issubclass(kind, tuple | list | deque):
        return f"a {kind.__name__} of length {len(value)}"
    if issubclass(kind, dict) or _has_attributes(kind):
        # Items have an order, and attributes have none.
        keys = sorted(steps, key=lambda step: step if step.startswith(".") else "")
        return f"a {kind.__name__} with {' '.join(keys) or 'nothing in it'}"
    if issubclass(kind, set | frozenset):
        return f"a {kind.__name__} of {', '.join(sorted(map(repr, value))) or 'nothing'}"
    text = repr(value)
    return f"a {kind.__name__}" if " at 0x" in text else text
