"""Ends a trace: what its function returns, and how the caller makes eager's results from that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from downhaul._mlir import ir
from downhaul.tracing import layout, primitives
from downhaul.tracing.builder import context, escaped, parsed_attribute
from downhaul.tracing.layout import Strides
from downhaul.tracing.sizes import (
    INT64,
    DType,
    Shape,
    Size,
    element_count,
    is_empty,
    simplified_shape,
)
from downhaul.tracing.storage import Array, Storage
from downhaul.tracing.symbolic import depends_on_data, same, simplified
from downhaul.tracing.tensor import Tensor, scalar
from downhaul.tracing.trace import Input, current_trace


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a result's elements are: in an input, or in a block that the compiled code returns.

    The first lies `offset` elements past that one's first, and further by the number that
    `offset_block` holds. Where the layout depends on data, that block is instead a vector of the
    whole offset, the shape and the strides.
    """

    input: int | None
    block: int | None
    offset: Size
    offset_block: int | None
    shape: Shape
    dtype: DType
    strides: Strides
    writeable: bool


@dataclass(frozen=True, slots=True)
class Notes:
    """What a front end adds to the metadata of arrays, and of inputs and results by position."""

    arrays: Mapping[Array, Mapping[str, Any]] = field(default_factory=dict)
    inputs: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    results: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    # Whether an op requires grad if an operand does, up to a `dh.stop_gradient`.
    has_history: bool = False


@dataclass(frozen=True, slots=True)
class TracedModule:
    """A finished trace.

    Its function returns first the traced results, of which those that are not row-major blocks of
    their own are marked `dh.view`, and then the other blocks.
    """

    module: ir.Module
    inputs: tuple[Input, ...]
    blocks: tuple[tuple[Shape, DType], ...]
    results: tuple[Placement, ...]
    # All that the function had, which know eager's strides.
    arrays: Sequence[Array]
    has_functionalize: bool
    notes: Notes = field(default_factory=Notes)


def finish(results: Sequence[Array]) -> TracedModule:
    """Ends the current trace's function."""
    trace = current_trace()
    if any(result.storage.initial.builder is not trace.builder for result in results):
        raise escaped()

    groups: dict[Storage, list[int]] = defaultdict(list)
    for position, result in enumerate(results):
        if result.storage.input is None:
            groups[result.storage].append(position)
    carriers = {
        storage: _carrier([results[position] for position in positions])
        for storage, positions in groups.items()
    }

    returned = [result.read() for result in results]
    blocks: list[Tensor] = []
    block_of: dict[Storage, int] = {}
    is_block = [False] * len(results)
    for position, result in enumerate(results):
        storage = result.storage
        is_carrier = carriers.get(storage) is result and storage not in block_of
        if is_carrier and result.writeable and layout.is_always_dense(result.shape, result.strides):
            is_block[position] = True
            block_of[storage] = len(blocks)
            blocks.append(returned[position])

    def add_block(contents: Tensor) -> int:
        returned.append(contents)
        is_block.append(True)
        blocks.append(contents)
        return len(blocks) - 1

    for storage, carrier in carriers.items():
        if storage not in block_of:
            order = layout.memory_order(carrier.shape, carrier.strides)
            block_of[storage] = add_block(primitives.transpose(carrier.read(), order))

    placements = []
    for position, result in enumerate(results):
        storage = result.storage
        is_offset = carriers.get(storage) is not result and not is_empty(result.shape)
        offset = simplified(result.offset) if is_offset else 0
        runtime = _runtime_offset(result) if is_offset and result.runtime_offsets else None
        layout_sizes = (offset, *result.shape, *result.strides)
        if not is_block[position] and depends_on_data(*layout_sizes):
            parts = [scalar(size, INT64) for size in layout_sizes]
            parts[0] = parts[0] if runtime is None else parts[0] + runtime
            runtime = primitives.concat([primitives.reshape(part, (1,)) for part in parts], 0)
        placements.append(
            Placement(
                input=storage.input.index if storage.input else None,
                block=block_of.get(storage),
                offset=offset,
                offset_block=None if runtime is None else add_block(runtime),
                shape=simplified_shape(result.shape),
                dtype=result.dtype,
                strides=simplified_shape(result.strides),
                writeable=result.writeable,
            )
        )

    _close_function(returned, is_block)
    block_types = tuple((simplified_shape(block.shape), block.dtype) for block in blocks)
    arrays = trace.builder.memo.get(Array, ())
    inputs, marked = tuple(trace.inputs), trace.has_functionalize
    return TracedModule(trace.module, inputs, block_types, tuple(placements), arrays, marked)


def _carrier(results: Sequence[Array]) -> Array:
    """The array to compute for results that share a storage: one of them, if that will do."""
    root = results[0].storage.root
    for result in (each for each in results if each.dtype == root.dtype):
        order = layout.memory_order(result.shape, result.strides)
        suffices = len(results) == 1 or same(element_count(result.shape), element_count(root.shape))
        if suffices and layout.is_always_dense(result.shape, result.strides, order):
            return result
    return root


def _runtime_offset(array: Array) -> Tensor:
    terms = (index.tensor * stride for index, stride in array.runtime_offsets)
    return sum(terms, start=scalar(0, INT64))


def _close_function(returned: Sequence[Tensor], is_block: Sequence[bool]) -> None:
    trace = current_trace()
    trace.builder.create("func.return", returned, None)
    signature = ir.FunctionType.get(
        [argument.settle() for argument in trace.inputs],
        [x.handle.type for x in returned],
        context(),
    )
    attributes = trace.function.attributes
    attributes["function_type"] = ir.TypeAttr.get(signature, context())
    attributes["arg_attrs"] = ir.ArrayAttr.get([x.attributes() for x in trace.inputs], context())
    attributes["res_attrs"] = ir.ArrayAttr.get(
        [parsed_attribute("{}" if block else "{dh.view}") for block in is_block], context()
    )
