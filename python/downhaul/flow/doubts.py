"""Whether a loop that can be kept would do just what the unrolled one does."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from downhaul._mlir import ir
from downhaul.numpy import carries, exact_numbers, folding
from downhaul.numpy.array import TracedArray, TracedScalar
from downhaul.numpy.operands import number_type
from downhaul.tracing import layout
from downhaul.tracing.builder import Builder
from downhaul.tracing.capture.scope import current_scope, foreign_leaves
from downhaul.tracing.trace import current_trace

_ELEMENT = re.compile(r"(?:bf|f|u?i)\d+(?=>)")
# Ints that add each other up pass 64 bits within this many trips, if they do so at all.
_FEW_TRIPS = 200
# From this many elements on, a pass over an array waits for memory.
_MANY_ELEMENTS = 1 << 16
# Trips that hold one of these stay apart, even unrolled.
_UNFUSED = re.compile(
    r"dh\.(dot|reduce|cumulative|argsort|concat|gather|scatter|update_\w+|random_bits|print)"
)


# These do alike whether they are given a Python number or a NumPy scalar.
_PASSING = ("dh.convert", "dh.compare", "dh.select", "dh.constant", "dh.yield")

type Uses = set[tuple[str, ...]]


class Carried(NamedTuple):
    """A value before the loop, and at the start and the end of a trip."""

    name: str
    initial: Any
    passed: Any
    given: Any


def about(body: Builder, carried: Sequence[Carried], trips: int, is_guarded: bool) -> Iterator[str]:
    """Those that no single operation has raised. `is_guarded` says that a `try` is round it."""
    for each in carried:
        if exact_numbers.may_overflow(each.passed, each.initial, each.given, trips):
            yield f"{each.name} may pass 64 bits"
    if foreign_leaves() and _may_overflow(body, carried, trips):
        yield "an int in it may pass 64 bits"
    if is_guarded and any(op.name in ("dh.check", "dh.raise") for op in _ops(body.block)):
        yield "a `try` would not see its errors"
    if current_trace().windows.keep_lengths:
        yield "a slice in it may be clipped"


def _may_overflow(body: Builder, carried: Sequence[Carried], trips: int) -> bool:
    """For a library whose own numbers `exact_numbers` cannot follow."""
    count = sum(number_type(each.passed) is int for each in carried)
    growing = ("dh.pow", "dh.mul") if count else ("dh.pow",)
    return (count > 1 and trips <= _FEW_TRIPS) or any(
        op.name in growing and str(op.result.type) == "tensor<i64>" for op in _ops(body.block)
    )


def differs_at_first(body: Builder, carried: Carried) -> bool:
    """Whether the first trip would notice that it gets the type of the later ones."""
    _, initial, passed, given = carried
    if type(passed) is TracedArray and type(given) is TracedArray:
        first, second = carries.type_of(passed), carries.type_of(given)
        return _has_gaps(initial) or bool(first and second and first.order != second.order)
    if not number_type(initial) or number_type(passed):
        return False
    # Beside another dtype of its kind, a Python number would have given way.
    types = {str(x.type) for op in _ops(body.block) for x in (*op.operands, *op.results)}
    elements = set(_ELEMENT.findall(" ".join(types))) - {"i1"}
    return sum(("i" in each) == (passed.dtype.kind in "iu") for each in elements) > 1


def uses(leaf: TracedScalar) -> Uses:
    """The kinds of ops that a carried value gets to, apart from those that only pass it on."""
    is_type_asked = ("type asked", leaf._tensor) in current_trace().root.memo
    found: Uses = {("type",)} if is_type_asked else set()
    seen: set[ir.Operation] = set()
    pending = [leaf._tensor.handle]
    while pending:
        for op in {use.owner.operation for use in pending.pop().uses} - seen:
            seen.add(op)
            if len(op.regions):
                found |= {_kind(x) for region in op.regions for x in _ops(region.blocks[0])}
                continue
            found.add(_kind(op))
            pending += op.results
    return found - {()}


def _kind(op: ir.Operation) -> tuple[str, ...]:
    if op.name in _PASSING:
        return ()
    forms = [str(op.attributes["forms"])] if "forms" in op.attributes else []
    return op.name, *(str(each.type) for each in op.results), *forms


def _has_gaps(value: Any) -> bool:
    """What is carried has none, so that reshaping it gives a view where this gives a copy."""
    if type(value) is not TracedArray:
        return False
    shape, strides = value._array.shape, value._array.strides
    return not layout.is_always_dense(shape, strides, layout.memory_order(shape, strides))


def is_on_numbers(body: Builder, carried: Sequence[Carried]) -> bool:
    """Whether Python could run the loop by itself."""
    known = current_scope().number_tensors()
    return all(value in known for value in body.captures) and all(
        number_type(x.initial) and folding.depth(x.initial) is not None and number_type(x.given)
        for x in carried
    )


def trips_would_fuse(body: Builder) -> bool:
    """Whether unrolling would turn a pass over large arrays for each trip into one for all."""
    ops = [each.operation for each in body.block.operations]
    if any(len(op.regions) or _UNFUSED.fullmatch(op.name) for op in ops):
        return False
    computed = (op.result.type for op in ops if op.name in ("dh.add", "dh.sub", "dh.mul"))
    types = map(ir.ShapedType, computed)
    return any(x.has_static_shape and math.prod(x.shape) >= _MANY_ELEMENTS for x in types)


def _ops(block: ir.Block) -> Iterator[ir.Operation]:
    for op in (each.operation for each in block.operations):
        yield op
        for region in op.regions:
            yield from _ops(region.blocks[0])
