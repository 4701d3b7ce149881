"""The arrays that a transform passes in place of those that it differentiates or maps.

Such an array has storage of its own, whose final contents are written to the argument afterwards.
That is wrong if the function also reaches the argument's memory in another way, and writes to it.
Only the end of the trace shows this. The trace is then made again, with each write to either
storage repeated on the other.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from downhaul.tracing.sizes import is_complex
from downhaul.tracing.storage import Array, Storage
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, compare, from_parts, full, imag, real, select

# NumPy's test of overlap is exact, but can take exponential time.
_OVERLAP_EFFORT = 10_000
# Never read. Far enough from 0 for any negative stride.
_SOME_ADDRESS = 2**62


@contextmanager
def watching(array: Array, watcher: Callable[[Array, bool], None]) -> Iterator[None]:
    storage: Storage = array.storage
    before, storage.watchers = storage.watchers, (*storage.watchers, watcher)
    try:
        yield
    finally:
        storage.watchers = before


class Parameter:
    """`inner` stands for `outer`, or for its part along the leading axes that `inner` lacks."""

    def __init__(self, path: str, outer: Array, contents: Tensor) -> None:
        self.path = path
        self.outer = outer
        strides = outer.strides[outer.ndim - contents.ndim :]
        self.inner = Array.laid_out(contents, strides, outer.writeable)
        # The other views of the outer storage that the function used, and whether it wrote them.
        self._uses: dict[Array, bool] = {}
        self._is_copying = False

    @property
    def is_written(self) -> bool:
        return self.inner.storage.writes > 0

    def note_use(self, array: Array, is_write: bool) -> None:
        self._uses[array] = is_write or self._uses.get(array, False)

    def has_conflict(self) -> bool:
        return any(
            (is_write or self.is_written) and _may_overlap(array, self.outer)
            for array, is_write in self._uses.items()
        )

    @contextmanager
    def mirrored(self) -> Iterator[None]:
        with watching(self.inner, self._repeat), watching(self.outer, self._repeat):
            yield

    def _repeat(self, written: Array, is_write: bool) -> None:
        if not is_write or self._is_copying:
            return
        self._is_copying = True
        try:
            if written.storage is self.inner.storage:
                written.same_view_of(self.outer).write(written.read())
            elif _may_overlap(written, self.outer):
                # A read-only view shows what is written to its base.
                self.inner.with_access(True).write(self._with_elements_of(written))
        finally:
            self._is_copying = False

    def _with_elements_of(self, written: Array) -> Tensor:
        """The elements that were not written must keep their derivatives."""
        root = self.outer.storage.root
        marks = Array.holding(full(root.shape, 0, root.dtype))
        mark = 1 + 1j if is_complex(written.dtype) else 1
        written.same_view_of(marks).store(full(written.shape, mark, written.dtype))
        operands = self.outer.same_view_of(marks).read(), self.outer.read(), self.inner.read()

        def chosen(marked: Tensor, new: Tensor, old: Tensor) -> Tensor:
            return select(compare("ne", marked, 0), new, old)

        if is_complex(self.outer.dtype):
            return from_parts(chosen(*map(real, operands)), chosen(*map(imag, operands)))
        return chosen(*operands)


def _may_overlap(a: Array, b: Array) -> bool:
    """Of two views of one storage. Pins their sizes."""
    sizes = (size for x in (a, b) for size in (x.offset, *x.shape, *x.strides))
    if a.is_same_view(b) or a.runtime_offsets or b.runtime_offsets or depends_on_data(*sizes):
        return True
    try:
        return bool(np.shares_memory(_phantom(a), _phantom(b), max_work=_OVERLAP_EFFORT))
    except np.exceptions.TooHardError:
        return True


def _phantom(array: Array) -> Any:
    """An ndarray of the same layout, with no memory behind it."""
    size = array.dtype.itemsize
    interface = {
        "data": (_SOME_ADDRESS + operator.index(array.offset) * size, True),
        "shape": tuple(map(operator.index, array.shape)),
        "strides": tuple(operator.index(stride) * size for stride in array.strides),
        "typestr": f"|V{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
