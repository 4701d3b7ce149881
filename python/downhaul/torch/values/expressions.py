"""Evaluates the sympy expressions of PyTorch's symbolic numbers on the tracer's numbers."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from downhaul.errors import UnsupportedError
from downhaul.torch.values.data_numbers import DataNumber, combine, greatest, least, math_function
from downhaul.tracing import layout, python_numbers
from downhaul.tracing.capture.numbers import as_number
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.sizes import FLOAT64
from downhaul.tracing.tensor import Tensor, apply, select


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


def _function(on_host: Callable[..., Any], on_data: Callable[..., Tensor]) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if DataNumber in map(type, operands):
            return combine(on_data, *operands, least=FLOAT64)
        return current_scope().compute(on_host, *map(as_number, operands))

    return function


def _to_int(on_host: Callable[..., Any], name: str) -> Callable[..., Any]:
    return _function(on_host, lambda x: python_numbers.to_int(apply(name, x)))


def _where(condition: Any, first: Any, second: Any) -> Any:
    if type(condition) is not DataNumber:
        return first if condition else second
    return combine(partial(select, condition.as_tensor()), first, second)


def _piecewise(*cases: tuple[Any, Any]) -> Any:
    (value, condition), *others = cases
    return _where(condition, value, _piecewise(*others)) if others else value


def _is_dense(*numbers: Any) -> int:
    shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    return int(layout.is_dense(shape, strides, layout.memory_order(shape, strides)))


def _power(base: Any, exponent: Any) -> Any:
    is_product = type(exponent) is int and 0 < exponent <= 8
    return math.prod([base] * exponent) if is_product else base**exponent


_MATH = ("sqrt", "cos", "cosh", "sin", "sinh", "tan", "tanh", "asin", "acos", "atan", "log2")

# By the names of their classes.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    **dict.fromkeys(("And", "BitwiseFn_bitwise_and"), _folded(operator.and_)),
    **dict.fromkeys(("Or", "BitwiseFn_bitwise_or"), _folded(operator.or_)),
    "BitwiseFn_bitwise_xor": operator.xor,
    "Not": lambda x: x ^ True,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural"), _power),
    "FloatPow": operator.pow,
    "Abs": abs,
    "Max": greatest,
    "Min": least,
    "Identity": lambda x: x,
    "Where": _where,
    "Piecewise": _piecewise,
    "ExprCondPair": lambda *pair: pair,
    "ToFloat": _function(float, lambda x: x),
    "TruncToInt": _to_int(math.trunc, "trunc"),
    "RoundToInt": _to_int(round, "round"),
    **dict.fromkeys(("FloorToInt", "floor"), _to_int(math.floor, "floor")),
    **dict.fromkeys(("CeilToInt", "ceiling"), _to_int(math.ceil, "ceil")),
    **{
        f"OpaqueUnaryFn_{name}": _function(getattr(math, name), partial(math_function, name))
        for name in _MATH
    },
    "IsNonOverlappingAndDenseIndicator": _is_dense,
}


def evaluate(expression: Any, value_of: Callable[[Any], Any]) -> Any:
    """`value_of` gives the value of a symbol."""
    if expression.is_Symbol:
        return value_of(expression)
    if not expression.args:
        if expression.is_Boolean:
            return bool(expression)
        return int(expression) if expression.is_Integer else float(expression)
    name = type(expression).__name__
    if name not in _FUNCTIONS:
        raise UnsupportedError(f"{name} of a symbolic number is not supported")
    return _FUNCTIONS[name](*(evaluate(each, value_of) for each in expression.args))
