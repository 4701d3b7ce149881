"""The arithmetic on sizes and numbers that a function does before its code runs."""

import cmath
import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from downhaul import _native
from downhaul.errors import FormatError, ShapeError
from downhaul.export import constants
from downhaul.export.description import Computed, Constraint, Extent, Formula, Function
from downhaul.locating import call_at
from downhaul.tracing.capture.numbers import as_number
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import Shape, Size
from downhaul.tracing.symbolic import simplified, symbol

_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
    **{"lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^"},
}
_OPPOSITES = {"lt": "ge", "ge": "lt", "gt": "le", "le": "gt", "eq": "ne", "ne": "eq"}
_UNARY = ("neg", "pos", "invert", "truth")
_LONGEST_TEXT = 200


def _part(number: Any, name: str) -> Any:
    return number.imag if name == "imag" else number.real


def _type_name(number: Any) -> str:
    name: str = number.__class__.__name__
    return name


# Run-time numbers and symbolic sizes do these themselves.
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*_SYMBOLS, *_UNARY, "getitem")},
    **{each.__name__: each for each in (abs, divmod, len, pow, round)},
    "part": _part,
    "type": _type_name,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_OPERATORS,
    **{each.__name__: each for each in (bool, complex, float, int)},
    "int64": _native.checked_int64,
    **{
        f"{module.__name__}.{name}": function
        for module in (math, cmath)
        for name, function in vars(module).items()
        if callable(function) and not name.startswith("_")
    },
}


class Values:
    """The values of a function's formulas in one call. They may be symbolic.

    `arguments` has the shape of each array and the value of each number.
    """

    def __init__(self, function: Function, arguments: Sequence[Any]) -> None:
        self._function = function
        self._arguments = arguments
        self._values: list[Any] = []

    def __getitem__(self, index: int) -> Any:
        while len(self._values) <= index:
            self._values.append(self._evaluate(self._function.formulas[len(self._values)]))
        return self._values[index]

    def size(self, extent: Extent | None) -> Size:
        value = self[extent.formula] if isinstance(extent, Computed) else extent
        if type(value) is int:
            return value
        if not isinstance(value, RuntimeNumber) or value.python_type is not int:
            raise FormatError("a size of the program is no integer")
        return simplified(symbol(value, is_size=False))

    def shape(self, extents: Sequence[Extent | None]) -> Shape:
        return tuple(map(self.size, extents))

    def check(self) -> None:
        """Under a trace, guards each constraint as the line that needs it would."""
        for constraint in self._function.constraints:
            filename, _, line = constraint.location.rpartition(":")
            place = filename, int(line) if line.isdecimal() and len(line) < 9 else 0
            if not call_at(*place, self._function.name, self._holds, constraint):
                needed = condition(self._function, constraint, texts(self._function))
                where = os.path.basename(constraint.location)
                raise ShapeError(f"the code at {where} needs {needed}")

    def _holds(self, constraint: Constraint) -> bool:
        expected = constants.value_of(constraint.expected)
        value = self[constraint.formula]
        if type(expected) is int and value.__class__ is int:
            return bool(value == expected)
        known = value.specialize() if isinstance(value, RuntimeNumber) else value
        return constants.constant_of(known) == constraint.expected

    def _evaluate(self, formula: Formula) -> Any:
        name, operands, constant = formula
        if constant is not None:
            return constants.value_of(constant)
        if name in ("size", "number"):
            argument = self._arguments[operands[0]]
            return simplified(argument[operands[1]]) if name == "size" else argument
        if name not in FUNCTIONS:
            raise FormatError(f"the program computes with the unknown function {name!r}")
        values = [self._values[index] for index in operands]
        if name in _OPERATORS or not any(isinstance(each, RuntimeNumber) for each in values):
            return FUNCTIONS[name](*values)
        return current_scope().compute(FUNCTIONS[name], *map(as_number, values))


def texts(function: Function) -> list[str]:
    """Each formula as Python would write it."""
    made: list[str] = []
    for name, operands, constant in function.formulas:
        if constant is not None:
            text = constants.written(constant)
        elif name in ("size", "number"):
            text = function.arguments[operands[0]].name
            text += f".shape[{operands[1]}]" if name == "size" else ""
        elif name in _SYMBOLS:
            text = "(" + f" {_SYMBOLS[name]} ".join(made[index] for index in operands) + ")"
        else:
            text = f"{name}({', '.join(made[index] for index in operands)})"
        made.append(text if len(text) <= _LONGEST_TEXT else "(...)")
    return made


def condition(function: Function, constraint: Constraint, written: Sequence[str]) -> str:
    text, expected = written[constraint.formula], constraint.expected
    if expected.type != "bool":
        return f"{text} == {constants.written(expected)}"
    name, operands, _ = function.formulas[constraint.formula]
    if name not in _OPPOSITES or len(operands) != 2:
        return text if expected.text == "True" else f"not {text}"
    relation = _SYMBOLS[name if expected.text == "True" else _OPPOSITES[name]]
    return f"{written[operands[0]]} {relation} {written[operands[1]]}"
