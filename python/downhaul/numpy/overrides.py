"""The user's classes that take over NumPy's ufuncs (NEP 13), functions (NEP 18) or operators."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from downhaul.errors import UnsupportedError
from downhaul.tracing.capture import libraries

UFUNC, FUNCTION = "__array_ufunc__", "__array_function__"
_SCALAR_PRIORITY = np.float64(0).__array_priority__
_DISPATCHER = type(np.concatenate)
# These functions call a method of their first argument, if it has one.
_METHODS = {np.amax: "max", np.amin: "min", np.around: "round"} | {
    getattr(np, name): name
    for name in (
        *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip"),
        *("cumprod", "cumsum", "max", "mean", "min", "nonzero", "prod", "repeat", "reshape"),
        *("round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "transpose", "var"),
    )
}
# Without the method, these call a ufunc's `reduce`.
_REDUCTIONS = ("all", "any", "max", "min", "prod", "sum")


def dispatching(target: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
    """`traced`, but for calls that NumPy hands to an operand. It then does so itself."""
    is_ufunc = type(getattr(target, "__self__", target)) is np.ufunc
    if not is_ufunc and type(target) is not _DISPATCHER:
        return traced

    def call(*args: Any, **kwargs: Any) -> Any:
        operands = [*args, *kwargs.values()]
        # As in the list of np.concatenate, or the tuple of `out`.
        nests: list[Any] = [kwargs.get("out")] if is_ufunc else operands[:2]
        operands += [item for each in nests if type(each) in (list, tuple) for item in each]
        method = None if is_ufunc else _METHODS.get(target)
        if is_overridden(UFUNC if is_ufunc else FUNCTION, operands) or _takes(method, args):
            return target(*args, **kwargs)
        if is_ufunc or method:
            refuse_wrapping(operands)
        return traced(*args, **kwargs)

    return call


def _takes(method: str | None, args: tuple[Any, ...]) -> bool:
    if not (method and args and _is_users(args[0])):
        return False
    is_reduced = method in _REDUCTIONS and is_overridden(UFUNC, args[:1])
    return is_reduced or hasattr(args[0].__class__, method)


def is_overridden(protocol: str, operands: Iterable[Any]) -> bool:
    for each in operands:
        if _is_users(each) and hasattr(each.__class__, protocol):
            if type(each) is not each.__class__:
                name = each.__class__.__name__
                raise UnsupportedError(
                    f"cannot trace {name}.{protocol}, as a {name} is a container"
                )
            return True
    return False


def refuse_wrapping(operands: Iterable[Any]) -> None:
    """NumPy would give the result of a ufunc to such a method."""
    for each in operands:
        if _is_users(each) and hasattr(each.__class__, "__array_wrap__"):
            raise UnsupportedError(
                f"cannot trace {each.__class__.__name__}.__array_wrap__; define __array_ufunc__, "
                "or use np.asarray of the object"
            )


def takes_operator(other: Any, is_in_place: bool = False, is_scalar: bool = False) -> bool:
    """Whether NumPy's operator leaves the turn to the reflected one of `other`."""
    if not _is_users(other):
        return False
    if hasattr(other.__class__, UFUNC):
        return not is_in_place and other.__class__.__array_ufunc__ is None
    priority = getattr(other, "__array_priority__", None)
    return isinstance(priority, int | float) and bool(
        priority > (_SCALAR_PRIORITY if is_scalar else 0)
    )


def is_operand(other: Any) -> bool:
    """Whether a NumPy scalar computes with `other`, unless that takes the operator."""
    if isinstance(other, int | float | complex):
        return True
    return _is_users(other) and any(hasattr(other.__class__, name) for name in ("__array__", UFUNC))


def _is_users(value: Any) -> bool:
    kind = value.__class__
    return libraries.is_user_class(kind) and not issubclass(kind, np.ndarray | np.generic)
