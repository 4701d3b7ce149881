"""Arrays that are one array on some runs only, such as the result of a loop of no trips.

Each has storage of its own, and a link to the older array that it is if a condition holds. A write
to either is repeated on the other under that condition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

from downhaul.errors import UnsupportedError
from downhaul.tracing import primitives, regions
from downhaul.tracing.builder import Builder
from downhaul.tracing.sizes import BOOL
from downhaul.tracing.tensor import Tensor, scalar

if TYPE_CHECKING:
    from downhaul.tracing.storage import Array, Storage


# Ends the message of an error that unrolling any kept loop may cure.
RUN_DECIDES = "is decided by a compiled loop or a branch on a traced value"


class Link(NamedTuple):
    """All of `newer` is `older` if `condition` holds. Of one array's links, at most one does."""

    newer: Array
    older: Array
    condition: Tensor


def link(newer: Array, older: Array, condition: Tensor) -> None:
    made = Link(newer, older, condition)
    newer.storage.older.append(made)
    older.storage.newer.append(made)


def _reach(starts: Iterable[Storage], step: Callable[[Storage], list[Storage]]) -> list[Storage]:
    """Oldest first."""
    found = set(starts)
    pending = list(found)
    while pending:
        for storage in step(pending.pop()):
            if storage not in found:
                found.add(storage)
                pending.append(storage)
    return sorted(found, key=lambda storage: storage.age)


def _older(storage: Storage) -> list[Storage]:
    return [each.older.storage for each in storage.older]


def _newer(storage: Storage) -> list[Storage]:
    storage.newer = [each for each in storage.newer if each.newer.storage.builder.is_open]
    return [each.newer.storage for each in storage.newer]


def _add_way(reached: dict[Storage, Tensor], storage: Storage, holds: Tensor) -> None:
    reached[storage] = reached[storage] | holds if storage in reached else holds


def are_same(a: Array, b: Array) -> Tensor | None:
    """Whether two arrays are one. None if they never are by a link."""
    if not (a.storage.older or b.storage.older):
        return None
    first, second = _ways_up(a), _ways_up(b)
    both = [x & y for one, x in first for other, y in second if one.is_same_view(other)]
    return reduce(or_, both) if both else None


def _ways_up(array: Array) -> list[tuple[Array, Tensor]]:
    """The arrays that this one may be, itself among them, and when."""
    ways = [(array, scalar(True, BOOL))]
    reached = {array.storage: ways[0][1]} if array.is_whole() else {}
    for storage in reversed(_reach([array.storage], _older)):
        for _, older, condition in storage.older if storage in reached else ():
            ways.append((older, reached[storage] & condition))
            if older.is_whole():
                _add_way(reached, older.storage, ways[-1][1])
    return ways


def repeat_write(written: Array) -> None:
    """Brings up to date whatever may be the array that was just written."""
    sources = _reach([written.storage], _older)
    affected = _reach(sources, _newer)
    if any(storage.has_unknown_aliases for storage in affected):
        raise UnsupportedError(
            "cannot write to this array: a view of it leaves a loop or branch, so what shares its "
            "memory is known only at run time; give a `.copy()` of the view instead"
        )
    links = [each for storage in affected for each in storage.older]
    is_alike = all(each.older.is_whole() for each in links)

    def copy(source: Array, target: Array) -> None:
        if is_alike:
            source, target = written.same_view_of(source), written.same_view_of(target)
        target.store(source.read())

    # Up the one chain of links that hold, and then down all of them.
    reached = {written.storage: scalar(True, BOOL)}
    for storage in reversed(sources):
        for newer, older, condition in storage.older:
            holds = reached[storage] & condition
            _add_way(reached, older.storage, holds)
            if older.writeable:
                regions.when(holds, partial(copy, newer, older))
            else:
                primitives.check(~holds, ValueError, "assignment destination is read-only")
    changed = set(affected)
    for newer, older, condition in links:
        if newer.storage is not written.storage and older.storage in changed:
            regions.when(condition, partial(copy, older, newer))


class Origins:
    """Which arrays from around a body, and which of each other, the arrays that it gives may be."""

    def __init__(self, body: Builder, given: Sequence[Array]) -> None:
        self.conditions: list[list[tuple[Array, Tensor]]] = []
        self._body = body
        # The body's own storages that each may be a view of, and that it may be all of.
        self.inner = inner = [self._inner(array.storage) for array in given]
        # Whether it may share memory in a way that `conditions` and `twins` do not tell.
        self.is_unknown = [any(each.has_unknown_aliases for each in some) for some in inner]
        self.wholes = wholes = [self._follow(k, array, inner[k]) for k, array in enumerate(given)]
        # The earlier ones that each may be, where it is none from around the body.
        self.twins: list[dict[int, Tensor]] = [{} for _ in given]
        givers: dict[Storage, list[int]] = {}
        for index, storages in enumerate(inner):
            earlier = sorted({other for each in storages for other in givers.get(each, ())})
            taken = [holds for _, holds in self.conditions[index]]
            for other in earlier:
                shared = [each for each in storages if each in inner[other]]
                if all(each in wholes[index] and each in wholes[other] for each in shared):
                    same = reduce(or_, (wholes[index][x] & wholes[other][x] for x in shared))
                    self.twins[index][other] = same & ~reduce(or_, taken) if taken else same
                    taken.append(same)
                else:
                    self.is_unknown[index] = self.is_unknown[other] = True
            for each in storages:
                givers.setdefault(each, []).append(index)

    def condition(self, index: int, outer: Array) -> Tensor:
        found = (holds for array, holds in self.conditions[index] if array.is_same_view(outer))
        return next(found, None) or scalar(False, BOOL)

    def twin(self, index: int, earlier: int) -> Tensor:
        return self.twins[index].get(earlier) or scalar(False, BOOL)

    def _inner(self, storage: Storage) -> list[Storage]:
        def step(each: Storage) -> list[Storage]:
            return _older(each) if each.builder is self._body else []

        return [each for each in _reach([storage], step) if each.builder is self._body]

    def _follow(self, index: int, array: Array, inner: list[Storage]) -> dict[Storage, Tensor]:
        """Gives the body's own storages that the array may be all of."""
        outer: list[tuple[Array, Tensor]] = []
        reached: dict[Storage, Tensor] = {}

        def arrive(array: Array, holds: Tensor) -> None:
            storage = array.storage
            if storage.builder is not self._body and not array.needs(self._body):
                for position, (known, other) in enumerate(outer):
                    if known.is_same_view(array):
                        outer[position] = known, other | holds
                        return
                outer.append((array, holds))
            elif storage.builder is self._body and array.is_whole():
                _add_way(reached, storage, holds)
            elif storage.builder is not self._body or storage.older:
                self.is_unknown[index] = True
                for each in _reach([storage], _older):
                    each.has_unknown_aliases = True

        arrive(array, scalar(True, BOOL))
        for storage in reversed(inner):
            for each in storage.older if storage in reached else ():
                arrive(each.older, reached[storage] & each.condition)
        self.conditions.append(outer)
        return reached
