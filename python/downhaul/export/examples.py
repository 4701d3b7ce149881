"""The calls with which a function is traced: the user's example, and variations on it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.export import constants, exchange, nests, parameters, signatures
from downhaul.export.description import Computed, Form, Function, Parameter
from downhaul.export.front_ends import Held, is_variable_number
from downhaul.export.nests import Parts
from downhaul.export.recording import Example
from downhaul.numpy.operands import number_type
from downhaul.numpy.specs import ArraySpec, with_placeholders
from downhaul.tracing.builder import SUPPORTED_DTYPES, is_supported

# Code is often not the same for a size of 0 or 1 as for the others, which start with this.
ORDINARY_SIZE = 2

# Gives the size to trace with, from an axis and the example's size on it.
type Resizing = Callable[[int, int], int]


class Given:
    """The user's example, taken apart. To PyTorch code, its numbers are constants."""

    def __init__(self, f: Any, arguments: parameters.Arguments, is_torch: bool) -> None:
        self.parts = Parts(lambda x: _is_array(x) or (not is_torch and is_variable_number(x)))
        self.parameters = parameters.take_apart(f, arguments, self.parts)
        self.leaves = [*map(_held, self.parts.names, self.parts.leaves)]

    def examples(self, dynamic: bool, resized: Resizing) -> list[Example]:
        made = []
        sizes: tuple[Any, ...]
        for name, held in zip(self.parts.names, self.leaves, strict=True):
            if held.form is Form.NUMBER:
                sizes, is_symbolic = (held.value,), [dynamic and type(held.value) is int]
            else:
                sizes = tuple(resized(axis, int(size)) for axis, size in enumerate(held.shape))
                is_symbolic = [dynamic and size >= ORDINARY_SIZE for size in sizes]
            made.append(Example(name, held.form, held.dtype, sizes, (*is_symbolic,), held.order))
        return made

    def is_served_by(self, function: Function, resized: Resizing) -> bool:
        resized_leaves = [
            held if held.form is Form.NUMBER else _like(held.form, held.dtype, each.sizes)
            for held, each in zip(self.leaves, self.examples(False, resized), strict=True)
        ]
        try:
            signatures.check(function, resized_leaves)
        except ShapeError:
            return False
        return True


def examples_of(function: Function) -> list[Example]:
    """Those with which it was traced."""
    examples = []
    for leaf, measure in zip(function.arguments, measures_of(function), strict=True):
        if leaf.form is Form.NUMBER:
            sizes, is_symbolic = (measure,), [type(measure) is int]
        else:
            sizes, is_symbolic = measure, [isinstance(each, Computed) for each in leaf.shape]
        dtype = constants.dtype_of(leaf.dtype)
        examples.append(Example(leaf.name, leaf.form, dtype, sizes, tuple(is_symbolic)))
    return examples


def measures_of(function: Function) -> list[Any]:
    """The shapes and numbers of its example."""
    numbers = map(constants.value_of, function.example_numbers)
    pairs = zip(function.arguments, function.example_shapes, strict=True)
    return [next(numbers) if leaf.form is Form.NUMBER else shape for leaf, shape in pairs]


def shorter_calls(
    function: Function, module: Any
) -> Iterator[tuple[tuple[Parameter, ...], list[Example]]]:
    """The call of a submodule without each optional array, and without all that is optional.

    A model may pass a mask only while it is traced, as it cannot see then that it hides nothing.
    """
    defaults = parameters.defaults(module)
    passed = [each for each in function.parameters if not each.is_omitted]
    optional = [x.name for x in passed if x.name in defaults or not x.is_positional]
    arrays = [x.name for x in passed if x.name in defaults and nests.leaf_count(x.nest)]
    for left_out in dict.fromkeys(
        [*((name,) for name in arrays), tuple(optional)] if arrays else []
    ):
        yield _without(function, left_out, defaults)


def _without(
    function: Function, names: Collection[str], defaults: dict[str, Parameter]
) -> tuple[tuple[Parameter, ...], list[Example]]:
    remaining, has_gap = iter(examples_of(function)), False
    kept: list[Parameter] = []
    examples: list[Example] = []
    for each in function.parameters:
        own = [*islice(remaining, nests.leaf_count(each.nest))]
        if each.name not in names:
            kept.append(each._replace(is_keyword=each.is_keyword or has_gap))
            examples += own
        elif each.name in defaults:
            kept.append(defaults[each.name])
            has_gap = True
    return tuple(kept), examples


def _is_array(value: Any) -> bool:
    return type(value) is ArraySpec or hasattr(type(value), "__dlpack__")


def _held(name: str, value: Any) -> Held:
    if number_type(value):
        return Held(Form.NUMBER, value)
    is_scalar = isinstance(value, np.generic)
    array = value if is_scalar else exchange.as_array(with_placeholders(value), name)
    assert array is not None
    dtype = array.dtype.newbyteorder("=")
    if not is_supported(dtype):
        raise UnsupportedError(f"{name} has the dtype {dtype}; supported are {SUPPORTED_DTYPES}")
    strides = [stride // dtype.itemsize for stride in array.strides]
    return _like(Form.SCALAR if is_scalar else Form.ARRAY, dtype, array.shape, strides)


def _like(form: Form, dtype: Any, shape: Sequence[int], strides: Sequence[int] = ()) -> Held:
    return Held(form, SimpleNamespace(dtype=dtype, shape=tuple(shape), strides=tuple(strides)))
