"""Arrays whose layout in eager depends on the branch, or on the trip, that gives them.

The trace takes them to be dense, in one order. That shows only if a reshape is a view on some runs
and a copy on others, or if elements are read in the order of memory, and both are refused.
"""

from __future__ import annotations

from collections.abc import Iterable

from downhaul.errors import UnsupportedError
from downhaul.tracing import layout
from downhaul.tracing.aliases import RUN_DECIDES
from downhaul.tracing.layout import Order, Unknown
from downhaul.tracing.sizes import Shape, is_one, same_shape
from downhaul.tracing.storage import Array


def lost_by(array: Array, order: Order) -> Unknown:
    """What is lost if a dense array in this order stands for it."""
    own = layout.memory_order(array.shape, array.strides)
    is_long = [not is_one(size) for size in array.shape]
    if [x for x in own if is_long[x]] != [x for x in order if is_long[x]]:
        return Unknown.ORDER
    is_dense = layout.is_always_dense(array.shape, array.strides, own)
    return max(array.storage.unknown_layout, Unknown.NOTHING if is_dense else Unknown.GAPS)


def inherit(result: Array, operands: Iterable[object], order: object) -> Array:
    """For a new array that is laid out as its operands are. Row-major wins a dispute."""
    arrays = [x for x in operands if type(x) is Array and x.ndim > 1]
    unknown = [x for x in arrays if x.storage.unknown_layout is Unknown.ORDER]
    if (
        unknown
        and order not in ("C", "c", "F", "f")
        and not any(
            same_shape(x.shape, result.shape) and layout.is_always_dense(x.shape, x.strides)
            for x in arrays
            if x not in unknown
        )
    ):
        result.storage.unknown_layout = Unknown.ORDER
    return result


def check_order(array: Array, order: object) -> None:
    """For a function that reads the elements in this order."""
    is_by_memory = order in ("K", "k", "A", "a") and array.ndim > 1
    if is_by_memory and array.storage.unknown_layout is Unknown.ORDER:
        raise UnsupportedError(
            f"cannot use order={order!r}: this array's layout {RUN_DECIDES}; use 'C' or 'F'"
        )


def is_always_a_view(array: Array, shape: Shape) -> bool:
    """Whether a reshape joins no axes."""
    return layout.reshaped_strides(array.shape, (1,) * array.ndim, shape, guards=False) is not None


def view_or_copy(result: Array, source: Array) -> Array:
    """Gives a result that is a view of the source in some layouts. If this one is not known, it is
    an error to write to either and then read the other."""
    if not source.storage.unknown_layout:
        return result
    own, written = result.with_access(result.writeable), set()

    def watch(array: Array, is_write: bool) -> None:
        is_result = array.storage is not source.storage or any(x is own for x, _ in array.views())
        written.update([is_result] * is_write)
        is_linked = is_write and is_result and source.storage.older
        if is_linked or (not is_write and (not is_result) in written):
            raise UnsupportedError(
                "an array is written that may or may not share memory with another: whether it "
                f"was reshaped to a view or a copy {RUN_DECIDES}; give both one layout, as "
                "`.copy()` does"
            )

    for storage in {source.storage, result.storage}:
        storage.watchers += (watch,)
    return own
