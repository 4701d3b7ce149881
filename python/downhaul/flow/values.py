"""Arrays and numbers as branches and loops see them: NumPy's, whichever front end is tracing."""

from typing import Any

import numpy as np

from downhaul.numpy import carries, exact_numbers, folding
from downhaul.numpy.array import Traced, TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.carries import LeafType
from downhaul.numpy.operands import number_type, to_tensor
from downhaul.tracing.builder import Builder
from downhaul.tracing.capture.numbers import as_number
from downhaul.tracing.capture.scope import foreign_leaves
from downhaul.tracing.sizes import BOOL
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, full

_TRACED = (TracedArray, TracedScalar, TracedNumber)


def inward(leaf: Any) -> Any:
    if own := foreign_leaves():
        leaf = own.unwrapped(leaf)
        if type(leaf) is Array:
            return TracedArray(leaf)
        return TracedNumber(leaf) if type(leaf) is Tensor else leaf
    return as_number(leaf) if depends_on_data(leaf) else leaf


def outward(leaf: Any, history: int = 0) -> Any:
    """`history` is that of the values which it may be."""
    if not (own := foreign_leaves()):
        return leaf
    if type(leaf) is TracedNumber:
        return own.wrapped(leaf._tensor, history)
    return own.wrapped(leaf._as_array() if type(leaf) in _TRACED else leaf, history)


def history_of(leaf: Any) -> int:
    return own.history_of(leaf) if (own := foreign_leaves()) else 0


def is_traced(value: Any) -> bool:
    """Whether it is one number, which only the compiled code knows."""
    if type(value) in _TRACED:
        return folding.depth(value) is None and bool(value.size == 1)
    return own.is_undecided(value) if (own := foreign_leaves()) else depends_on_data(value)


def is_made_in(leaf: Any, builder: Builder) -> bool:
    """Whether it may need this block, and so cannot be used after it."""
    if type(leaf) in (TracedScalar, TracedNumber):
        return leaf._tensor.builder is builder
    if type(leaf) is TracedArray:
        return bool(leaf._array.needs(builder))
    return own.is_made_in(leaf, builder) if (own := foreign_leaves()) else depends_on_data(leaf)


def truth(value: Any) -> Tensor:
    holds = carries.truth("if", leaf := inward(value))
    if exact_numbers.magnitude(leaf) is not None and holds is not leaf._tensor:
        exact_numbers.note_choice(TracedNumber(holds), (False, True))
    return holds


def is_array_or_number(leaf: Any) -> bool:
    if (own := foreign_leaves()) and own.is_array_or_number(leaf):
        return True
    return bool(number_type(leaf)) or issubclass(type(leaf), Traced | np.number | np.bool_)


def filler(kind: LeafType) -> Any:
    """Stands where a value is needed that nothing will read."""
    return kind.holding(full(kind.shape, 0, kind.dtype))


def flag_tensor(flag: Any) -> Tensor:
    return to_tensor(flag, BOOL)
