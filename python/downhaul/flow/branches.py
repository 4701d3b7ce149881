"""Joins the two sides of a branch on a traced value, by `dh.if` or by selecting."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from downhaul._mlir import ir
from downhaul.errors import UnsupportedError
from downhaul.flow import values
from downhaul.flow.patterns import UNUSED, Hole, Matcher, Node, filled
from downhaul.flow.states import Flag, Slot, name_of
from downhaul.numpy import branches, carries, exact_numbers
from downhaul.numpy.array import TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.carries import LeafType
from downhaul.numpy.operands import to_tensor
from downhaul.tracing import levels, messages, regions
from downhaul.tracing.capture.places import Place
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.regions import Region
from downhaul.tracing.sizes import BOOL, FLOAT64, INT64, DType, Shape, is_integer, same_shape
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, known_value, select
from downhaul.tracing.trace import current_trace

_DIFFERS = "{} is {} after one side of this branch on a traced value, but {} after the other"

# On scalars these cannot fail, and cost less than a branch.
_CHEAP = frozenset(
    f"dh.{name}"
    for name in "constant convert compare select and or xor not add sub neg abs min max mul".split()  # noqa: SIM905
)
_MAX_CHEAP = 12


class Side(NamedTuple):
    region: Region
    slots: dict[Slot, Any]
    older: dict[int, Any]


def fail_if(condition: Tensor, region: Region, error: BaseException | None) -> None:
    """Appends a branch that ends in an exception, or with none never ends."""
    if error is not None and not len(region.builder.block.operations):
        messages.raise_unless(~condition, error)
        return
    if error is not None:
        with region.entered():
            messages.raise_unless(None, error)
    sides = region, Region()
    for side in sides:
        side.end(())
    regions.attach("dh.if", [condition], sides, ())


def join(condition: Tensor, sides: Sequence[Side]) -> dict[Slot, Any]:
    """What each slot holds afterwards."""
    first, second = sides
    builders = [side.region.builder for side in sides]
    matcher = Matcher(
        _DIFFERS,
        lambda leaf: any(values.is_made_in(leaf, each) for each in builders),
        first.older,
    )
    patterns = {
        slot: matcher.match(
            _held(first, slot), _held(second, slot), name_of(slot), type(slot) is Flag
        )
        for slot in first.slots | second.slots
    }
    _fill(condition, (first.region, second.region), matcher)

    def is_private(node: Node) -> bool:
        return matcher.is_private(node.like, node.latest)

    return {slot: filled(pattern, is_private) for slot, pattern in patterns.items()}


def _held(side: Side, slot: Slot) -> Any:
    if slot in side.slots:
        return side.slots[slot]
    if type(slot) is Place:
        return slot.get()
    return False if type(slot) is Flag else UNUSED


def _fill(condition: Tensor, sides: tuple[Region, Region], matcher: Matcher) -> None:
    holes = matcher.holes
    given, found, histories = [], [], [0] * len(holes)
    for side, leaves in zip(
        sides, ([x.first for x in holes], [x.second for x in holes]), strict=True
    ):
        with side.entered():
            given.append([values.inward(leaf) for leaf in leaves])
            found.append([carries.type_of(leaf) for leaf in given[-1]])
            histories = [x | values.history_of(y) for x, y in zip(histories, leaves, strict=True)]
    types = [
        _common_type(matcher, hole, pair, kinds)
        for hole, pair, kinds in zip(
            holes, zip(*given, strict=True), zip(*found, strict=True), strict=True
        )
    ]
    for side, leaves in zip(sides, given, strict=True):
        with side.entered():
            leaves[:] = (
                values.filler(t) if x is UNUSED else x for x, t in zip(leaves, types, strict=True)
            )
    if exact_numbers.magnitude(TracedNumber(condition)) is not None:
        # Unrolled, the loop that has made this condition traced would take just one side.
        differing = (x for x, *kinds in zip(holes, *found, strict=True) if _would_show(*kinds))
        current_scope().doubts += (f"{x.name} has two types or layouts" for x in differing)

    # What both sides take from around the branch need not pass through it.
    is_inner = [
        kind.kind is TracedArray
        or any(
            values.is_made_in(x[index], side.builder) for x, side in zip(given, sides, strict=True)
        )
        for index, kind in enumerate(types)
    ]
    inner = [index for index, each in enumerate(is_inner) if each]
    chosen = [[leaves[index] for index in inner] for leaves in given]
    merged = dict(
        zip(inner, _merge(condition, sides, chosen, [types[i] for i in inner]), strict=True)
    )
    for index, (hole, kind) in enumerate(zip(holes, types, strict=True)):
        pair = [leaves[index] for leaves in given]
        if index not in merged:
            merged[index] = kind.holding(
                _selected(condition, *(to_tensor(x, kind.dtype) for x in pair))
            )
        if not hole.is_flag:
            exact_numbers.note_choice(merged[index], pair)
        hole.value = (
            merged[index] if hole.is_flag else values.outward(merged[index], histories[index])
        )


def _common_type(
    matcher: Matcher, hole: Hole, pair: Sequence[Any], found: Sequence[LeafType | None]
) -> LeafType:
    known = [kind for leaf, kind in zip(pair, found, strict=True) if leaf is not UNUSED]
    check_sizes(hole.name, [kind.shape for kind in known if kind])
    if (common := carries.common_type(known[0], known[-1])) is not None:
        # As when the greatest of some bytes starts from -1.
        is_narrow = is_integer(common.dtype) and common.dtype.itemsize < INT64.itemsize
        if is_narrow and any(type(x) is int and not _fits(x, common.dtype) for x in pair):
            return LeafType(TracedNumber, INT64, ())
        return common
    # As when the least of some ints starts from infinity.
    for number, other in (known, known[::-1]) if len(known) > 1 else ():
        is_int = other and other.kind is TracedScalar and is_integer(other.dtype)
        if is_int and number and number.kind is TracedNumber and number.dtype == FLOAT64:
            return number
    raise matcher.mismatch(hole.name, *pair)


def _fits(number: int, dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    return bool(limits.min <= number <= limits.max)


def _would_show(first: LeafType | None, second: LeafType | None) -> bool:
    """Whether a value may act differently once it has the other's type."""
    if first is None or second is None or first.shape:
        return bool(first and second and first.order != second.order)
    if first.kind is TracedNumber and second.kind is TracedNumber:
        return first.dtype != second.dtype
    scalar = second if first.kind is TracedNumber else first
    return is_integer(scalar.dtype) and first.dtype != second.dtype


def check_sizes(name: str, shapes: Sequence[Shape]) -> None:
    is_shared = len(shapes) > 1 and same_shape(*shapes)
    if not is_shared and any(depends_on_data(*shape) for shape in shapes):
        raise UnsupportedError(
            f"{name} has a size that depends on data, and so cannot leave the branch or the trip "
            "of the loop that computes it"
        )


def _merge(
    condition: Tensor, sides: tuple[Region, Region], given: list[list[Any]], types: list[LeafType]
) -> list[Any]:
    if any(kind.kind is TracedArray for kind in types) or not all(map(_is_cheap, sides)):
        return branches.merge(condition, sides, given, types)
    tensors = []
    for side, leaves in zip(sides, given, strict=True):
        with side.entered():
            own = [to_tensor(x, kind.dtype) for x, kind in zip(leaves, types, strict=True)]
        tensors.append(_hoisted(side, own))
    return [
        kind.holding(_selected(condition, x, y)) for kind, x, y in zip(types, *tensors, strict=True)
    ]


def _is_cheap(side: Region) -> bool:
    """Whether to run it in any case. An infinite factor would spoil a derivative of zero."""
    ops = side.builder.block.operations
    names = _CHEAP - {"dh.mul"} if levels.differentiating() else _CHEAP
    return len(ops) <= _MAX_CHEAP and all(
        op.operation.name in names and ir.ShapedType(op.result.type).rank == 0 for op in ops
    )


def _hoisted(side: Region, tensors: list[Tensor]) -> list[Tensor]:
    """Makes a side's ops again, before the branch. Gives what these values then are."""
    builder, inner = current_trace().builder, side.builder
    copies = dict(zip(inner.captures.values(), builder.handles(list(inner.captures)), strict=True))
    for op in (each.operation for each in inner.block.operations):
        copies[op.result] = builder.copy(op, [copies[each] for each in op.operands]).result
    return [
        Tensor(builder, copies[x.handle], x.shape, x.dtype, x.bounds) if x.builder is inner else x
        for x in tensors
    ]


def _selected(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == BOOL and known_value(y) is not None and known_value(x) != known_value(y):
        if known_value(x) is not None:
            return condition if known_value(x) else ~condition
        return x | ~condition if known_value(y) else x & condition
    return select(condition, x, y)
