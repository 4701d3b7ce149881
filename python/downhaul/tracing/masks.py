"""The elements that a mask picks, and how to do without picking them.

`x[mask]` has a size that depends on data, and costs a scan. Where elementwise work on it ends in a
reduction, or in a write under the same mask, that work is redone on all of `x` and selected from.
The scan is then dead, and the rest fuses.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from downhaul._mlir import ir
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.builder import Value, shaped_type, user_location
from downhaul.tracing.size_values import size_list
from downhaul.tracing.sizes import INT64, Shape, Size, element_count, is_empty
from downhaul.tracing.tensor import Tensor, apply, broadcast, convert, full
from downhaul.tracing.trace import current_trace

# An op that is missing here only loses the shortcut.
_ELEMENTWISE = frozenset(
    f"dh.{name}"
    for names in (
        "neg not add sub mul div abs floordiv mod rem pow max min copysign and or xor shl shr",
        "sqrt cbrt exp exp2 expm1 log log2 log10 log1p erf floor ceil trunc round",
        "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh",
        "compare select convert bitcast popcount gcd complex real imag",
    )
    for name in names.split()
)
_PURE = _ELEMENTWISE | {"dh.broadcast", "dh.reshape", "dh.slice", "dh.transpose"}
_COMPARED_DEPTH = 5
# From this length on, a mask is first searched for the blocks that have any true element.
_LONG_MASK = 1 << 17
_BLOCK = 64


class Picked(NamedTuple):
    """The true elements of a mask, by their row-major positions."""

    mask: Tensor
    positions: Tensor

    @property
    def size(self) -> Size:
        return self.positions.shape[0]

    def coordinates(self) -> list[Tensor]:
        """The positions on each axis of the mask."""
        result, rest = [], self.positions
        for size in reversed(self.mask.shape[1:]):
            quotient = apply("floordiv", rest, size)
            result.append(rest - quotient * size)
            rest = quotient
        return [rest, *result[::-1]]

    def take(self, source: Tensor) -> Tensor:
        """`source[mask]`."""
        rest = source.shape[self.mask.ndim :]
        rows = primitives.reshape(source, (element_count(self.mask.shape), *rest))
        result = primitives.gather(rows, [self.positions])
        current_trace().builder.memo["unmasked", result.handle] = (self, source)
        return result

    def condition(self, rank: int) -> Tensor:
        """The mask, for the leading axes of a tensor."""
        return primitives.reshape(self.mask, self.mask.shape + (1,) * (rank - self.mask.ndim))


def pick(mask: Tensor, to_size: Callable[[Tensor], Size]) -> Picked:
    """Masks that are computed alike give the same object, and so the same size."""
    memo, key = current_trace().builder.memo, ("picked", _formula(mask.handle, _COMPARED_DEPTH))
    if key not in memo:
        length = element_count(mask.shape)
        flat = primitives.reshape(mask, (length,))
        if is_empty(mask.shape):
            positions = full((0,), 0, INT64)
        else:
            count = to_size(_count(flat))
            if type(length) is int and length >= _LONG_MASK:
                positions = _positions_by_block(flat, length, count, to_size)
            else:
                positions = _true_labels(flat, primitives.iota(length), count)
            positions.bounds = (0, length - 1)
        memo[key] = Picked(mask, positions)
    result: Picked = memo[key]
    return result


def _count(vector: Tensor) -> Tensor:
    return primitives.reduce("add", convert(vector, INT64), [0])


def _true_labels(mask: Tensor, labels: Tensor, count: Size) -> Tensor:
    """The `count` labels at which a mask of their shape is true."""
    ones = convert(primitives.flat(mask), INT64)
    # The others are overwritten by the next true one, or go past the end.
    places = primitives.reshape(primitives.cumulative(ones, "add", 0) - ones, mask.shape)
    padded = primitives.scatter(full((count + 1,), 0, INT64), [places], labels)
    return primitives.narrow(padded, 0, 0, count)


def _positions_by_block(
    flat: Tensor, length: int, count: Size, to_size: Callable[[Tensor], Size]
) -> Tensor:
    """Scans only the blocks that have a true element, which in a sparse mask are few."""
    if length % _BLOCK:
        flat = primitives.concat([flat, full((-length % _BLOCK,), False, flat.dtype)], 0)
    total = -(-length // _BLOCK)
    blocks = primitives.reshape(flat, (total, _BLOCK))
    occupied = primitives.reduce("max", blocks, [1])
    chosen = _true_labels(occupied, primitives.iota(total), to_size(_count(occupied)))
    starts = primitives.reshape(chosen * _BLOCK, (*chosen.shape, 1))
    return _true_labels(
        primitives.gather(blocks, [chosen]), starts + primitives.iota(_BLOCK), count
    )


def checked_total(counts: Tensor, error: type[Exception]) -> Tensor:
    """The sum of a vector that says how often to repeat each element."""
    primitives.check(counts >= 0, error, "repeat: a count is negative")
    # A wrapped sum would pass for a small one.
    too_many = apply("floordiv", 2**63 - 1, apply("max", full((), counts.shape[0], INT64), 1))
    primitives.check(counts < too_many, error, "repeat: array is too big")
    return primitives.reduce("add", counts, [0])


def repeated_positions(counts: Tensor, total: Size) -> Tensor:
    """0, 1, ..., each as often as its count says."""
    ends = primitives.cumulative(counts, "add", 0)
    marks = primitives.scatter(
        full((total + 1,), 0, INT64), [ends], full(ends.shape, 1, INT64), "add"
    )
    return primitives.cumulative(primitives.narrow(marks, 0, 0, total), "add", 0)


def _formula(value: ir.Value, depth: int) -> Hashable:
    op = _producer(value)
    if op is None or depth == 0 or op.name not in _PURE:
        hashable: Hashable = value
        return hashable
    operands = (_formula(operand, depth - 1) for operand in op.operands)
    return (op.name, *_attributes(op).items(), *operands)


def _producer(value: ir.Value) -> Any:
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner


def _attributes(op: ir.Operation) -> dict[str, ir.Attribute]:
    return {each.name: each.attr for each in op.attributes}


def unmasked(x: Tensor) -> tuple[Picked, Tensor] | None:
    """The mask and the tensor `y` for which `x` is `y[mask]`, if that needs no picking."""
    builder = current_trace().builder
    if x.builder is not builder or not x.shape or type(x.shape[0]) is int:
        return None
    known: dict[ir.Value, Value] = {}
    steps: dict[ir.Value, Any] = {}
    picked = None
    pending = [(x.handle, False)]
    while pending:
        value, is_ready = pending.pop()
        op = _producer(value)
        if is_ready:
            steps[value] = op
        elif value in known or value in steps:
            continue
        elif found := builder.memo.get(("unmasked", value)):
            if picked is not None and found[0] is not picked:
                return None
            picked, known[value] = found
        elif op is not None and op.name in _ELEMENTWISE:
            pending += [(value, True), *((operand, False) for operand in op.operands)]
        elif op is not None and op.name == "dh.broadcast" and _is_same_in_all_rows(op, x.ndim):
            steps[value] = op
        else:
            return None
    if picked is None:
        return None

    shape = picked.mask.shape + x.shape[1:]
    if steps:
        known = {value: _only_picked(each, picked, shape) for value, each in known.items()}
    for value, op in steps.items():
        redone = _redo(op, shape, known)
        known[value] = _only_picked(redone, picked, shape) if op.name == "dh.broadcast" else redone
    result = Tensor(builder, known[x.handle].handle, shape, x.dtype) if steps else known[x.handle]
    assert isinstance(result, Tensor)
    builder.memo["unmasked", x.handle] = (picked, result)
    return picked, result


def _only_picked(value: Value, picked: Picked, shape: Shape) -> Value:
    """As `derivatives.only_where`, for a value whose dtype only the IR knows."""
    if not derivatives.is_wanted():
        return value
    builder, kind = current_trace().builder, value.handle.type
    constant = Value(builder, builder.create("dh.stop_gradient", (value,), kind))
    condition = broadcast(picked.condition(len(shape)), shape)
    return Value(builder, builder.create("dh.select", (condition, value, constant), kind))


def _is_same_in_all_rows(broadcast: ir.Operation, rank: int) -> bool:
    shape = ir.RankedTensorType(broadcast.operands[0].type).shape
    return len(shape) < rank or bool(shape[0] == 1)


def _redo(op: ir.Operation, shape: Shape, known: dict[ir.Value, Value]) -> Value:
    builder = current_trace().builder
    if op.name == "dh.broadcast":
        sizes, dynamic = size_list(shape)
        operands, attributes = [Value(builder, op.operands[0]), *dynamic], {"static_sizes": sizes}
    else:
        operands, attributes = [known[operand] for operand in op.operands], _attributes(op)
    sizes = ir.RankedTensorType(shaped_type(shape, INT64)).shape
    element = ir.RankedTensorType(op.result.type).element_type
    kind = ir.RankedTensorType.get(sizes, element, loc=user_location())
    return Value(builder, builder.create(op.name, operands, kind, attributes, op.location))
