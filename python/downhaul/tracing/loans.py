"""Outer arrays that a loop passes among its variables and writes through them, as `u, v = v, u`.

Links would repeat each write on the outer array. If the body gets at that in no other way, it is
lent instead, and written once: when no variable holds it any more, or after the loop.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import or_

from downhaul.tracing import regions
from downhaul.tracing.aliases import Origins
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor
from downhaul.tracing.trace import current_trace


def can_lend(array: Array, others: Sequence[Array]) -> bool:
    """`others` are all the outer arrays that the loop's variables may be."""
    storage = array.storage
    # The links from the body itself do not count, nor those from bodies that have ended.
    builders = (each.newer.storage.builder for each in storage.newer)
    is_linked = any(each.is_open and each is not current_trace().builder for each in builders)
    is_linked |= bool(storage.older or storage.has_unknown_aliases or storage.watchers)
    is_alone = all(each.storage is not storage or each.is_same_view(array) for each in others)
    return array.writeable and storage.writes > 0 and is_alone and not is_linked


class Loans:
    """Those of one trace of a loop's body."""

    def __init__(self, lent: Sequence[Array]) -> None:
        self.lent = lent
        # Whether the body does what loans cannot serve.
        self.is_broken = False
        # Each variable at the start of a trip, a lent array, and whether it is that.
        self._held: list[tuple[Array, Array, Tensor]] = []

    def hold(self, variable: Array, outer: Array, holds: Tensor) -> bool:
        """False if the outer array is not lent."""
        found = [each for each in self.lent if each.is_same_view(outer)]
        self._held += [(variable, each, holds) for each in found]
        return bool(found)

    @contextmanager
    def watched(self) -> Iterator[None]:
        def note_use(view: Array, is_write: bool) -> None:
            self.is_broken = True

        for each in self.lent:
            each.storage.watchers = (note_use,)
        try:
            yield
        finally:
            for each in self.lent:
                each.storage.watchers = ()

    def end_trip(self, origins: Origins, given: Sequence[Array]) -> None:
        """Adds the lent arrays to the origins, and returns those that the trip lets go of."""
        self.is_broken |= any(x.storage is each.storage for x in given for each in self.lent)
        for outer in self.lent:
            held = [(variable, holds) for variable, each, holds in self._held if each is outer]
            kept = [self._pass_on(origins, index, outer, held) for index in range(len(given))]
            is_kept = reduce(or_, known) if (known := [*filter(None, kept)]) else None
            for variable, holds in held:
                if not any(map(variable.is_same_view, given)):
                    give_back(outer, variable, holds if is_kept is None else holds & ~is_kept)

    def _pass_on(
        self, origins: Origins, index: int, outer: Array, held: list[tuple[Array, Tensor]]
    ) -> Tensor | None:
        ways = []
        for variable, holds in held:
            if variable.storage in origins.wholes[index]:
                ways.append(origins.wholes[index][variable.storage] & holds)
            else:
                self.is_broken |= variable.storage in origins.inner[index]
        if not ways:
            return None
        # Of two that are the same, the earlier holds the loan.
        is_it = reduce(lambda a, b: a & ~b, origins.twins[index].values(), reduce(or_, ways))
        origins.conditions[index].append((outer, is_it))
        return is_it


def give_back(outer: Array, variable: Array, holds: Tensor) -> None:
    regions.when(holds, partial(_copy, variable, outer))


def _copy(source: Array, target: Array) -> None:
    target.store(source.read())
