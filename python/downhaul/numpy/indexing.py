"""Reading and assigning by subscript, and the functions that do the same."""

from collections.abc import Callable
from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy import registry
from downhaul.numpy.array import Traced, TracedArray, TracedScalar
from downhaul.numpy.creation import copied
from downhaul.numpy.operands import (
    check_cast,
    deliver,
    described,
    fitted,
    number_type,
    result_type,
    to_array,
    to_axis,
    to_destination,
    to_operand,
    to_tensor,
)
from downhaul.numpy.operators import as_stored, to_number
from downhaul.numpy.ordering import elementwise_order
from downhaul.numpy.reductions import combiner_of
from downhaul.numpy.registry import implements
from downhaul.numpy.selections import picked_by
from downhaul.numpy.shapes import moved, ravel
from downhaul.numpy.subscripts import Subscript, parse
from downhaul.numpy.ufuncs import to_mask
from downhaul.tracing import layout, masks, primitives
from downhaul.tracing.decompositions import checked_indices
from downhaul.tracing.sizes import (
    BOOL,
    INT64,
    DType,
    Shape,
    common_shape,
    element_count,
    has_no_elements,
    is_empty,
    is_one,
    same_shape,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, apply, broadcast, convert, select


class _Selection:
    """The elements that a subscript's index arrays pick from its view."""

    def __init__(self, subscript: Subscript, picked: Shape, axes: list[int]) -> None:
        view, position = subscript.view, subscript.position
        self.picked = picked
        # The view with its indexed axes first, as gather and scatter want it.
        self.source = view.transpose(moved(view.ndim, axes, range(len(axes))))
        self.rest = self.source.shape[len(axes) :]
        self.shape = self.rest[:position] + picked + self.rest[position:]
        places = range(position, position + len(picked))
        self.to_result = moved(len(self.shape), range(len(picked)), places)

    def update(self, value: Tensor) -> Tensor:
        """A value for the result's shape, with the picked axes first."""
        value = fitted(value, self.shape)
        if not value.shape:
            return broadcast(value, self.picked + self.rest)
        return primitives.transpose(broadcast(value, self.shape), layout.inverse(self.to_result))


def by_integers(subscript: Subscript) -> tuple[_Selection, list[Tensor]]:
    axes: list[int] = []
    given: list[tuple[Tensor, int | None]] = []
    for array, view_axis, source_axis in subscript.indices:
        if array.dtype == BOOL:
            axes += range(view_axis, view_axis + array.ndim)
            given += [(each, None) for each in picked_by(array).coordinates()]
        else:
            axes.append(view_axis)
            given.append((array.read(), source_axis))
    picked = common_shape((index.shape for index, _ in given), IndexError)
    if picked is None:
        listed = " with ".join(described(index) for index, _ in given)
        raise IndexError(f"cannot broadcast the indices {listed}")
    # Eager checks no index that it has no use for.
    is_unused = is_empty(picked) or (len(given) > 1 and has_no_elements(picked))
    indices = [
        convert(index, INT64)
        if source_axis is None or is_unused
        else checked_indices(index, source_axis, subscript.view.shape[view_axis])
        for (index, source_axis), view_axis in zip(given, axes, strict=True)
    ]
    return _Selection(subscript, picked, axes), [broadcast(index, picked) for index in indices]


def _lone_mask(subscript: Subscript) -> tuple[Array, list[int]] | None:
    """The only index array and the axes that it covers, if it is a mask."""
    mask, axis, _ = subscript.indices[0]
    is_lone = len(subscript.indices) == 1 and mask.dtype == BOOL
    return (mask, list(range(axis, axis + mask.ndim))) if is_lone else None


@implements(method="__getitem__")
def get_item(a: Any, key: Any) -> Traced:
    subscript = parse(to_array(a), key)
    if subscript.is_element:
        return TracedScalar(subscript.view.read())
    if not subscript.indices:
        return TracedArray(copied(subscript.view) if subscript.is_copy else subscript.view)

    if lone := _lone_mask(subscript):
        picked = picked_by(lone[0])
        selection = _Selection(subscript, (picked.size,), lone[1])
        gathered = picked.take(selection.source.read())
    else:
        selection, indices = by_integers(subscript)
        gathered = primitives.gather(selection.source.read(), indices)
    # In memory the picked axes come first, and the others keep the order that they had.
    count = len(selection.picked)
    strides = selection.source.strides[selection.source.ndim - len(selection.rest) :]
    arrays = [index.array for index in subscript.indices if index.array.dtype != BOOL]
    outer = elementwise_order(arrays if count > 1 and _is_single(selection.rest) else [], count)
    inner = sorted(range(len(strides)), key=lambda axis: -layout.magnitude(strides[axis]))
    result = Array.holding(gathered, [*outer, *(count + axis for axis in inner)])
    return TracedArray(result.transpose(selection.to_result))


def _is_single(shape: Shape) -> bool:
    return not depends_on_data(*shape) and bool(element_count(shape) == 1)


@implements(method="__setitem__")
def set_item(a: Any, key: Any, value: Any) -> None:
    array = to_array(a)
    array.check_writeable()
    subscript = parse(array, key)
    view = subscript.view
    if not subscript.indices:
        # `a[i] += v` ends by assigning a view to itself.
        if type(value) is not TracedArray or not value._array.is_same_view(view):
            contents = _assigned(value, view.dtype)
            if subscript.is_element and contents.shape and view.dtype != BOOL:
                raise ShapeError(f"cannot set one element to {described(contents)}")
            view.write(fitted(contents, view.shape))
        return

    contents = to_tensor(as_stored(value, view.dtype), view.dtype)
    if not _update_masked(subscript, contents, lambda old, new: new):
        selection, indices = by_integers(subscript)
        _scatter(selection, indices, contents, None)


def _assigned(value: Any, dtype: DType) -> Tensor:
    """NumPy's scalars go by way of `int` too, but only to a signed dtype."""
    if dtype.kind == "i" and isinstance(value, np.generic) and not np.can_cast(value.dtype, dtype):
        value = to_number(value, int)
    return to_tensor(as_stored(value, dtype), dtype)


def _update_masked(
    subscript: Subscript, value: Tensor, combine: Callable[[Tensor, Tensor], Tensor]
) -> bool:
    """Updates by a select, if a mask is the only index and the value needs no picking by it."""
    if not (lone := _lone_mask(subscript)):
        return False
    mask, axes = lone
    selection = _Selection(subscript, (1,), axes)
    later_axes = len(selection.rest) - subscript.position
    if value.ndim <= later_axes or is_one(value.shape[-later_axes - 1]):
        update = primitives.reshape(selection.update(value), selection.rest)
    elif (found := masks.unmasked(value)) and subscript.position == 0:
        picked, update = found
        if picked is not picked_by(mask) or not same_shape(value.shape[1:], selection.rest):
            return False
    else:
        return False
    condition = primitives.reshape(mask.read(), mask.shape + (1,) * len(selection.rest))
    old = selection.source.read()
    selection.source.write(select(condition, combine(old, update), old))
    return True


def _scatter(
    selection: _Selection, indices: list[Tensor], value: Tensor, combiner: str | None
) -> None:
    update, target = selection.update(value), selection.source
    if not is_empty(update.shape):
        target.write(primitives.scatter(target.read(), indices, update, combiner))


def _define_at(ufunc: np.ufunc) -> None:
    """As a scatter. The module `ufunc_methods` calls this only where that is right."""
    name = f"{ufunc.__name__}.at"

    def at(a: Any, indices: Any, b: Any, /) -> None:
        array, operand = to_destination(name, a)._array, to_array(b)
        array.check_writeable()
        subscript = parse(array, indices)
        if not subscript.indices:
            view = TracedArray(subscript.view)
            registry.function(ufunc)(view, operand, out=view, casting="unsafe")
            return
        value = convert(operand.read(), array.dtype)
        if ufunc is np.subtract:
            value = registry.function(np.negative)(Array.holding(value))._as_array().read()
        combiner = combiner_of(np.add if ufunc is np.subtract else ufunc, array.dtype)
        if not _update_masked(subscript, value, lambda old, new: apply(combiner, old, new)):
            _scatter(*by_integers(subscript), value, combiner)

    registry.FUNCTIONS[ufunc, "at"] = at


for _ufunc in (np.add, np.subtract, np.multiply, np.maximum, np.minimum):
    _define_at(_ufunc)


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Traced:
    array = to_array(a)
    x = (ravel(array)._array if axis is None or not array.shape else array).read()
    along = to_axis(0 if axis is None else axis, x.ndim)
    size, given = x.shape[along], to_array(indices, INT64)
    check_cast("take", given.dtype, INT64, "same_kind")
    positions = convert(given.read(), INT64)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: the mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise" or has_no_elements((size,)):
        if not has_no_elements(x.shape[:along]):
            positions = checked_indices(positions, along, size)
    else:
        if mode == "wrap":
            positions = apply("mod", positions, size)
        else:
            positions = apply("min", apply("max", positions, 0), size - 1)
        if depends_on_data(size):
            # The axis may turn out to be empty.
            positions = checked_indices(positions, along, size)
    rows = primitives.gather(primitives.transpose(x, moved(x.ndim, [along], [0])), [positions])
    permutation = moved(rows.ndim, range(given.ndim), range(along, along + given.ndim))
    return deliver("take", primitives.transpose(rows, permutation), None, out, "unsafe")


def _along_axis(name: str, array: Array, indices: Any, axis: Any) -> tuple[TracedArray, ...]:
    """The subscript that has `indices` on one axis, and runs through each of the others."""
    given, along = to_array(indices), to_axis(axis, array.ndim)
    if given.dtype.kind not in "iu":
        raise IndexError(f"{name}: the indices must be integers, not {given.dtype}")
    if given.ndim != array.ndim:
        raise ShapeError(f"{name}: {described(given)} and {described(array)} differ in rank")
    return tuple(
        TracedArray(
            given if i == along else Array.holding(primitives.iota(size, array.ndim - i - 1))
        )
        for i, size in enumerate(array.shape)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Traced:
    array = ravel(arr)._array if axis is None else to_array(arr)
    return get_item(
        array, _along_axis("take_along_axis", array, indices, 0 if axis is None else axis)
    )


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise UnsupportedError("np.put_along_axis: axis=None is not supported")
    array = to_destination("put_along_axis", arr)._array
    set_item(array, _along_axis("put_along_axis", array, indices, axis), values)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = to_destination("copyto", dst)._array, to_operand(src)
    kind = source.dtype if isinstance(source, Array) else result_type([target, source])
    check_cast("copyto", kind, target.dtype, casting)
    contents = fitted(convert(to_tensor(source, kind), target.dtype), target.shape)
    if mask := to_mask("copyto", where):
        contents = select(fitted(mask.read(), target.shape), contents, target.read())
    target.write(contents)


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    array = to_array(a)
    if not number_type(value) and to_array(value).shape:
        raise ShapeError("fill: the value must be a scalar")
    array.write(_assigned(value, array.dtype))
