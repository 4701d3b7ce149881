"""`dh.functionalize` and `dh.checkpoint`, which change how a function runs but not its results."""

from collections.abc import Callable, Sequence
from typing import Any

from downhaul._mlir import ir
from downhaul.errors import UnsupportedError
from downhaul.locating import locate
from downhaul.tracing.builder import parsed_attribute
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.trace import current_trace
from downhaul.transforms.body import Body
from downhaul.transforms.transformed import Transformed, transform

_REMOVALS = ("mutations", "mutations_and_views")


def functionalize(f: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """A function like `f` whose graph has no write but a last one to each array from outside.

    With `remove="mutations_and_views"` it has no views of arrays either.
    """
    if remove not in _REMOVALS:
        message = f"dh.functionalize: remove must be one of {_REMOVALS}, not {remove!r}"
        raise locate(ValueError(message))
    return Transformed(transform("functionalize", _functionalized, remove=remove), f)


def checkpoint(
    fun: Callable[..., Any],
    *,
    prevent_cse: bool = True,
    policy: None = None,
    static_argnums: int | Sequence[int] = (),
) -> Callable[..., Any]:
    """A function like `fun` that reverse mode runs again, instead of keeping what it computes.

    `prevent_cse` and `static_argnums` have no effect.
    """
    if policy is not None:
        raise locate(UnsupportedError("dh.checkpoint: a policy is not supported"))
    return Transformed(transform("checkpoint", _checkpointed), fun)


def _functionalized(*call: Any, remove: str) -> Any:
    current_trace().has_functionalize = True
    attributes = {"keep_views": parsed_attribute("unit")} if remove == "mutations" else {}
    return _wrapped(Body("functionalize", {"remove": remove}), attributes, *call)


def _checkpointed(*call: Any) -> Any:
    return _wrapped(Body("checkpoint", {}), {}, *call)


def _wrapped(body: Body, attributes: dict[str, ir.Attribute], *call: Any) -> Any:
    function, args, kwargs = call
    with body.region.entered():
        result = body.give_nest(current_scope().call(function, *args, **kwargs))
    body.end(f"dh.{body.frame.level.kind}", (), attributes)
    return result()
