"""Works out a loaded function's formulas for its example, which they served when it was traced."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from downhaul.errors import FormatError
from downhaul.export import constants, tensors
from downhaul.export.description import Extent, Form, Function, Leaf
from downhaul.export.examples import measures_of
from downhaul.export.formulas import Values
from downhaul.export.typed_json import quoted
from downhaul.numpy.operands import number_type, to_dtype

MAX_INTEGER_BITS = 10_000


class Rehearsal:
    def __init__(self, function: Function) -> None:
        measures = measures_of(function)
        self._values = Values(function, measures)
        for index, formula in enumerate(function.formulas):
            operands = () if formula.operation in ("size", "number") else formula.operands
            self._evaluate(index, formula.operation, [self._values[each] for each in operands])
        for leaf, measure in zip(function.arguments, measures, strict=True):
            if leaf.form is Form.NUMBER:
                _check_number(leaf, measure)
            elif self.shape(leaf.dtype, leaf.shape) != measure:
                raise FormatError(f"the example of {quoted(leaf.name)} does not have its shape")
        for index, expected, _ in function.constraints:
            # Another machine's C library may round a float otherwise.
            is_exact = expected.type in ("bool", "int")
            if is_exact and self._values[index] != constants.value_of(expected):
                raise FormatError(f"the example breaks the constraint on formula {index}")

    def shape(self, dtype: str, extents: Sequence[Extent | None]) -> tuple[Any, ...]:
        """With None for a size that depends on data."""
        shape: Any = tuple(None if x is None else self._values.size(x) for x in extents)
        tensors.byte_count(tuple(filter(None, shape)), constants.dtype_of(dtype).itemsize, "a leaf")
        return tuple(shape)

    def number(self, index: int) -> Any:
        if not number_type(value := self._values[index]) and not isinstance(value, np.generic):
            raise FormatError(f"formula {index} gives no number")
        return value

    def check_leaf(self, leaf: Leaf) -> None:
        self.shape(leaf.dtype, leaf.shape)
        if leaf.value is not None:
            _check_number(leaf, self.number(leaf.value.formula))

    def _evaluate(self, index: int, operation: str, operands: list[Any]) -> None:
        if _is_affordable(operation, operands):
            try:
                with np.errstate(all="ignore"):
                    value = self._values[index]
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise FormatError(f"formula {index} fails on the example: {error}") from None
            if not isinstance(value, int) or value.bit_length() <= MAX_INTEGER_BITS:
                return
        raise FormatError(f"formula {index} gives more than {MAX_INTEGER_BITS:,} bits")


def _check_number(leaf: Leaf, value: Any) -> None:
    if not (kind := number_type(value)) or to_dtype(kind) != constants.dtype_of(leaf.dtype):
        raise FormatError(f"the example of {quoted(leaf.name)} is no number of its type")


def _is_affordable(operation: str, operands: list[Any]) -> bool:
    """False where the result would be far past the limit, and too slow to compute."""
    match operation, [int(x) if isinstance(x, np.integer) else x for x in operands]:
        case "pow", [int(base), int(count)]:
            bits = (base.bit_length() - 1) * count
        case "math.comb", [int(total), int(count)]:
            bits = min(count, total - count) * total.bit_length() // 16
        case "math.perm", [int(total), int(count)]:
            bits = count * total.bit_length() // 2
        case ("lshift", [int(), int(bits)]) | ("math.factorial" | "math.perm", [int(bits), *_]):
            pass
        case "round", [int(), int(digits)]:
            bits = -digits
        case "add" | "mul" | "mod", _:
            return not any(isinstance(each, str | bytes | tuple) for each in operands)
        case _:
            return True
    return bits <= MAX_INTEGER_BITS
