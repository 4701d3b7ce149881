"""Checks that a manifest agrees with itself and with the MLIR module, before anything uses it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from downhaul._mlir import ir
from downhaul.errors import FormatError
from downhaul.export import aliasing, constants, formulas, modules, nests
from downhaul.export.description import (
    Call,
    Computed,
    Constant,
    Constraint,
    Description,
    Form,
    Formula,
    Function,
    Input,
    Kind,
    Leaf,
    Nest,
    Output,
    Parameter,
    Result,
    View,
)
from downhaul.export.rehearsal import Rehearsal
from downhaul.export.typed_json import quoted, unknown
from downhaul.export.weights import Weight
from downhaul.runtime import compiler
from downhaul.runtime.signature import shape_and_dtype
from downhaul.tracing.capture.program import MAX_NESTING

# How often, on average, one call of a program may go through each call that the manifest lists.
_MOST_REPEATS = 100
_NO_FIELDS = ("__class__", "__dict__", "__weakref__")


def check(description: Description, weights: Sequence[Weight], module: ir.Module) -> None:
    _refuse_repeats("weights", (weight.name for weight in weights))
    _refuse_repeats("functions", (function.symbol for function in description.functions))
    named = {weight.name: weight for weight in weights}
    for name in description.buffers:
        _require(name in named, f"the buffer {quoted(name)} is none of the weights")
    later = {function.symbol: function for function in description.functions}
    _require(bool(description.entries), "the program has no entry")
    for symbol in (*description.entries, *description.alternatives):
        _require(symbol in later, f"there is no function {quoted(symbol)}")
    with compiler.lock:
        symbols = ir.SymbolTable(module.operation)
        for function in description.functions:
            del later[function.symbol]
            try:
                _check_function(function, later)
                example = Rehearsal(function)
                _check_against_graph(function, example, named, symbols)
                _check_results(function, example)
            except FormatError as error:
                raise FormatError(f"in the function {quoted(function.symbol)}, {error}") from None
    _check_call_tree(description.functions)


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


def _check_function(function: Function, later: Mapping[str, Function]) -> None:
    for record in _records(function):
        _check_record(record, function)
    for index, formula in enumerate(function.formulas):
        _check_formula(formula, index, function.arguments)
    _check_parameters(function.parameters)
    leaves = sum(nests.leaf_count(parameter.nest) for parameter in function.parameters)
    _same_count(function.arguments, leaves, "arguments")
    _same_count(function.results, nests.leaf_count(function.returned), "results")
    _same_count(function.example_shapes, len(function.arguments), "example shapes")
    for leaf, shape in zip(function.arguments, function.example_shapes, strict=True):
        _same_count(shape, len(leaf.shape), f"example sizes of {quoted(leaf.name)}")
    _require(all("\0" not in x.location for x in function.constraints), "a location is no path")
    numbers = sum(leaf.form is Form.NUMBER for leaf in function.arguments)
    _same_count(function.example_numbers, numbers, "example numbers")
    for call in function.calls:
        _require(call.function in later, f"the callee {quoted(call.function)} does not follow it")
        _check_call(call, later[call.function])


def _check_parameters(parameters: Sequence[Parameter]) -> None:
    """The example's call must be one that they take, with the leaves in the same order."""
    _refuse_repeats("parameters", (each.name for each in parameters))
    may_be_positional = takes_next = True
    for name, is_positional, nest, is_optional, is_keyword, is_omitted in parameters:
        is_by_position = not (is_keyword or is_omitted)
        takes_next &= is_positional and is_by_position
        is_placed = is_positional <= may_be_positional and is_by_position <= takes_next
        _require(is_placed, f"the parameter {quoted(name)} is out of order")
        may_be_positional = is_positional
        has_default = is_optional and not nests.leaf_count(nest)
        _require(has_default or not (is_optional or is_omitted), f"{quoted(name)} has no default")


def _check_call(call: Call, callee: Function) -> None:
    def kinds(leaves: Iterable[Leaf]) -> list[tuple[bool, str, int]]:
        return [(leaf.form is Form.NUMBER, leaf.dtype, len(leaf.shape)) for leaf in leaves]

    fits = kinds(call.arguments) == kinds(callee.arguments)
    fits &= kinds(call.results) == kinds(each.leaf for each in callee.results)
    _require(fits, f"the call of {quoted(call.path)} does not fit its callee")


def _check_call_tree(functions: Sequence[Function]) -> None:
    """Each call is copied in, so functions that share callees could take exponential time."""
    limit = _MOST_REPEATS * sum(len(function.calls) for function in functions)
    counts: dict[str, int] = {}
    depths: dict[str, int] = {}
    for function in reversed(functions):
        callees = [call.function for call in function.calls]
        counts[function.symbol] = count = sum(1 + counts[each] for each in callees)
        depths[function.symbol] = depth = max((1 + depths[each] for each in callees), default=0)
        _require(depth <= MAX_NESTING, f"calls are nested more than {MAX_NESTING} deep")
        _require(count <= limit, f"{quoted(function.symbol)} makes more than {limit:,} calls")


def _check_results(function: Function, example: Rehearsal) -> None:
    for leaf, output, argument, views in function.results:
        example.check_leaf(leaf)
        if leaf.value is not None:
            continue
        whole = function.outputs[output or 0] if argument is None else function.arguments[argument]
        is_array = argument is None or function.arguments[argument].form is not Form.NUMBER
        rank, dtype = len(views[-1].shape if views else whole.shape), whole.dtype
        for view in views:
            _require(None not in example.shape(dtype, view.shape), "a view has no shape")
            if view.operation in ("real", "imag"):
                dtype = constants.dtype_of(dtype).type(0).real.dtype.name
        fits = is_array and (dtype, rank) == (leaf.dtype, len(leaf.shape))
        _require(fits, f"{quoted(leaf.name)} is not of the type of what it returns")


def _check_record(record: Any, function: Function) -> None:
    match record:
        case Constant():
            constants.value_of(record)
        case Computed(formula=index) | Constraint(formula=index):
            _item(function.formulas, index, "formula")
        case Leaf(name, form, dtype, shape, value, is_written):
            constants.dtype_of(dtype)
            fits = (form is Form.NUMBER) == (value is not None)
            fits &= form is Form.ARRAY or not (shape or is_written)
            _require(fits, f"{quoted(name)} has the wrong form")
        case Nest():
            _check_nest(record)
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


def _check_nest(nest: Nest) -> None:
    fits = (nest.kind is Kind.CONSTANT) == (nest.constant is not None)
    fits &= nest.kind not in (Kind.LEAF, Kind.CONSTANT) or not nest.children
    _require(fits, "a nest has the wrong kind")
    keys, is_sequence = [*map(constants.value_of, nest.keys)], nest.kind in (Kind.TUPLE, Kind.LIST)
    if keys or not is_sequence:
        _same_count(keys, len(nest.children), "a container's keys")
    if is_sequence:
        fits = keys == [*range(len(keys))]
    elif nest.kind is not Kind.DICT:
        fits = all(type(key) is str and key not in _NO_FIELDS for key in keys)
    _require(fits and len({*nest.keys}) == len(keys), "a container has the wrong keys")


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
    function: Function, example: Rehearsal, weights: Mapping[str, Weight], symbols: ir.SymbolTable
) -> None:
    is_named = function.symbol.isascii() and function.symbol in symbols
    op = symbols[function.symbol].operation if is_named else None
    if op is None or op.name != "func.func" or len(op.regions[0].blocks) != 1:
        raise FormatError("the graph has no body for it")
    signature = ir.FunctionType(ir.TypeAttr(op.attributes["function_type"]).value)
    _same_count(function.inputs, len(signature.inputs), "the manifest's inputs")
    in_place = []
    for each, kind in zip(function.inputs, signature.inputs, strict=True):
        _check_input(each, kind, function, example, weights)
        if each.argument is not None and not ir.RankedTensorType.isinstance(kind):
            in_place.append(each.argument)
    written = [index for index, leaf in enumerate(function.arguments) if leaf.is_written]
    is_in_order = in_place == written[len(written) - len(in_place) :]
    _require(is_in_order, "the graph writes other arguments than the manifest says")
    returned = [(f"output {at}", x.dtype, x.shape) for at, x in enumerate(function.outputs)]
    returned += [
        (f"the argument {quoted(leaf.name)}", leaf.dtype, leaf.shape)
        for leaf in (function.arguments[index] for index in written[: len(written) - len(in_place)])
    ]
    _same_count(returned, len(signature.results), "the manifest's outputs")
    for (what, dtype, shape), kind in zip(returned, signature.results, strict=True):
        _require(ir.RankedTensorType.isinstance(kind), f"{what} is {kind} in the graph")
        _check_type(what, dtype, example.shape(dtype, shape), kind)
    _require(function.draws or not modules.has_hidden_draws(op), "the graph has unlisted draws")
    made = [*modules.calls_in(op)]
    is_listed = [*map(modules.callee_of, made)] == [call.declaration for call in function.calls]
    _require(is_listed, "the graph makes other calls than the manifest lists")
    for call, each in zip(function.calls, made, strict=True):
        written_leaves = (leaf for leaf in call.arguments if leaf.is_written)
        _check_leaves(call.arguments, each.operands, example)
        _check_leaves([*call.results, *written_leaves], each.results, example)


def _check_leaves(leaves: Sequence[Leaf], values: Sequence[ir.Value], example: Rehearsal) -> None:
    """Those that a call takes or gives."""
    for leaf in leaves:
        example.check_leaf(leaf)
    arrays = [leaf for leaf in leaves if leaf.value is None]
    _same_count(arrays, len(values), "a call's arrays")
    for (name, _, dtype, shape, *_), value in zip(arrays, values, strict=True):
        _require(ir.RankedTensorType.isinstance(value.type), f"a call has a {value.type}")
        _check_type(f"{quoted(name)} of a call", dtype, example.shape(dtype, shape), value.type)


def _check_input(
    given: Input,
    kind: ir.Type,
    function: Function,
    example: Rehearsal,
    weights: Mapping[str, Weight],
) -> None:
    match given:
        case Input(int(index), None, None):
            leaf = _item(function.arguments, index, "argument")
            _require(leaf.form is not Form.NUMBER, f"{quoted(leaf.name)} is passed as an array")
            shape = function.example_shapes[index]
            _check_type(f"the argument {quoted(leaf.name)}", leaf.dtype, shape, kind)
        case Input(None, str(name), None):
            _require(name in weights, f"there is no weight {quoted(name)}")
            weight = weights[name]
            _check_type(f"the weight {quoted(name)}", weight.dtype, weight.shape, kind)
        case Input(None, None, int(index)):
            _item(function.formulas, index, "formula")
            example.number(index)
            found = shape_and_dtype(kind) if ir.RankedTensorType.isinstance(kind) else None
            is_scalar = found is not None and not found[0]
            _require(is_scalar, f"formula {index} is a number, but {kind} in the graph")
        case _:
            raise FormatError("an input is not exactly one of an argument, a weight and a formula")


def _check_type(what: str, dtype: str, shape: Sequence[int | None], kind: ir.Type) -> None:
    expected = constants.dtype_of(dtype)
    sizes, element = shape_and_dtype(kind) or ((), None)
    pairs = zip(shape, sizes, strict=False)
    fits = all(size in (-1, extent) for extent, size in pairs if isinstance(extent, int))
    if element is None or element != expected or len(shape) != len(sizes) or not fits:
        written = ",".join(str(x) if isinstance(x, int) else "?" for x in shape[:64])
        raise FormatError(f"{what} is {dtype}[{written}] in the manifest, but {kind} in the graph")
