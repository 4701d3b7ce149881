"""Python numbers that may change from call to call without a new trace.

The call path does their arithmetic with Python's own operators, so it is exact by construction.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from downhaul._native import checked_int64
from downhaul.tracing.capture.program import Source
from downhaul.tracing.number import RuntimeNumber, of_value
from downhaul.tracing.sizes import Size
from downhaul.tracing.symbolic import SymbolicSize, symbol
from downhaul.tracing.tensor import Tensor, scalar

if TYPE_CHECKING:
    from downhaul.tracing.capture.scope import Scope


_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}


def expression(function: Callable[..., Any], operands: list[str]) -> str:
    """The name of a computed number, for the log and for the graph's inputs."""
    if symbol := _SYMBOLS.get(function.__name__):
        return f"({operands[0]} {symbol} {operands[1]})"
    return f"{function.__name__}({', '.join(operands)})"


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if not all(map(self._scope.is_host_number, others)):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        return self._scope.compute(function, *operands)

    return method


class Number(RuntimeNumber):
    __slots__ = ("_scope", "is_specialized", "source", "tensor")

    def __init__(self, scope: Scope, source: Source) -> None:
        self._scope = scope
        self.tensor: Tensor | None = None
        self.source = source
        self.is_specialized = False

    @property
    def python_type(self) -> type[complex]:
        return type(self.source.value)

    __class__ = python_type  # type: ignore[assignment]

    def as_tensor(self) -> Tensor:
        dtype = np.dtype(self.python_type)
        if self.is_specialized:
            return scalar(self.source.value, dtype)
        if self.tensor is None:
            source = self.source
            if self.python_type is int:
                source = self._scope.guards.computed(source.name, checked_int64, source)
                self._scope.guards.same_type(source)
            self.tensor = self._scope.inputs.add_scalar(source, dtype).read()
        return self.tensor

    def specialize(self) -> int | float:
        self.is_specialized = True
        value: int | float = self._scope.guards.same_value(self.source)
        return value

    def __getattr__(self, name: str) -> Any:
        if self.python_type is complex and name in ("real", "imag"):
            return self._scope.compute(getattr, self, name)
        if name in ("real", "numerator") and hasattr(self.source.value, name):
            return self
        if name.startswith("_") or not hasattr(self.source.value, name):
            raise AttributeError(f"'{self.python_type.__name__}' object has no attribute '{name}'")
        return getattr(self.specialize(), name)

    def __copy__(self) -> Number:
        return self

    def __bool__(self) -> bool:
        return bool(self._scope.compute(operator.truth, self))

    __add__ = _operator(operator.add)
    __sub__ = _operator(operator.sub)
    __mul__ = _operator(operator.mul)
    __truediv__ = _operator(operator.truediv)
    __floordiv__ = _operator(operator.floordiv)
    __mod__ = _operator(operator.mod)
    __divmod__ = _operator(divmod)
    __pow__ = _operator(pow)
    __lshift__ = _operator(operator.lshift)
    __rshift__ = _operator(operator.rshift)
    __and__ = _operator(operator.and_)
    __or__ = _operator(operator.or_)
    __xor__ = _operator(operator.xor)

    __radd__ = _operator(operator.add, reflected=True)
    __rsub__ = _operator(operator.sub, reflected=True)
    __rmul__ = _operator(operator.mul, reflected=True)
    __rtruediv__ = _operator(operator.truediv, reflected=True)
    __rfloordiv__ = _operator(operator.floordiv, reflected=True)
    __rmod__ = _operator(operator.mod, reflected=True)
    __rdivmod__ = _operator(divmod, reflected=True)
    __rpow__ = _operator(pow, reflected=True)
    __rlshift__ = _operator(operator.lshift, reflected=True)
    __rrshift__ = _operator(operator.rshift, reflected=True)
    __rand__ = _operator(operator.and_, reflected=True)
    __ror__ = _operator(operator.or_, reflected=True)
    __rxor__ = _operator(operator.xor, reflected=True)

    __neg__ = _operator(operator.neg)
    __pos__ = _operator(operator.pos)
    __invert__ = _operator(operator.invert)
    __abs__ = _operator(abs)
    __round__ = _operator(round)
    __trunc__ = _operator(math.trunc)
    __floor__ = _operator(math.floor)
    __ceil__ = _operator(math.ceil)

    __lt__ = _operator(operator.lt)
    __le__ = _operator(operator.le)
    __gt__ = _operator(operator.gt)
    __ge__ = _operator(operator.ge)
    __eq__ = _operator(operator.eq)
    __ne__ = _operator(operator.ne)

    __int__ = of_value(int)
    __float__ = of_value(float)
    __complex__ = of_value(complex)
    __hash__ = of_value(hash)
    __repr__ = of_value(repr)
    __format__ = of_value(format)

    # A NumPy scalar on the left then leaves the operator to this class.
    __array_ufunc__ = None


class Integer(Number):
    """Apart from floats, because C code takes whatever has `__index__` for an integer."""

    __slots__ = ("_size",)

    def __init__(self, scope: Scope, source: Source) -> None:
        super().__init__(scope, source)
        self._size: Size | None = None

    def as_size(self) -> Size:
        if self._size is None:
            key, policy = self._scope.size_key(self.source), self._scope.size_policy
            if policy.is_symbolic_integer(key, self.source.value) and not self.is_specialized:
                self._size = symbol(self, is_size=False)
            else:
                self._size = int(self)
        return self._size

    __index__ = of_value(int)


def as_number(value: Any) -> Any:
    """A symbolic size as a number that the call path computes. Any other value is itself."""
    return value.number() if type(value) is SymbolicSize else value


def is_number(value: object) -> TypeGuard[Number]:
    # `isinstance` would ask the user's objects for their `__class__`, which may run their code.
    return type(value) in (Number, Integer)
