"""Branches and loops as functions. Outside a compiled function they are plain Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy import branches, loops
from downhaul.runtime.jit import jit
from downhaul.tracing import nests
from downhaul.tracing.trace import is_tracing


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`."""
    if is_tracing():
        return branches.cond(pred, true_fun, false_fun, operands)
    return nests.copied((true_fun if pred else false_fun)(*operands))


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """`val = body_fun(val)` for as long as `cond_fun(val)`, from `init_val`. Gives `val`."""
    val = nests.copied(init_val)
    if is_tracing():
        return loops.while_loop(cond_fun, body_fun, val)
    while cond_fun(val):
        val = body_fun(val)
    return val


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """`val = body_fun(i, val)` for each `i` in `range(lower, upper)`, from `init_val`. Gives `val`.

    `unroll` has no effect.
    """
    val = nests.copied(init_val)
    if is_tracing():
        return loops.fori_loop(lower, upper, body_fun, val)
    for index in range(lower, upper):
        val = body_fun(index, val)
    return val


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """`carry, y = f(carry, x)` for each `x` along the first axis of `xs`, from `init`.

    Gives `carry`, and the `y`s stacked. `unroll` has no effect.
    """
    carry, count = nests.copied(init), _length(xs, length)
    if is_tracing():
        return loops.scan(f, carry, xs, count, bool(reverse))
    if count == 0:
        # Only a trace can tell the types of what is never computed.
        return carry, jit(scan)(f, carry, xs, 0)[1]
    rows = []
    for index in reversed(range(count)) if reverse else range(count):
        carry, y = f(carry, loops.row_of(xs, index))
        rows.append([None if leaf is None else np.array(leaf) for leaf in nests.leaves(y)])
    columns = zip(*(rows[::-1] if reverse else rows), strict=True)
    return carry, nests.rebuilt(y, (None if c[0] is None else np.array(c) for c in columns))


def _length(xs: Any, length: Any) -> Any:
    lengths = [] if length is None else [length]
    for path, leaf in nests.named_leaves(xs):
        if leaf is not None and not getattr(leaf, "shape", ()):
            raise ShapeError(f"dh.scan: xs{path} must be an array with at least one axis")
        lengths += [] if leaf is None else [leaf.shape[0]]
    if not lengths:
        raise ShapeError("dh.scan needs xs or a length")
    if any(each != lengths[0] for each in lengths[1:]) or (length is not None and length < 0):
        raise ShapeError(f"dh.scan: the lengths {lengths} must be equal, and not negative")
    return lengths[-1]
