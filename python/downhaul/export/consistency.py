"""Checks that a manifest agrees with itself and with the MLIR module, before anything uses it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from downhaul._mlir import ir
from downhaul.errors import FormatError
from downhaul.export import aliasing, constants, formulas, modules
from downhaul.export.description import (
    Computed,
    Constant,
    Constraint,
    Description,
    Extent,
    Form,
    Formula,
    Function,
    Input,
    Kind,
    Leaf,
    Nest,
    Output,
    Result,
    View,
)
from downhaul.export.typed_json import quoted, unknown
from downhaul.export.weights import Weight
from downhaul.runtime import compiler
from downhaul.runtime.signature import shape_and_dtype


def check(description: Description, weights: Sequence[Weight], module: ir.Module) -> None:
    _refuse_repeats("weights", (weight.name for weight in weights))
    _refuse_repeats("functions", (function.symbol for function in description.functions))
    named = {weight.name: weight for weight in weights}
    for name in description.buffers:
        _require(name in named, f"the buffer {quoted(name)} is none of the weights")
    later = {function.symbol for function in description.functions}
    _require(bool(description.entries), "the program has no entry")
    for symbol in (*description.entries, *description.alternatives):
        _require(symbol in later, f"there is no function {quoted(symbol)}")
    with compiler.lock:
        symbols = ir.SymbolTable(module.operation)
        for function in description.functions:
            later.remove(function.symbol)
            try:
                _check_function(function, later)
                _check_against_graph(function, named, symbols)
            except FormatError as error:
                raise FormatError(f"in the function {quoted(function.symbol)}, {error}") from None


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise FormatError(problem)


def _refuse_repeats(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).most_common(1):
        _require(count == 1, f"{count} {what} have the name {quoted(name)}")


def _item[T](items: Sequence[T], index: int, what: str) -> T:
    _require(0 <= index < len(items), f"there is no {what} {index}")
    return items[index]


def _same_count(items: Sized, count: int, what: str) -> None:
    _require(len(items) == count, f"the number of {what} is {len(items)}, not {count}")


def _records(value: Any) -> Iterator[Any]:
    """All the records under a value, outermost first."""
    pending = [value]
    for each in pending:
        pending += (part for part in each if isinstance(part, tuple))
        if type(each) is not tuple:
            yield each


def _check_function(function: Function, later: set[str]) -> None:
    for record in _records(function):
        _check_record(record, function)
    for index, formula in enumerate(function.formulas):
        _check_formula(formula, index, function.arguments)
    nests = tuple(parameter.nest for parameter in function.parameters)
    _same_count(function.arguments, _leaf_count(nests), "arguments")
    _same_count(function.results, _leaf_count(function.returned), "results")
    _same_count(function.example_shapes, len(function.arguments), "example shapes")
    for leaf, shape in zip(function.arguments, function.example_shapes, strict=True):
        _same_count(shape, len(leaf.shape), f"example sizes of {quoted(leaf.name)}")
    numbers = sum(leaf.form is Form.NUMBER for leaf in function.arguments)
    _same_count(function.example_numbers, numbers, "example numbers")
    for call in function.calls:
        _require(call.function in later, f"the callee {quoted(call.function)} does not follow it")


def _leaf_count(nests: Nest | tuple[Nest, ...]) -> int:
    return sum(type(each) is Nest and each.kind is Kind.LEAF for each in _records(nests))


def _check_record(record: Any, function: Function) -> None:
    match record:
        case Constant():
            constants.value_of(record)
        case Computed(formula=index) | Constraint(formula=index):
            _item(function.formulas, index, "formula")
        case Leaf(name, form, dtype, _, value):
            constants.dtype_of(dtype)
            is_number = form is Form.NUMBER
            _require(is_number == (value is not None), f"{quoted(name)} has the wrong form")
        case Nest(kind, _, keys, children, constant):
            _require((kind is Kind.CONSTANT) == (constant is not None), "a nest has the wrong kind")
            if keys or kind not in (Kind.TUPLE, Kind.LIST):
                _same_count(keys, len(children), "a container's keys")
        case Output(_, shape, order):
            _require(sorted(order) == [*range(len(shape))], f"{[*order]} is no order of axes")
        case Result(leaf, output, argument) if leaf.value is None:
            _require((output is None) != (argument is None), f"{quoted(leaf.name)} has no place")
            if output is not None:
                _item(function.outputs, output, "output")
            if argument is not None:
                _item(function.arguments, argument, "argument")
        case View(operation) if operation not in aliasing.VIEWS:
            raise unknown(f"a result is the view {quoted(operation)}")


def _check_formula(formula: Formula, index: int, arguments: Sequence[Leaf]) -> None:
    match formula:
        case Formula("constant", (), Constant()):
            pass
        case Formula("size", (argument, axis), None):
            _item(_item(arguments, argument, "argument").shape, axis, "axis")
        case Formula("number", (argument,), None):
            is_number = _item(arguments, argument, "argument").form is Form.NUMBER
            _require(is_number, f"formula {index} takes an array for a number")
        case Formula(operation, operands, None) if operation in formulas.FUNCTIONS:
            _require(all(0 <= x < index for x in operands), f"formula {index} uses a later one")
        case _:
            raise unknown(f"formula {index} is a form of {quoted(formula.operation)}")


def _check_against_graph(
    function: Function, weights: Mapping[str, Weight], symbols: ir.SymbolTable
) -> None:
    is_named = function.symbol.isascii() and function.symbol in symbols
    op = symbols[function.symbol].operation if is_named else None
    if op is None or op.name != "func.func" or len(op.regions[0].blocks) != 1:
        raise FormatError("the graph has no body for it")
    signature = ir.FunctionType(ir.TypeAttr(op.attributes["function_type"]).value)
    _same_count(function.inputs, len(signature.inputs), "the manifest's inputs")
    in_place = set()
    for each, kind in zip(function.inputs, signature.inputs, strict=True):
        _check_input(each, kind, function, weights)
        if not ir.RankedTensorType.isinstance(kind):
            in_place.add(each.argument)
    returned = [(f"output {at}", x.dtype, x.shape) for at, x in enumerate(function.outputs)]
    returned += [
        (f"the argument {quoted(leaf.name)}", leaf.dtype, leaf.shape)
        for index, leaf in enumerate(function.arguments)
        if leaf.is_written and index not in in_place
    ]
    _same_count(returned, len(signature.results), "the manifest's outputs")
    for described, kind in zip(returned, signature.results, strict=True):
        _check_type(*described, kind)
    declared = {call.declaration for call in function.calls}
    called = {modules.callee_of(call) for call in modules.calls_in(op)}
    _require(called == declared, "the graph makes other calls than the manifest lists")


def _check_input(
    given: Input, kind: ir.Type, function: Function, weights: Mapping[str, Weight]
) -> None:
    match given:
        case Input(int(index), None, None):
            leaf = _item(function.arguments, index, "argument")
            _require(leaf.form is not Form.NUMBER, f"{quoted(leaf.name)} is passed as an array")
            _check_type(f"the argument {quoted(leaf.name)}", leaf.dtype, leaf.shape, kind)
        case Input(None, str(name), None):
            _require(name in weights, f"there is no weight {quoted(name)}")
            weight = weights[name]
            _check_type(f"the weight {quoted(name)}", weight.dtype, weight.shape, kind)
        case Input(None, None, int(index)):
            _item(function.formulas, index, "formula")
            is_scalar = ir.RankedTensorType.isinstance(kind) and not ir.ShapedType(kind).rank
            _require(is_scalar, f"formula {index} is a number, but {kind} in the graph")
        case _:
            raise FormatError("an input is not exactly one of an argument, a weight and a formula")


def _check_type(what: str, dtype: str, shape: Sequence[Extent | None], kind: ir.Type) -> None:
    expected = constants.dtype_of(dtype)
    sizes, element = shape_and_dtype(kind) or ((), None)
    pairs = zip(shape, sizes, strict=False)
    fits = all(size in (-1, extent) for extent, size in pairs if isinstance(extent, int))
    if element is None or element != expected or len(shape) != len(sizes) or not fits:
        written = ",".join(str(x) if isinstance(x, int) else "?" for x in shape[:64])
        raise FormatError(f"{what} is {dtype}[{written}] in the manifest, but {kind} in the graph")
