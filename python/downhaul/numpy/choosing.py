"""Functions that choose among arrays, or put values into one."""

from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy.composing import (
    counting,
    flattened,
    never_empty,
    picked,
    rearranged,
    result,
    traced,
    weak,
)
from downhaul.numpy.creation import promoted_type
from downhaul.numpy.grids import in_range
from downhaul.numpy.operands import check_cast, to_array, to_destination
from downhaul.numpy.operators import as_stored
from downhaul.numpy.registry import function, implements
from downhaul.tracing.sizes import BOOL, INT64, is_one, is_zero


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [*map(traced, condlist)], [*map(weak, choicelist), weak(default)]
    if not conditions or len(choices) != len(conditions) + 1:
        raise ValueError("select: needs at least one condition, and a choice for each")
    if any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("select: the conditions must be bools")
    dtype = promoted_type(*choices)
    chosen = traced(choices.pop(), dtype)
    for condition in reversed(conditions):
        choice = traced(choices.pop())
        check_cast("select", choice.dtype, dtype, "same_kind")
        chosen = np.where(condition, traced(choice, dtype), chosen)
    return chosen.copy()


@implements(np.choose, method="choose")
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    index, options = traced(a), [*map(weak, choices)]
    check_cast("choose", index.dtype, INT64, "safe")
    if not options:
        raise ValueError("choose: there are no choices")
    index, dtype = (
        in_range("choose", traced(index, INT64), len(options), mode),
        promoted_type(*options),
    )
    chosen = traced(options[0], dtype)
    for number, option in enumerate(options):
        chosen = np.where(index == number, traced(option, dtype), chosen)
    return result("choose", chosen, None, out)


def _cycled(values: Any, like: Any) -> Any:
    """The values, repeated as often as it takes to fill an array."""
    if is_one(values.size):
        return values[0]
    return rearranged(picked(never_empty(values), counting(like.size) % values.size), like.shape)


@implements(np.put, method="put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    target = to_destination("put", a)
    to_array(target).check_writeable()
    places = flattened(to_array(ind, INT64))
    values = flattened(to_array(as_stored(v, target.dtype), target.dtype))
    check_cast("put", places.dtype, INT64, "same_kind")
    if is_zero(places.size) or is_zero(values.size):
        return
    if mode != "raise" and target.size != 0:
        places = in_range("put", traced(places, INT64), target.size, mode)
    elements = flattened(target)
    elements[traced(places, INT64)] = _cycled(values, places)
    target[...] = rearranged(elements, target.shape)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target, chosen = to_destination("putmask", a), traced(mask, BOOL)
    to_array(target).check_writeable()
    if chosen.size != target.size:
        raise ShapeError(f"putmask: {chosen!r} and {target!r} differ in size")
    new = flattened(to_array(as_stored(values, target.dtype), target.dtype))
    if isinstance(values, np.ndarray):
        check_cast("putmask", new.dtype, target.dtype, "safe")
    if new.size != 0:
        where = rearranged(chosen, target.shape)
        function(np.copyto)(target, _cycled(new, target), "unsafe", where)
