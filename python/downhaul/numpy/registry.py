"""Which NumPy functions and ndarray methods can be traced, and by what."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from downhaul.errors import UnsupportedError
from downhaul.numpy import folding

type Implementation = Callable[..., Any]

FUNCTIONS: dict[Any, Implementation] = {}
METHODS: dict[str, Implementation] = {}
# Ufuncs of packages that we do not import, by module and name, and what makes their traced form.
FOREIGN_UFUNCS: dict[tuple[str, str], Callable[[Any], Implementation]] = {}

_VARARGS = 0x04


def implements[F: Implementation](
    *functions: Any, method: str | None = None, folds: bool = False, keeps_value: bool = False
) -> Callable[[F], F]:
    """Registers the traced form of NumPy functions, of an ndarray method, or of both.

    Its parameters are NumPy's, in order; an argument for one that it lacks is refused by name.
    With `keeps_value`, a result that depends on no input array can be a size: see `folding`.
    With `folds`, moreover, a scalar that depends on literals alone is computed at once.
    """

    def register(implementation: F) -> F:
        def wrap(name: str, eager: Implementation) -> Implementation:
            checked = refusing_other_arguments(name, implementation)
            return folded(eager, checked, folds) if folds or keeps_value else checked

        for function in functions:
            FUNCTIONS[function] = wrap(qualified_name(function), function)
        if method is not None:
            METHODS[method] = wrap(
                f"ndarray.{method}", lambda a, *args, **kwargs: getattr(a, method)(*args, **kwargs)
            )
        return implementation

    return register


def folded(
    eager: Implementation, traced: Implementation, may_be_scalar: bool = True
) -> Implementation:
    @wraps(traced)
    def call(*args: Any, **kwargs: Any) -> Any:
        return folding.call(eager, traced, args, kwargs, may_be_scalar)

    return call


def refusing_other_arguments(name: str, implementation: Implementation) -> Implementation:
    code = implementation.__code__
    keywords = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    is_variadic = code.co_flags & _VARARGS

    @wraps(implementation)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for keyword in kwargs:
            if keyword not in keywords:
                raise UnsupportedError(f"{name}: the argument `{keyword}` is not supported")
        if len(args) > code.co_argcount and not is_variadic:
            raise UnsupportedError(f"{name}: only {code.co_argcount} arguments are supported")
        return implementation(*args, **kwargs)

    return checked


def refusal(name: str) -> Implementation:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{name} is not supported in a compiled function")

    return refuse


def function(target: Any) -> Implementation:
    """The traced form of a NumPy function, or one that refuses by name."""
    return FUNCTIONS.get(target) or _foreign_ufunc(target) or refusal(qualified_name(target))


def _foreign_ufunc(target: Any) -> Implementation | None:
    for (module, name), make in FOREIGN_UFUNCS.items():
        if getattr(sys.modules.get(module), name, None) is target:
            return make(target)
    return None


def method(name: str) -> Implementation:
    return METHODS.get(name) or refusal(f"ndarray.{name}")


def ufunc_method(ufunc: Any, name: str) -> Implementation:
    if name == "__call__":
        return function(ufunc)
    return FUNCTIONS.get((ufunc, name)) or refusal(f"{qualified_name(ufunc)}.{name}")


def qualified_name(target: Any) -> str:
    name = getattr(target, "__qualname__", None) or getattr(target, "__name__", repr(target))
    module = getattr(target, "__module__", None) or ""
    public = [part for part in module.split(".") if part and not part.startswith("_")]
    return ".".join(["np" if part == "numpy" else part for part in public] + [name])
