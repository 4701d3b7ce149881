"""Traces a function, and each call of a boundary in it, into an MLIR function of its own.

Each gets fresh symbols for its sizes, so that what it assumes of them is its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from downhaul._mlir import ir
from downhaul._native import StepKind
from downhaul.errors import UnsupportedError
from downhaul.export import aliasing, constants, modules, parameters
from downhaul.export.description import (
    Call,
    Form,
    Formula,
    Function,
    Input,
    Leaf,
    Output,
    Parameter,
    Result,
)
from downhaul.export.front_ends import Held, current_library, traced_value
from downhaul.export.ledger import Ledger, Ledgers, reaches_across
from downhaul.export.naming import Weights
from downhaul.export.nests import Parts
from downhaul.export.stores import Stores
from downhaul.tracing import trace
from downhaul.tracing.builder import Builder, Value, shaped_type, user_location
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.layout import Order
from downhaul.tracing.regions import MAX_NESTING
from downhaul.tracing.sizes import DType
from downhaul.tracing.storage import Array, Storage
from downhaul.tracing.symbolic import SymbolicSize, depends_on_data, simplified, symbol
from downhaul.tracing.tensor import Tensor
from downhaul.tracing.trace import current_trace


class Example(NamedTuple):
    """A leaf to trace with. For a `Form.NUMBER`, `sizes` holds its one value."""

    name: str
    form: Form
    dtype: DType
    sizes: tuple[Any, ...]
    is_symbolic: tuple[bool, ...]
    order: Order | None = None

    @staticmethod
    def like(name: str, held: Held) -> Example:
        sizes = [*map(simplified, [held.value] if held.form is Form.NUMBER else held.shape)]
        if depends_on_data(*sizes):
            raise UnsupportedError(
                f"{name} has a size that depends on data, so cannot cross a boundary"
            )
        known = tuple(map(traced_value, sizes))
        is_symbolic = tuple(type(size) is SymbolicSize for size in sizes)
        return Example(name, held.form, held.dtype, known, is_symbolic, held.order)


class Subject(NamedTuple):
    """What to trace, and the call to trace it with."""

    name: str
    call: Callable[..., Any]
    parameters: tuple[Parameter, ...]
    examples: Sequence[Example]
    # From `Parts`, if the user's own classes are at hand.
    originals: Sequence[Any] | None
    is_boundary: bool


class Recorded(NamedTuple):
    """A function, and what its caller needs in order to go on with results like eager's."""

    function: Function
    originals: Sequence[Any]
    orders: Sequence[Order]


class Recorder:
    """All the functions of one trace."""

    def __init__(self, weights: Weights, taken: Collection[str] = ()) -> None:
        self.module = ir.Module.create(user_location())
        self.functions: dict[str, Function] = {}
        self.weights = weights
        self.symbols = modules.unused_symbols(taken)
        self.scope, self.library = current_scope(), current_library()
        self.ledgers = Ledgers(self.scope)
        self.stores = Stores(self.scope, self.library)
        # The functions that are being traced, outermost first.
        self.open: list[_Recording] = []
        self.scope.prologue.listener = _refuse_draw
        self.library.allow_size_one()
        current_trace().root.memo[Recorder] = self

    @staticmethod
    def current() -> Recorder | None:
        return current_trace().root.memo.get(Recorder)

    def record(self, subject: Subject) -> Recorded:
        self.library.take_guards()
        self.open.append(recording := _Recording(self, subject, next(self.symbols)))
        try:
            with current_trace().building(recording.builder):
                recorded = recording.run()
        finally:
            self.open.pop().builder.is_open = False
        self.functions[recorded.function.symbol] = recorded.function
        return recorded

    def weight_name(self, argument: trace.Input) -> str:
        source, offset = self.scope.inputs.addresses[argument.index]
        array = source.value
        if not isinstance(array, np.ndarray):
            raise UnsupportedError(f"cannot export {source.name}, as it is no array on the CPU")
        if argument.name != source.name:
            array = _base(array, offset, int(argument.shape[0]))
        return self.weights.name_of(array, argument.name)


class _FunctionBuilder(Builder):
    """Takes from around it only the inputs of the trace, which are weights and numbers."""

    name: str

    def _capture(self, value: Value) -> ir.Value:
        if value.builder is not current_trace().root:
            raise reaches_across(self.name, "a traced value")
        return super()._capture(value)


class _Recording:
    def __init__(self, recorder: Recorder, subject: Subject, symbol: str) -> None:
        parent = current_trace().builder
        if parent.depth >= MAX_NESTING - 1:
            raise UnsupportedError(f"boundaries are nested more than {MAX_NESTING - 2} deep")
        self._recorder = recorder
        self._subject = subject
        self._symbol = symbol
        self._operation = modules.add_function(recorder.module, symbol)
        block = self._operation.regions[0].blocks.append()
        self.builder = _FunctionBuilder(recorder.module, block, parent)
        self.builder.name = subject.name
        self.ledger = Ledger(subject.name, recorder.ledgers)
        # By their declarations. Some may be in a body that was traced and then dropped.
        self.calls: dict[str, Call] = {}
        self._inputs: list[Input] = []
        self._tensors: list[trace.Input] = []
        self._outputs: list[tuple[Tensor, Order]] = []

    def run(self) -> Recorded:
        recorder, subject, inputs = self._recorder, self._subject, self._recorder.scope.inputs
        earlier_state, inputs.random_state = inputs.random_state, []
        questions, stores = current_trace().derivative_questions, recorder.stores.pending()
        arguments = [self._argument(*each) for each in enumerate(subject.examples)]
        results = self._call([*map(recorder.library.made, arguments)])
        parts = Parts(recorder.library.is_leaf, subject.name if subject.is_boundary else None)
        returned = parts.add(results, "result")
        recorder.library.take_guards()
        held = [each for each in map(recorder.library.held, parts.leaves) if each]
        described = self._results(parts.names, held, arguments)
        written = [each.value.read() for each in arguments if _is_written(each)]
        recorder.stores.settle(stores)
        if len(recorder.open) == 1:
            recorder.stores.refuse_others()
        calls = self._close([*(tensor for tensor, _ in self._outputs), *written])
        draws = bool(inputs.random_state)
        inputs.random_state = inputs.random_state or earlier_state

        examples = subject.examples
        numbers = (constants.constant_of(x.sizes[0]) for x in examples if x.form is Form.NUMBER)
        leaves = tuple(
            self.leaf(example.name, each, _is_written(each))
            for example, each in zip(examples, arguments, strict=True)
        )
        outputs = tuple(
            Output(x.dtype.name, self._extents(x.shape), tuple(order)) for x, order in self._outputs
        )
        is_torch = recorder.library.is_torch
        function = Function(
            symbol=self._symbol,
            name=subject.name,
            parameters=subject.parameters,
            arguments=leaves,
            example_shapes=tuple(() if x.form is Form.NUMBER else x.sizes for x in examples),
            example_numbers=tuple(filter(None, numbers)),
            inputs=(*self._inputs, *map(self._captured, self.builder.captures)),
            formulas=tuple(self.ledger.formulas),
            constraints=tuple(self.ledger.constraints),
            outputs=outputs,
            returned=returned,
            results=described,
            calls=calls,
            draws=draws,
            is_torch=is_torch,
            is_differentiable=not is_torch and current_trace().derivative_questions == questions,
        )
        return Recorded(function, parts.originals, [each.order for each in held])

    def leaf(self, name: str, held: Held, is_written: bool = False) -> Leaf:
        value = self.ledger.computed(held.value) if held.form is Form.NUMBER else None
        return Leaf(name, held.form, held.dtype.name, self._extents(held.shape), value, is_written)

    def _extents(self, shape: Any) -> tuple[Any, ...]:
        return tuple(None if depends_on_data(x) else self.ledger.extent(x) for x in shape)

    def _argument(self, index: int, example: Example) -> Held:
        name, form, dtype, sizes, is_symbolic, order = example
        if form is Form.NUMBER:
            number = self.ledger.variable(name, sizes[0], Formula("number", (index,)))
            return Held(form, symbol(number, is_size=False) if is_symbolic[0] else number)
        variables = {
            axis: symbol(
                self.ledger.variable(f"{name}.shape[{axis}]", size, Formula("size", (index, axis)))
            )
            for axis, size in enumerate(sizes)
            if is_symbolic[axis]
        }
        shape = tuple(variables.get(axis, size) for axis, size in enumerate(sizes))
        handle = self.builder.block.add_argument(shaped_type(shape, dtype), user_location())
        tensor = Tensor(self.builder, handle, shape, dtype)
        self._inputs.append(Input(argument=index))
        self._tensors.append(trace.Input(index, name, shape, dtype, (), tensor))
        for axis, size in variables.items():
            (variable,) = size.symbols()
            variable.axis_of = self._tensors[-1], axis
        return Held(form, Array.holding(tensor, order))

    def _call(self, leaves: list[Any]) -> Any:
        subject = self._subject
        args, kwargs = parameters.build(subject.parameters, leaves, subject.originals)

        def contents() -> tuple[Any, ...]:
            parts = Parts(self._recorder.library.is_parameter)
            return parts.add((args, kwargs), "an argument"), [*map(id, parts.leaves)]

        before = contents()
        results = subject.call(*args, **kwargs)
        if contents() != before:
            raise UnsupportedError(
                f"cannot export {subject.name}, as it changes a container or object among its "
                "arguments; return the new value instead"
            )
        return results

    def _results(
        self, names: Sequence[str], held: Sequence[Held], arguments: Sequence[Held]
    ) -> tuple[Result, ...]:
        owners = {x.value.storage: i for i, x in enumerate(arguments) if x.form is Form.ARRAY}
        uses = Counter(each.value.storage for each in held if each.form is Form.ARRAY)
        shared: dict[Storage, int] = {}
        results = []
        for name, each in zip(names, held, strict=True):
            result = Result(self.leaf(name, each))
            if each.form is not Form.NUMBER:
                storage = each.value.storage
                is_alias = storage in owners or (uses[storage] > 1 and not storage.input)
                is_alias &= each.form is Form.ARRAY
                views = aliasing.views_of(each.value, self.ledger) if is_alias else None
                if views is None:
                    result = result._replace(output=self._output(each.value))
                elif storage in owners:
                    result = result._replace(argument=owners[storage], views=views)
                else:
                    if storage not in shared:
                        shared[storage] = self._output(storage.root)
                    result = result._replace(output=shared[storage], views=views)
            results.append(result)
        return tuple(results)

    def _output(self, array: Array) -> int:
        self._outputs.append((array.read(), Held(Form.ARRAY, array).order))
        return len(self._outputs) - 1

    def _close(self, returned: Sequence[Tensor]) -> tuple[Call, ...]:
        """Ends the MLIR function, and gives the calls that it makes."""
        self.builder.create("func.return", returned, None)
        for each in self._tensors:
            each.settle()
        block = self.builder.block
        end = block.operations[len(block.operations) - 1]
        modules.set_type(self._operation, block.arguments, end.operands)
        made = list(modules.calls_in(self._operation)) if self.calls else []
        for call in made:
            modules.declare(self._recorder.module, call)
        return tuple(self.calls[modules.callee_of(call)] for call in made)

    def _captured(self, value: Value) -> Input:
        """What an argument of the function that stands for an input of the trace is given."""
        handle, recorder = value.handle, self._recorder
        if not ir.BlockArgument.isinstance(handle):
            # What a weight held before its first write.
            handle = handle.owner.operands[0]
        argument = current_trace().inputs[ir.BlockArgument(handle).arg_number]
        source, _ = recorder.scope.inputs.addresses[argument.index]
        if source in recorder.ledgers.owners:
            return Input(formula=self.ledger.index_of(source))
        is_written = False
        if value is argument.value and (
            write := current_trace().memories[value].storage.last_write
        ):
            is_written = write[0].is_within(self.builder)
        return Input(weight=recorder.weight_name(argument), is_written=is_written)


def _base(array: np.ndarray[Any, Any], offset: int, size: int) -> np.ndarray[Any, Any]:
    """The vector in which arrays overlap. It starts `offset` bytes from one of them."""
    as_vector = np.lib.stride_tricks.as_strided
    start = as_vector(array, (2,), (offset,))[1:]
    return as_vector(start, (size,), (array.itemsize,))


def _is_written(argument: Held) -> bool:
    return argument.form is Form.ARRAY and argument.value.storage.writes > 0


def _refuse_draw(target: Source | str, kind: StepKind, operands: Any, constant: Any) -> None:
    if isinstance(target, Source) and target.name:
        raise UnsupportedError(
            f"cannot export {target.name}, which needs Python at each call; use dh.random, or pass "
            "the random numbers in"
        )
