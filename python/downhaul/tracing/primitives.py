"""The ops on tensors that are not elementwise. Callers have checked that the shapes fit."""

from collections.abc import Iterable, Sequence

from downhaul.tracing import views
from downhaul.tracing.builder import (
    ELEMENT_NAMES,
    integers_attribute,
    parsed_attribute,
    string_attribute,
)
from downhaul.tracing.size_values import size_list
from downhaul.tracing.sizes import INT64, DType, Shape, Size, element_count, is_complex, same_shape
from downhaul.tracing.symbolic import same
from downhaul.tracing.tensor import COMPLEX_RULES, Tensor, emit
from downhaul.tracing.trace import current_trace

_COMBINERS = {name: f"{code} : i32" for code, name in enumerate(("add", "mul", "max", "min"))}


def empty(shape: Shape, dtype: DType) -> Tensor:
    sizes, operands = size_list(shape)
    attributes = {"dtype": parsed_attribute(ELEMENT_NAMES[dtype]), "static_sizes": sizes}
    return emit("dh.empty", operands, shape, dtype, attributes)


def iota(size: Size, trailing_axes: int = 0) -> Tensor:
    """0, 1, ..., followed by axes of size 1 so that it broadcasts along an earlier axis."""
    sizes, operands = size_list((size,))
    vector = emit("dh.iota", operands, (size,), INT64, {"static_sizes": sizes}, (0, size - 1))
    return reshape(vector, (size,) + (1,) * trailing_axes)


def random_bits(shape: Shape) -> Tensor:
    sizes, operands = size_list(shape)
    segments = parsed_attribute(f"array<i32: {len(operands)}, 0>")
    attributes = {"static_sizes": sizes, "operandSegmentSizes": segments}
    return emit("dh.random_bits", operands, shape, INT64, attributes)


def reshape(x: Tensor, shape: Shape) -> Tensor:
    return x if same_shape(x.shape, shape) else views.reshape(shape).of_tensor(x)


def flat(x: Tensor) -> Tensor:
    return reshape(x, (element_count(x.shape),))


def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    if list(permutation) == list(range(x.ndim)):
        return x
    return views.transpose(x.shape, permutation).of_tensor(x)


def narrow(x: Tensor, axis: int, start: Size, size: Size) -> Tensor:
    """`size` elements of one axis."""
    if same(size, x.shape[axis]):
        return x
    starts = [start if index == axis and not same(size, 0) else 0 for index in range(x.ndim)]
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return views.sliced(starts, shape, (1,) * x.ndim).of_tensor(x)


def sliced(x: Tensor, starts: Sequence[Size], shape: Shape, steps: Sequence[int]) -> Tensor:
    return x if same_shape(x.shape, shape) else views.sliced(starts, shape, steps).of_tensor(x)


def update_slice(x: Tensor, starts: Sequence[Size], steps: Sequence[int], update: Tensor) -> Tensor:
    """`x`, with `update` in place of a slice."""
    view = views.sliced(starts, update.shape, steps)
    counts = sum(type(start) is not int for start in starts)
    segments = f"array<i32: 1, 1, {counts}, {len(view.operands) - counts}>"
    attributes = view.attributes | {"operandSegmentSizes": parsed_attribute(segments)}
    return emit("dh.update_slice", (x, update, *view.operands), x.shape, x.dtype, attributes)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    filled = [part for part in parts if not same(part.shape[axis], 0)] or [first]
    if len(filled) == 1:
        return filled[0]
    size = sum(part.shape[axis] for part in filled)
    shape = (*first.shape[:axis], size, *first.shape[axis + 1 :])
    return emit(
        "dh.concat", filled, shape, first.dtype, {"axis": parsed_attribute(f"{axis} : i64")}
    )


def gather(source: Tensor, indices: Sequence[Tensor]) -> Tensor:
    shape = indices[0].shape + source.shape[len(indices) :]
    return emit("dh.gather", (source, *indices), shape, source.dtype, None, source.bounds)


def scatter(
    source: Tensor, indices: Sequence[Tensor], update: Tensor, combiner: str | None = None
) -> Tensor:
    if is_complex(source.dtype) and combiner not in (None, "add"):
        return COMPLEX_RULES["scatter"](combiner)
    attributes = {"combiner": parsed_attribute(_COMBINERS[combiner])} if combiner else None
    return emit("dh.scatter", (source, update, *indices), source.shape, source.dtype, attributes)


def reduce(combiner: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    reduced = tuple(sorted(axes))
    if not reduced:
        return x
    if is_complex(x.dtype) and combiner != "add":
        return COMPLEX_RULES["reduce"](combiner, x, reduced)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in reduced)
    attributes = {
        "combiner": parsed_attribute(_COMBINERS[combiner]),
        "axes": integers_attribute(reduced),
    }
    return emit("dh.reduce", (x,), shape, x.dtype, attributes)


def cumulative(x: Tensor, combiner: str, axis: int) -> Tensor:
    if is_complex(x.dtype) and combiner != "add":
        return COMPLEX_RULES["cumulative"](x, combiner, axis)
    attributes = {
        "combiner": parsed_attribute(_COMBINERS[combiner]),
        "axis": parsed_attribute(f"{axis} : i64"),
    }
    return emit("dh.cumulative", (x,), x.shape, x.dtype, attributes)


def argsort(x: Tensor) -> Tensor:
    """The stable order of the last axis, with NaN last."""
    if is_complex(x.dtype):
        return COMPLEX_RULES["argsort"](x)
    return emit("dh.argsort", (x,), x.shape, INT64, None, (0, x.shape[-1] - 1))


def dot(x: Tensor, y: Tensor) -> Tensor:
    if is_complex(x.dtype):
        return COMPLEX_RULES["dot"](x, y)
    return emit("dh.dot", (x, y), (*x.shape[:-1], y.shape[-1]), x.dtype)


def check(condition: Tensor, error: type[Exception], message: str, *values: Tensor) -> None:
    """Makes the call raise a built-in exception unless the condition holds everywhere."""
    holds = reduce("min", condition, range(condition.ndim))
    attributes = {"error": string_attribute(error.__name__), "message": string_attribute(message)}
    current_trace().builder.create("dh.check", (holds, *values), None, attributes)
