"""What eager would report of each value of a graph."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from downhaul._mlir import ir
from downhaul.numpy.ordering import iteration_order, without_axes
from downhaul.runtime.signature import main_function, shape_and_dtype
from downhaul.tracing import layout
from downhaul.tracing.capture.tracer import static_sizes
from downhaul.tracing.layout import Strides
from downhaul.tracing.results import TracedModule
from downhaul.tracing.sizes import DType, Shape, is_inexact, is_static, simplified_shape

_CHANNELS_LAST = {4: ("channels_last", (0, 2, 3, 1)), 5: ("channels_last_3d", (0, 2, 3, 4, 1))}


class TensorMetadata(NamedTuple):
    """What eager would report of a value. A symbolic size is -1.

    Strides count elements, and are None where they are symbolic. `memory_format` is "contiguous",
    "channels_last", "channels_last_3d" or None.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    requires_grad: bool
    stride: tuple[int, ...] | None
    memory_format: str | None
    is_quantized: bool
    qparams: dict[str, Any]


def metadata(
    shape: Shape, dtype: DType, strides: Strides | None, notes: Mapping[str, Any] | None = None
) -> TensorMetadata:
    shape, stride, memory_format = simplified_shape(shape), None, None
    if strides is not None:
        strides = simplified_shape(strides)
        stride = static_sizes(strides) if is_static(strides) else None
        name, order = _CHANNELS_LAST.get(len(shape), (None, None))
        if layout.is_always_dense(shape, strides):
            memory_format = "contiguous"
        elif layout.is_always_dense(shape, strides, order):
            memory_format = name
    plain = TensorMetadata(static_sizes(shape), dtype, False, stride, memory_format, False, {})
    return plain._replace(**notes) if notes else plain


def operations(module: ir.Operation) -> list[ir.Operation]:
    """The ops of the function, but for its `return`."""
    return [op.operation for op in main_function(module).regions[0].blocks[0]][:-1]


def of_operations(traced: TracedModule, module: ir.Operation) -> list[TensorMetadata | None]:
    """For each op of the traced module, or of one that passes made of it.

    The tracer knows the layout of each array that the function had. An op that a pass has kept,
    known by its name and line, keeps that. The others follow from their operands.
    """
    arrays: dict[ir.Value, TensorMetadata] = {}
    for array in sorted(traced.arrays, key=lambda each: -len(traced.notes.arrays.get(each, ()))):
        meta = metadata(array.shape, array.dtype, array.strides, traced.notes.arrays.get(array))
        for value in array.values():
            arrays.setdefault(value.handle, meta)
    original = operations(traced.module.operation)
    known = [arrays.get(op.result) if len(op.results) == 1 else None for op in original]
    described = list(_propagated(traced, traced.module.operation, known))
    if module == traced.module.operation:
        return described

    by_place: dict[tuple[str, str], list[TensorMetadata | None]] = defaultdict(list)
    for op, each in zip(original, described, strict=True):
        by_place[op.name, str(op.location)].append(each)
    places = [(op.name, str(op.location)) for op in operations(module)]
    counts = Counter(places)
    remaining = {place: iter(by_place[place]) for place in counts}
    known = [next(remaining[p]) if counts[p] == len(by_place[p]) else None for p in places]
    return list(_propagated(traced, module, known))


def _propagated(
    traced: TracedModule, module: ir.Operation, known: Sequence[TensorMetadata | None]
) -> Iterator[TensorMetadata | None]:
    arguments = main_function(module).regions[0].blocks[0].arguments
    values = {
        argument: metadata(
            each.shape, each.dtype, each.strides, traced.notes.inputs.get(each.index)
        )
        for argument, each in zip(arguments, traced.inputs, strict=False)
    }
    for op, meta in zip(operations(module), known, strict=True):
        typed = shape_and_dtype(op.result.type) if len(op.results) == 1 else None
        if typed is None:
            yield None
            continue
        shape, dtype = typed
        if meta is None or meta.dtype != dtype or not _is_compatible(meta.shape, shape):
            operands = [values[operand] for operand in op.operands if operand in values]
            meta = metadata(shape, dtype, None if -1 in shape else _strides(op, shape, operands))
            if traced.notes.has_history and is_inexact(dtype) and op.name != "dh.stop_gradient":
                meta = meta._replace(requires_grad=any(each.requires_grad for each in operands))
        values[op.result] = meta
        yield meta


def _is_compatible(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return len(a) == len(b) and all(x == y or -1 in (x, y) for x, y in zip(a, b, strict=True))


def _strides(op: ir.Operation, shape: Shape, operands: list[TensorMetadata]) -> Strides | None:
    layouts = [(each.shape, each.stride) for each in operands if each.stride is not None]
    if len(layouts) != len(operands) or any(-1 in each.shape for each in operands):
        return None
    if not layouts:
        return layout.dense_strides(shape)
    source_shape, source = layouts[0]

    def integers(name: str) -> list[int]:
        return list(ir.DenseI64ArrayAttr(op.attributes[name]))

    match op.name.removeprefix("dh."):
        case "read" | "scatter" | "update_slice" | "update_diagonal" | "update_strided":
            return source
        case "broadcast":
            return layout.broadcast_strides(source_shape, source, len(shape))
        case "transpose":
            return tuple(source[axis] for axis in integers("permutation"))
        case "slice":
            return tuple(a * b for a, b in zip(source, integers("steps"), strict=True))
        case "diagonal":
            return (*source[:-2], sum(source[-2:]))
        case "strided":
            return tuple(stride * source[0] for stride in integers("strides"))
        case "reshape":
            view = layout.reshaped_strides(source_shape, source, shape)
            return layout.dense_strides(shape) if view is None else view
        case "reduce":
            order = iteration_order(layouts, len(source_shape))
            return layout.dense_strides(shape, without_axes(order, integers("axes")))
        case "alloc" | "dot" | "gather":
            return layout.dense_strides(shape)
    alike = [each for each in layouts if each[0] == shape]
    return layout.dense_strides(shape, iteration_order(alike, len(shape)))
