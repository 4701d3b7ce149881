"""The front end for PyTorch code that Downhaul captures itself, with no Dynamo."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import torch

from downhaul import _native
from downhaul._native import MISSING
from downhaul.errors import UnsupportedError
from downhaul.locating import is_user_file
from downhaul.torch.capture import library_calls
from downhaul.torch.capture.leaves import TensorLeaves
from downhaul.torch.capture.python_numbers import number_function
from downhaul.torch.capture.subscripts import Subscripts
from downhaul.torch.frontend import TorchFrontEnd
from downhaul.torch.recording import dispatch
from downhaul.torch.values.encoded import Encoded
from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.capture.tracer import Call, TracedCall, trace_call

# Those of Downhaul's own modules that take only NumPy's arrays.
_FOR_NUMPY = {"downhaul.control": "dh", "downhaul.runtime.generator": "dh.random"}
# What a fake tensor does not know of the real one.
_OF_REAL_TENSOR = ("grad", "is_leaf", "retains_grad")


class NeedsNumPy(UnsupportedError):
    """Code that reaches PyTorch also uses NumPy's arrays."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} cannot be mixed with PyTorch's functions in one compiled call")


class PythonFrontEnd(TorchFrontEnd):
    rewrites = True

    def __init__(self, target: str | None) -> None:
        super().__init__()
        self.target = target
        # Whether the code has called more of PyTorch than the methods of its tensors.
        self._calls_torch = False

    def trace(self, call: Call) -> TracedCall:
        try:
            return trace_call(self, call)
        except (TypeError, AttributeError, UnsupportedError):
            if not self.has_symbolic_numbers:
                raise
        # A symbolic number cannot do all that a Python number can, such as be a key.
        self.allows_symbolic_numbers = False
        return trace_call(self, call)

    def may_be_numpy(self, error: Exception) -> bool:
        """Whether a trace has failed because the code takes its tensors for NumPy's arrays."""
        files = {frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)}
        is_misuse = type(error) in (AttributeError, TypeError, ValueError)
        is_before_any_op = dispatch.__file__ not in files and any(map(is_user_file, files))
        return not self._calls_torch and (
            isinstance(error, NeedsNumPy) or (is_misuse and is_before_any_op)
        )

    @contextmanager
    def tracing(self, scope: Scope) -> Iterator[None]:
        with super().tracing(scope), Subscripts():
            self.leaves = TensorLeaves(self.recorder)
            yield

    def is_constant(self, value: object) -> bool:
        kind = type(value)
        return (
            super().is_constant(value)
            or issubclass(kind, np.ufunc | np.generic)
            or library_calls.is_fixture(kind)
        )

    def stand_in(self, scope: Scope, source: Source) -> Any:
        kind = type(source.value)
        if issubclass(kind, np.generic):
            scope.guards.same_value(scope.guards.computed(source.name, repr, source))
            return source.value
        if hasattr(kind, "__dlpack__") and kind not in (torch.Tensor, torch.nn.Parameter):
            raise NeedsNumPy(f"{source.name}, a {kind.__name__},")
        return super().stand_in(scope, source)

    def implementation(
        self, scope: Scope, function: Any, args: tuple[Any, ...]
    ) -> Callable[..., Any] | None:
        module = libraries.module_of(function)
        package = libraries.package_of(module)
        if package == "torch":
            self._calls_torch |= not library_calls.is_method(function)
            return library_calls.lookup(self, scope, function)
        if package == "numpy":
            return partial(_on_numbers, function)
        if module in _FOR_NUMPY and type(function) is FunctionType:
            raise NeedsNumPy(f"{_FOR_NUMPY[module]}.{function.__name__}")
        return number_function(self.recorder, function, package, args)

    def attribute(self, scope: Scope, owner: Any, name: str) -> Any:
        source = scope.source_of(owner) if issubclass(type(owner), torch.Tensor) else None
        if source is None or isinstance(owner, Encoded):
            return getattr(owner, name)
        is_own = not hasattr(torch.Tensor, name) or name in _OF_REAL_TENSOR
        if not is_own:
            return getattr(owner, name)
        loaded = _native.run_unredirected(partial(scope.guards.attribute, source, name))
        if (value := scope.capture(loaded)) is MISSING:
            raise AttributeError(f"'{type(source.value).__name__}' has no attribute '{name}'")
        return value

    def set_attribute(self, scope: Scope, owner: Any, name: str, value: Any) -> None:
        if issubclass(type(owner), torch.Tensor):
            source = scope.source_of(owner)
            if name == "data" or (source and name != "requires_grad"):
                whose = source.name if source else "a tensor"
                raise UnsupportedError(
                    f"cannot trace a change to the attribute `{name}` of {whose}"
                )
        setattr(owner, name, value)


def _on_numbers(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch code may use NumPy for a constant such as `np.sqrt(width)`."""
    is_pure = type(function) is np.ufunc or function is np.prod
    is_pure |= isinstance(function, type) and issubclass(function, np.generic)
    values = [_plain_number(each) for each in args]
    is_constant = is_pure and not kwargs and MISSING not in values
    if is_constant and isinstance(result := function(*values), np.generic):
        return result
    raise NeedsNumPy(f"np.{getattr(function, '__name__', type(function).__name__)}")


def _plain_number(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_plain_number(each) for each in value]
        return MISSING if MISSING in items else items
    if type(value) in (torch.SymInt, torch.SymFloat):
        return int(value) if type(value) is torch.SymInt else float(value)
    return value if isinstance(value, int | float | np.generic) else MISSING
