"""Checks leaves against a function's signature, and writes signatures for people."""

import re
from collections.abc import Sequence

from downhaul.errors import ShapeError
from downhaul.export import constants, formulas, nests, parameters
from downhaul.export.description import Computed, Extent, Form, Function, Leaf
from downhaul.export.formulas import Values
from downhaul.export.front_ends import Held, traced_value
from downhaul.export.nests import MismatchError
from downhaul.numpy.array import PYTHON_TYPES
from downhaul.tracing.sizes import describe
from downhaul.tracing.symbolic import depends_on_data

_STATIC_HINT = "; with dynamic=True, dh.export lets each size vary that the code does not fix"


def check(function: Function, arguments: Sequence[Held]) -> Values:
    """Gives the values of the function's formulas for these arguments, if its code serves them."""
    for leaf, held in zip(function.arguments, arguments, strict=True):
        is_number = leaf.form is Form.NUMBER
        if held.dtype != constants.dtype_of(leaf.dtype) or is_number != (held.form is Form.NUMBER):
            raise MismatchError(_difference(function, leaf, held))
        if len(held.shape) != len(leaf.shape):
            raise ShapeError(_difference(function, leaf, held))
        if depends_on_data(*held.shape):
            raise ShapeError(f"{leaf.name} has a size that depends on data")
    values = Values(function, [held.measure for held in arguments])
    try:
        values.check()
    except ShapeError as error:
        given = (
            f"{x.name} is {described(y)}"
            for x, y in zip(function.arguments, arguments, strict=True)
        )
        raise ShapeError(f"{error}, but {', '.join(given)}") from None
    for leaf, held in zip(function.arguments, arguments, strict=True):
        if values.shape(leaf.shape) != held.shape:
            raise ShapeError(_difference(function, leaf, held) + _STATIC_HINT)
    return values


def described(held: Held) -> str:
    """Guards nothing, as another function may yet take it."""
    if held.form is Form.NUMBER:
        return f"the {held.value.__class__.__name__} {traced_value(held.value)}"
    return describe(held.dtype, tuple(map(traced_value, held.shape)))


def written(function: Function) -> str:
    """Such as `(x: float32[x.shape[0],4], scale: float) -> float32[x.shape[0]]`."""
    texts = formulas.texts(function)
    arguments = (_written(leaf, texts) for leaf in function.arguments)
    results = (_written(result.leaf, texts) for result in function.results)
    listed = parameters.written(function.parameters, arguments)
    return f"({listed}) -> {nests.written(function.returned, results)}"


def conditions(function: Function) -> tuple[str, ...]:
    texts = formulas.texts(function)
    return tuple(
        dict.fromkeys(formulas.condition(function, x, texts) for x in function.constraints)
    )


def _difference(function: Function, leaf: Leaf, held: Held) -> str:
    expected = _written(leaf, formulas.texts(function))
    return f"{leaf.name} is {described(held)}, but was exported as {expected}"


def _written(leaf: Leaf, texts: Sequence[str]) -> str:
    def size(extent: Extent | None) -> str:
        if not isinstance(extent, Computed):
            return "?" if extent is None else str(extent)
        return re.sub(r"^\((.*)\)$", r"\1", texts[extent.formula])

    if leaf.form in (Form.NUMBER, Form.ITEM):
        return PYTHON_TYPES[constants.dtype_of(leaf.dtype).kind].__name__
    return f"{leaf.dtype}[{','.join(map(size, leaf.shape))}]"
