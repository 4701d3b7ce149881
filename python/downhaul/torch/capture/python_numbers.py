"""Python's built-in and `math` functions, where PyTorch code gives them traced values."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from downhaul import _native
from downhaul.torch.values.data_numbers import DataNumber, combine, math_function
from downhaul.torch.values.fakes import Fakes
from downhaul.torch.values.symbols import SYMBOLIC
from downhaul.tracing.capture.numbers import as_number
from downhaul.tracing.sizes import FLOAT64

_PYTHON_TYPES = dict(zip(SYMBOLIC, (int, float, bool), strict=True))
# Compiled code has these under the same names.
_ON_DATA = (
    *(math.sqrt, math.exp, math.expm1, math.log2, math.log10, math.log1p, math.erf),
    *(math.sin, math.cos, math.tan, math.tanh, math.atan, math.log),
)


def number_function(
    fakes: Fakes, function: Any, package: str, args: tuple[Any, ...]
) -> Callable[..., Any] | None:
    if not args:
        return None
    kind = type(args[0])
    is_tensor = issubclass(kind, torch.Tensor)
    if function is isinstance and kind in SYMBOLIC:
        return lambda value, kinds: (
            isinstance(value, kinds) or isinstance(_PYTHON_TYPES[kind](), kinds)
        )
    if function is type and len(args) == 1 and (is_tensor or kind in SYMBOLIC):
        source = fakes.scope.source_of(args[0])
        found = type(source.value) if source else _PYTHON_TYPES.get(kind, torch.Tensor)
        return lambda value: found
    if function is len and is_tensor and args[0].ndim:
        return lambda tensor: tensor.shape[0]
    if (
        (function is float or function is int)
        and len(args) == 1
        and (is_tensor or kind in SYMBOLIC)
    ):
        return partial(_converted, function)
    if package == "math" and any(type(each) in SYMBOLIC for each in args):
        return lambda *numbers: _native.run_unredirected(partial(_math, fakes, function, numbers))
    return None


def _converted(kind: type, value: Any) -> Any:
    number = value.item() if isinstance(value, torch.Tensor) else value
    number = torch.sym_ite(number, 1, 0) if type(number) is torch.SymBool else number
    return torch.sym_int(number) if kind is int else torch.sym_float(number)


def _math(fakes: Fakes, function: Callable[..., Any], numbers: tuple[Any, ...]) -> Any:
    values = [as_number(fakes.symbols.number_of(each)) for each in numbers]
    if all(map(fakes.scope.is_host_number, values)):
        return fakes.to_torch(fakes.scope.compute(function, *values))
    if function in _ON_DATA and [*map(type, values)] == [DataNumber]:
        on_data = partial(math_function, function.__name__)
        return fakes.to_torch(combine(on_data, *values, least=FLOAT64))
    return function(*numbers)
