"""Sizes in the IR: static entries of an attribute, or `index` operands."""

from collections.abc import Sequence
from functools import reduce

from downhaul._mlir import ir
from downhaul.tracing.builder import Value, parsed_attribute, parsed_type, sizes_attribute
from downhaul.tracing.symbolic import Size, Symbol, SymbolicSize, simplified
from downhaul.tracing.trace import current_trace


def size_list(sizes: Sequence[Size]) -> tuple[ir.Attribute, list[Value]]:
    """The attribute and the operands of an op's list of sizes."""
    return sizes_attribute(sizes), [index_value(s) for s in sizes if type(s) is SymbolicSize]


def index_value(size: Size) -> Value:
    size = simplified(size)
    if not isinstance(size, SymbolicSize):
        return _create("arith.constant", value=f"{size} : index")
    terms = []
    for monomial, coefficient in size.terms.items():
        factors = [_symbol_value(factor) for factor in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.append(index_value(abs(coefficient)))
        terms.append((coefficient < 0, reduce(lambda a, b: _create("arith.muli", a, b), factors)))
    terms.sort(key=lambda term: term[0])
    total = index_value(0) if terms[0][0] else terms.pop(0)[1]
    for is_subtracted, term in terms:
        total = _create("arith.subi" if is_subtracted else "arith.addi", total, term)
    return total


def to_size(position: Value) -> Value:
    """A tensor of rank 0 as an `index`."""
    return _create("dh.to_size", position)


def _symbol_value(symbol: Symbol) -> Value:
    if symbol.axis_of:
        argument, axis = symbol.axis_of
        with current_trace().building(argument.value.builder):
            return _create("dh.dim", argument.value, axis=f"{axis} : i64")
    if symbol.quotient:
        return _create("arith.divui", *map(index_value, symbol.quotient))
    if type(symbol.number) is int:
        return index_value(symbol.number)
    memo = current_trace().builder.memo
    if symbol not in memo:
        memo[symbol] = to_size(symbol.number.as_tensor())
    value: Value = memo[symbol]
    return value


def _create(name: str, *operands: Value, **attributes: str) -> Value:
    builder, key = current_trace().builder, (name, operands, *attributes.values())
    # Made outside a transform, a size can serve a view that outlives it.
    while builder.frame and builder.parent and all(x.builder is not builder for x in operands):
        builder = builder.parent
    if key not in builder.memo:
        parsed = {label: parsed_attribute(text) for label, text in attributes.items()}
        handle = builder.create(name, operands, parsed_type("index"), parsed)
        builder.memo[key] = Value(builder, handle)
    value: Value = builder.memo[key]
    return value
