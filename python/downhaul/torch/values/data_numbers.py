"""Python numbers that compiled code computes, such as the result of `.item()`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from downhaul.errors import TraceError
from downhaul.torch.registry import as_tensor
from downhaul.tracing import python_numbers
from downhaul.tracing.primitives import check
from downhaul.tracing.sizes import BOOL, FLOAT64, INT64, DType
from downhaul.tracing.tensor import Tensor, apply, compare

NEEDS_DATA = (
    "Python needs a value that depends on a tensor's contents, which are not known while the "
    "function is traced; test it with `if`, or compute with the tensor itself"
)


def combine(function: Callable[..., Tensor], *operands: Any, least: DType = BOOL) -> DataNumber:
    """Applies a function to numbers in their common type, as Python promotes them."""
    values = [x.as_tensor() if type(x) is DataNumber else x for x in operands]
    kinds = [x.dtype if type(x) is Tensor else np.dtype(x.__class__) for x in values]
    dtype = np.result_type(least, *kinds)
    return DataNumber(function(*(as_tensor(x, dtype) for x in values)))


def _checked(name: str, *operands: Tensor) -> Tensor:
    if operands[0].dtype == INT64:
        operation = python_numbers.IntOperation(name, operands)
        operation.finish(result := apply(name, *operands))
        return result
    if name != "pow":
        return apply(name, *operands)
    python_numbers.check_power(*operands)
    python_numbers.check_range(result := apply(name, *operands), *operands)
    return result


def math_function(name: str, x: Tensor) -> Tensor:
    python_numbers.check_math(name, result := apply(name, x), x)
    return result


def _operator(name: str, least: DType = INT64, reflected: bool = False) -> Callable[..., Any]:
    def method(self: DataNumber, *others: Any) -> DataNumber:
        operands = (*others, self) if reflected else (self, *others)
        if name in ("div", "floordiv", "mod") and type(divisor := operands[1]) is DataNumber:
            check(compare("ne", divisor.as_tensor(), 0), ZeroDivisionError, "division by zero")
        return combine(partial(_checked, name), *operands, least=least)

    return method


def _comparison(predicate: str) -> Callable[..., Any]:
    return lambda self, other: combine(partial(compare, predicate), self, other)


class DataNumber:
    """A bool, int64 or float64 of rank 0, with Python's operators."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def as_tensor(self) -> Tensor:
        return self._tensor

    def __bool__(self) -> NoReturn:
        raise TraceError(NEEDS_DATA)

    __index__ = __float__ = __bool__

    __neg__ = _operator("neg")
    __abs__ = _operator("abs")
    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __and__ = __rand__ = _operator("and", BOOL)
    __or__ = __ror__ = _operator("or", BOOL)
    __xor__ = __rxor__ = _operator("xor", BOOL)
    __sub__ = _operator("sub")
    __truediv__ = _operator("div", FLOAT64)
    __floordiv__ = _operator("floordiv")
    __mod__ = _operator("mod")
    __pow__ = _operator("pow")
    __rsub__ = _operator("sub", reflected=True)
    __rtruediv__ = _operator("div", FLOAT64, reflected=True)
    __rfloordiv__ = _operator("floordiv", reflected=True)
    __rmod__ = _operator("mod", reflected=True)
    __rpow__ = _operator("pow", reflected=True)

    __eq__ = _comparison("eq")
    __ne__ = _comparison("ne")
    __lt__ = _comparison("lt")
    __le__ = _comparison("le")
    __gt__ = _comparison("gt")
    __ge__ = _comparison("ge")


def least(*numbers: Any) -> Any:
    return _extreme(min, numbers)


def greatest(*numbers: Any) -> Any:
    return _extreme(max, numbers)


def _extreme(choose: Callable[..., Any], numbers: tuple[Any, ...]) -> Any:
    result, *others = numbers
    for other in others:
        is_data = DataNumber in (type(result), type(other))
        pair = result, other
        result = combine(partial(apply, choose.__name__), *pair) if is_data else choose(pair)
    return result
