"""PyTorch's symbolic numbers and the tracer's, each in terms of the other."""

import operator
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from downhaul.errors import TraceError
from downhaul.torch.values.data_numbers import NEEDS_DATA, DataNumber
from downhaul.torch.values.expressions import evaluate
from downhaul.tracing import data_sizes, layout, polynomials, primitives
from downhaul.tracing.capture.numbers import Number, as_number
from downhaul.tracing.layout import Order
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import Shape, Size
from downhaul.tracing.symbolic import (
    Symbol,
    SymbolicSize,
    depends_on_data,
    same,
    simplified,
    symbol,
)
from downhaul.tracing.tensor import Tensor
from downhaul.tracing.trace import current_trace

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# Stands for a size that depends on data, where strides are ordered.
_LARGE = 2**20


class Symbols:
    def __init__(self) -> None:
        self.environment = ShapeEnv()
        # The `Size`, `Number` or `DataNumber` of each sympy symbol.
        self._values: dict[Any, Any] = {}
        self._of_factors: dict[Symbol, Any] = {}
        self._sizes: dict[Any, Size] = {}
        self._guard_count = 0
        self._checked: set[Any] = set()

    def size_of(self, size: Any) -> Size:
        if type(size) is int:
            return size
        expression = size.node.expr
        if expression not in self._sizes:
            value_of = self._as_size if expression.is_polynomial() else self._as_number
            self._sizes[expression] = _as_size(evaluate(expression, value_of))
        return simplified(self._sizes[expression])

    def shape_of(self, tensor: torch.Tensor) -> Shape:
        return tuple(map(self.size_of, tensor.shape))

    def number_of(self, number: Any) -> Any:
        """A Python number, a size, a `Number`, or a `DataNumber` if it depends on data."""
        return evaluate(number.node.expr, self._as_number) if type(number) in SYMBOLIC else number

    def scalar_of(self, number: Any) -> Any:
        """As a decomposition takes it."""
        value = self.number_of(number)
        if type(value) is not SymbolicSize and isinstance(value, DataNumber | RuntimeNumber):
            return value.as_tensor()
        return value

    def is_known(self, size: Any) -> bool:
        return type(size) is int or self._values.keys() >= size.node.expr.free_symbols

    def learn(self, size: Any, value: Size) -> None:
        """Gives its value to a size that a fake op has just made up."""
        if not self.is_known(size) and size.node.expr.is_Symbol:
            self._values[size.node.expr] = value
            for factor in value.symbols() if isinstance(value, SymbolicSize) else ():
                if same(value, SymbolicSize({(factor,): 1})):
                    self._of_factors.setdefault(factor, size)

    def order_of(self, tensor: torch.Tensor) -> Order:
        shape, strides = (tuple(map(self._hint, each)) for each in (tensor.shape, tensor.stride()))
        return layout.memory_order(shape, strides)

    def to_torch(self, value: Any) -> Any:
        """The reverse of `number_of`."""
        if type(value) is DataNumber:
            kind = {"b": "bool", "i": "int", "f": "float"}[value.as_tensor().dtype.kind]
            made = getattr(self.environment, f"create_unbacked_sym{kind}")()
            (unknown,) = made.node.expr.free_symbols
            self._values[unknown] = value + 0 if kind == "bool" else value
            return made
        if type(value) is Number:
            return self._backed(value, value.source.value, is_size=False)
        if not issubclass(type(value), RuntimeNumber):
            return value
        size = simplified(symbol(value, is_size=False))
        if not isinstance(size, SymbolicSize):
            return size
        return polynomials.evaluate(size.terms, self._of_factor)

    def take_guards(self) -> None:
        """Guards what PyTorch has assumed, and has compiled code check what no guard can see."""
        guards = self.environment.guards
        while self._guard_count < len(guards):
            self._guard_count += 1
            holds = evaluate(guards[self._guard_count - 1].expr, self._as_number)
            assert holds
        if self.environment.num_deferred_runtime_asserts > len(self._checked):
            for assertions in self.environment.deferred_runtime_asserts.values():
                for each in assertions:
                    self._check(each)

    def guard(self, expression: Any) -> None:
        """Guards the outcome of a comparison, even if PyTorch takes it for granted."""
        if self._values.keys() >= expression.free_symbols:
            evaluate(expression, self._as_number)

    def _check(self, assertion: Any) -> None:
        if id(assertion) in self._checked or assertion.expr.free_symbols - self._values.keys():
            return
        self._checked.add(id(assertion))
        holds = evaluate(assertion.expr, self._as_number)
        if type(holds) is DataNumber:
            message = f"a size or number that depends on data fails the check {assertion.expr}"
            primitives.check(holds.as_tensor(), RuntimeError, message)

    def _of_factor(self, factor: Symbol) -> Any:
        if factor not in self._of_factors:
            size = SymbolicSize({(factor,): 1})
            if factor.quotient:
                made = operator.floordiv(*map(self.to_torch, factor.quotient))
            elif factor.is_data:
                made = self.environment.create_unbacked_symint()
                self._values[made.node.expr] = size
                self.environment.constrain_symbol_range(made.node.expr, 0, 2**62)
            else:
                hint = factor.number.source.value
                smallest = 1 if hint > 1 and current_trace().allows_size_one else 2
                is_size = factor.is_size and size >= smallest
                made = self._backed(size, hint, is_size)
            self._of_factors[factor] = made
        return self._of_factors[factor]

    def _backed(self, value: Any, hint: float, is_size: bool) -> Any:
        """PyTorch takes a size to be at least 2."""
        environment, source = self.environment, ConstantSource(f"n{len(self._values)}")
        create = environment.create_symbol if is_size else environment.create_unspecified_symbol
        unknown = create(hint, source, DimDynamic.DYNAMIC)
        self._values[unknown] = value
        if type(hint) is float:
            return environment.create_symfloatnode(unknown, hint=hint)
        return environment.create_symintnode(unknown, hint=hint)

    def _hint(self, size: Any) -> int:
        if type(size) is int:
            return size
        if (hint := size.node.hint) is None:
            expression, known = size.node.expr, self.environment.backed_var_to_val
            hint = expression.subs({x: known.get(x, _LARGE) for x in expression.free_symbols})
        return int(hint)

    def _as_number(self, unknown: Any) -> Any:
        value = self._value(unknown)
        return as_number(value) if depends_on_data(value) else value

    def _as_size(self, unknown: Any) -> Any:
        value = self._value(unknown)
        is_size = type(value) is DataNumber and self.environment.var_to_range[unknown].lower >= 0
        return _as_size(value) if is_size and unknown.is_integer else value

    def _value(self, unknown: Any) -> Any:
        if unknown not in self._values:
            raise TraceError(NEEDS_DATA)
        return self._values[unknown]


def data_size(count: Tensor) -> Size:
    return data_sizes.data_size(DataNumber(count))


def _as_size(value: Any) -> Size:
    if type(value) is not DataNumber:
        return symbol(value, is_size=False) if issubclass(type(value), RuntimeNumber) else value
    count, memo = value.as_tensor(), current_trace().builder.memo
    if ("data size", count) not in memo:
        primitives.check(count >= 0, RuntimeError, "a size must not be negative, but is {}", count)
    return data_size(count)
