"""Runs a program by copying its ops into the trace that is under way.

Its constraints become that trace's guards and its weights that trace's inputs, so all that
compiles a traced function also compiles a program: for any strides, sizes, transform and target.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from downhaul._mlir import ir
from downhaul.errors import ShapeError, UnsupportedError
from downhaul.export import aliasing, constants, modules, signatures
from downhaul.export.description import Call, Extent, Form, Function, Input, Leaf
from downhaul.export.formulas import Values
from downhaul.export.front_ends import Held, Library
from downhaul.numpy.operands import to_tensor
from downhaul.tracing import levels, regions
from downhaul.tracing.builder import (
    DYNAMIC,
    ELEMENT_NAMES,
    Value,
    parsed_attribute,
    parsed_type,
    shaped_type,
    string_attribute,
)
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.regions import Region
from downhaul.tracing.sizes import INT64, DType
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, emit
from downhaul.tracing.trace import current_trace

_LOOPS = ("dh.for", "dh.while")
_TERMINATORS = ("func.return", "dh.yield")


def result_type(dtype: str, shape: Sequence[Extent | None], values: Values) -> ir.Type:
    sizes = tuple(DYNAMIC if extent is None else values.size(extent) for extent in shape)
    return shaped_type(sizes, constants.dtype_of(dtype))


def result_tensor(
    value: Value, dtype: str, shape: Sequence[Extent | None], values: Values, library: Library
) -> Tensor:
    """A value of that type, with symbols for the sizes that depend on data."""

    def measured(axis: int) -> Any:
        attributes = {"axis": parsed_attribute(f"{axis} : i64")}
        builder = current_trace().builder
        size = Value(builder, builder.create("dh.dim", [value], parsed_type("index"), attributes))
        return library.data_size(emit("dh.from_size", [size], (), INT64))

    sizes = tuple(measured(axis) if x is None else values.size(x) for axis, x in enumerate(shape))
    return Tensor(value.builder, value.handle, sizes, constants.dtype_of(dtype))


class Splice:
    """One call of a program."""

    def __init__(
        self,
        module: ir.Module,
        functions: Mapping[str, Function],
        weights: Mapping[str, np.ndarray[Any, Any]],
        library: Library,
    ) -> None:
        self._table = ir.SymbolTable(module.operation)
        self._functions = functions
        self._weights = weights
        self._library = library
        self._written: set[str] = set()
        self._call_count = 0

    def run(self, function: Function, arguments: Sequence[Held], values: Values) -> list[Held]:
        called = modules.reachable(self._functions, [function.symbol])
        inputs = [each for callee in called for each in callee.inputs]
        self._written = set(modules.written_weights(called))
        weights = {each.weight: self._weight(each.weight) for each in inputs if each.weight}
        aliasing.refuse_overlap(function.arguments, arguments, weights, self._written)
        if not all(each.is_differentiable for each in called) and levels.differentiating():
            raise UnsupportedError(
                f"the program {function.name} cannot be differentiated, as it does not have the "
                "original's rules for derivatives; export the derivative instead"
            )
        if any(each.draws for each in called):
            levels.batches_of_draw(function.name)
            for frame in levels.frames():
                frame.draws = True
            self._library.draw()

        # The copied ops write unseen by the tracer, so it is shown a write before and after them.
        written = [array for name, array in weights.items() if name in self._written]
        for array in written:
            array.write(array.read())
        results = self._finish(function, arguments, values, self._body(function, arguments, values))
        for array in written:
            array.write(_read_anew(array))
        return results

    def _weight(self, name: str) -> Array:
        real, scope, memo = self._weights[name], current_scope(), current_trace().root.memo
        if (Splice, id(real)) not in memo:
            source = scope.guards.constant(real, name)
            memo[Splice, id(real)] = scope.inputs.add_array(source, axes=[])
        array: Array = memo[Splice, id(real)]
        return array

    def _body(self, function: Function, arguments: Sequence[Held], values: Values) -> list[Value]:
        """The function's outputs, and then what its written arguments hold."""
        block = self._table[function.symbol].operation.regions[0].blocks[0]
        given, arrays = {}, []
        for each, parameter in zip(function.inputs, block.arguments, strict=True):
            is_array = not ir.RankedTensorType.isinstance(parameter.type)
            if is_array and each.weight in self._written:
                given[parameter] = self._weight(each.weight)._mutable()
                continue
            contents = self._input(each, parameter.type, arguments, values)
            if is_array:
                array = Array.holding(contents)
                arrays += [] if each.argument is None else [array]
                given[parameter] = array._mutable()
            else:
                given[parameter] = _restated(contents, contents.dtype, parameter.type)
        returned = self._copy(block, given, {x.declaration: x for x in function.calls}, values)
        kinds = [(each.dtype, each.shape) for each in function.outputs]
        kinds += [(each.dtype, each.shape) for each in function.arguments if each.is_written]
        returned += map(_read_anew, arrays)
        return [
            _restated(value, constants.dtype_of(dtype), result_type(dtype, shape, values))
            for value, (dtype, shape) in zip(returned, kinds, strict=False)
        ]

    def _input(
        self, each: Input, kind: ir.Type, arguments: Sequence[Held], values: Values
    ) -> Tensor:
        if each.weight is not None:
            array = self._weight(each.weight)
            return _read_anew(array) if each.weight in self._written else array.read()
        if each.formula is not None:
            element = str(ir.RankedTensorType(kind).element_type)
            dtype = next(dtype for dtype, name in ELEMENT_NAMES.items() if name == element)
            return to_tensor(values[each.formula], dtype)
        assert each.argument is not None
        contents: Tensor = arguments[each.argument].value.read()
        return contents

    def _finish(
        self, function: Function, arguments: Sequence[Held], values: Values, given: list[Value]
    ) -> list[Held]:
        """Writes to the arguments, and gives the results."""
        remaining = iter(given)
        outputs = [
            Array.holding(
                result_tensor(next(remaining), dtype, shape, values, self._library), order
            )
            for dtype, shape, order in function.outputs
        ]
        for leaf, held in zip(function.arguments, arguments, strict=True):
            if leaf.is_written:
                value = next(remaining)
                contents = Tensor(value.builder, value.handle, held.shape, held.dtype)
                # The first write gives an argument's own contents a new handle, which a copy lacks.
                is_own = isinstance(value, Tensor) and value is held.value.read()
                held.value.write(held.value.read() if is_own else contents)
        results = []
        for leaf, output, argument, views in function.results:
            if leaf.value is not None:
                results.append(Held(leaf.form, values[leaf.value.formula]))
                continue
            whole = outputs[output or 0] if argument is None else arguments[argument].value
            results.append(Held(leaf.form, aliasing.viewed(whole, views, values)))
        return results

    def _copy(
        self,
        block: ir.Block,
        known: dict[ir.Value, Value],
        calls: Mapping[str, Call],
        values: Values,
    ) -> list[Value]:
        """Copies a block's ops, and gives what its terminator does."""
        trace = current_trace()
        builder = trace.builder
        for each in block.operations:
            op = each.operation
            operands = [known[operand] for operand in op.operands]
            if op.name in _TERMINATORS:
                return operands
            trace.has_loops |= len(op.regions) > 0
            if op.name == "func.call":
                made = self._call(calls[modules.callee_of(op)], op, operands, values)
            elif calls and any(modules.calls_in(op)):
                made = self._copy_regions(op, operands, calls, values)
            else:
                copy = builder.copy(op, builder.handles(operands))
                made = [Value(builder, result) for result in copy.results]
            known.update(zip(op.results, made, strict=True))
        return []

    def _copy_regions(
        self, op: ir.Operation, operands: list[Value], calls: Mapping[str, Call], values: Values
    ) -> list[Value]:
        """Builds its regions anew, as the functions that they call take weights from outside."""
        if op.name == "dh.custom_vjp":
            raise UnsupportedError("a boundary cannot be inside the rule of a dh.custom_vjp")
        own = len(operands) - len(op.regions[0].blocks[0].arguments)
        first_carried = len(operands) - (len(op.results) if op.name in _LOOPS else 0)
        bodies = []
        for region in op.regions:
            bodies.append(body := Region(op.name in _LOOPS))
            block, given = region.blocks[0], {}
            with body.entered():
                for position, parameter in enumerate(block.arguments, own):
                    operand = operands[position]
                    if position >= first_carried:
                        operand = body.carry(Tensor(operand.builder, operand.handle, (), INT64))
                    given[parameter] = operand
                yielded: Any = self._copy(block, given, calls, values)
                body.end(yielded)
        attributes = {each.name: each.attr for each in _attributes(op)}
        types = [each.type for each in op.results]
        return regions.attach_op(op.name, operands[:own], bodies, types, attributes)

    def _call(
        self, call: Call, op: ir.Operation, operands: list[Value], outer: Values
    ) -> list[Value]:
        """Leaves the boundary in the graph, as a `dh.composite`."""
        function, remaining = self._functions[call.function], iter(operands)

        def argument(leaf: Leaf) -> Held:
            if leaf.value is not None:
                return Held(leaf.form, outer[leaf.value.formula])
            tensor = result_tensor(next(remaining), leaf.dtype, leaf.shape, outer, self._library)
            return Held(leaf.form, Array.holding(tensor))

        arguments = [*map(argument, call.arguments)]
        values = signatures.check(function, arguments)
        attributes = {
            "name": string_attribute(call.path),
            "dh.call": parsed_attribute(f"{self._call_count} : i64"),
            "dh.signature": string_attribute(signatures.written(function)),
        }
        self._call_count += 1
        region = Region()
        with region.entered():
            inside: Any = self._body(function, arguments, values)
            region.end(inside)
        types = [each.handle.type for each in inside]
        given = regions.attach_op("dh.composite", (), [region], types, attributes)
        results = self._finish(function, arguments, values, given)
        for leaf, held in zip(call.results, results, strict=True):
            _check_result(call.path, leaf, held, outer)
        taken = [each for each in results if each.form is not Form.NUMBER]
        taken += [y for x, y in zip(call.arguments, arguments, strict=True) if x.is_written]
        return [
            _restated(each.value.read(), each.dtype, result.type)
            for each, result in zip(taken, op.results, strict=True)
        ]


def _check_result(path: str, leaf: Leaf, held: Held, outer: Values) -> None:
    """A replacement may agree with the original only at some sizes."""
    if leaf.value is not None:
        fits = held.value == outer[leaf.value.formula]
    else:
        pairs = zip(leaf.shape, held.shape, strict=True)
        fits = all(extent is None or outer.size(extent) == size for extent, size in pairs)
    if not fits:
        found = signatures.described(held)
        raise ShapeError(f"{leaf.name} of {path!r} is {found}, which its caller does not take")


def _read_anew(array: Array) -> Tensor:
    array.storage.writes += 1
    return array.read()


def _restated(value: Value, dtype: DType, kind: ir.Type) -> Value:
    """With a type that says more or less of its sizes."""
    if value.handle.type == kind:
        return value
    builder, attributes = current_trace().builder, {"dtype": parsed_attribute(ELEMENT_NAMES[dtype])}
    return Value(builder, builder.create("dh.convert", [value], kind, attributes))


def _attributes(op: ir.Operation) -> Iterator[ir.NamedAttribute]:
    return (op.attributes[position] for position in range(len(op.attributes)))
