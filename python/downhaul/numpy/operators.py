"""Python's operators and number conversions on traced arrays and scalars."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downhaul.locating import locate
from downhaul.numpy import folding, overrides, registry
from downhaul.numpy.array import PYTHON_TYPES, Traced, TracedArray, TracedNumber
from downhaul.numpy.exact_numbers import note_operation
from downhaul.numpy.index_forms import note_arithmetic
from downhaul.numpy.operands import number_type, to_array, to_dtype, to_int, to_tensor
from downhaul.numpy.registry import implements
from downhaul.tracing import primitives, python_numbers
from downhaul.tracing.sizes import BOOL, COMPLEX128, FLOAT64, INT64, DType, is_complex
from downhaul.tracing.tensor import apply, compare, convert, imag, real, select

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
# Up to here a power of ten has no more bits than a float32.
_MAX_EXACT_PLACES = 10


def to_number(value: Any, python_type: type | None = None) -> Any:
    """`float(value)`, `int(value)` or `bool(value)`, traced. By default, the type that fits."""

    def traced(value: Any) -> TracedNumber:
        array = to_array(value)
        if array.shape:
            raise TypeError(f"only 0-d arrays can be converted to Python numbers, not {value!r}")
        x = array.read()
        if is_complex(x.dtype) and kind in (int, float) and not isinstance(value, np.generic):
            raise TypeError(f"cannot convert a complex number to {kind.__name__}")
        return TracedNumber(
            python_numbers.to_int(real(x)) if kind is int else convert(x, to_dtype(kind))
        )

    kind = python_type or PYTHON_TYPES[value.dtype.kind]
    return folding.call(kind, traced, (value,), {})


def as_stored(value: Any, dtype: DType) -> Any:
    """A Python float becomes an integer by way of `int`, which raises where a cast would wrap."""
    return to_number(value, int) if dtype.kind in "iu" and number_type(value) is float else value


@implements(method="item")
def item(a: Any, *index: Any) -> Any:
    if len(index) == 1 and not isinstance(index[0], tuple):
        return to_number(a.reshape(-1)[index[0]])
    if index:
        return to_number(a[index[0] if len(index) == 1 else index])
    if a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return to_number(a.reshape(()) if a.shape else a)


@implements(method="tolist")
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if a.shape else to_number(a)


@implements(method="__round__")
def round_scalar(a: Any, digits: Any) -> Any:
    if is_complex(a.dtype):
        raise TypeError("a complex number cannot be rounded by round(); use np.round")
    places = 0 if digits is None else to_int(digits)
    if number_type(a) is float and 0 < places <= _MAX_EXACT_PLACES:
        return folding.call(round, _round_as_decimal, (a, places), {})
    rounded = registry.function(np.round)(a, places)
    if digits is None:
        return to_number(rounded, int)
    return to_number(rounded) if isinstance(a, TracedNumber) else rounded


def _round_as_decimal(number: Any, places: int) -> TracedNumber:
    """NumPy rounds 0.015 * 100, which is 1.5. Python sees that 0.015 is a little less."""
    x, scale = to_tensor(number, FLOAT64), 10.0**places
    scaled = x * scale
    low = apply("floor", scaled)
    # Each part of `x` is short enough for its product to be exact.
    head = convert(convert(x, np.dtype(np.float32)), FLOAT64)
    excess = (head * scale - (low + 0.5)) + (x - head) * scale
    is_false_tie = compare("eq", scaled, low + 0.5) & compare("ne", excess, 0)
    nearer = apply("copysign", select(excess > 0, low + 1, low), x)
    whole = select(is_false_tie, nearer, apply("round", scaled))
    return TracedNumber(select(abs(scaled) < 2.0**52, whole / scale, x))


def _python_arithmetic(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    """An operator on Python numbers alone, which gives one too."""
    if name in ("lt", "le", "gt", "ge") and complex in map(number_type, operands):
        raise TypeError("complex numbers have no order")
    if name == "divmod":
        return operands[0] // operands[1], operands[0] % operands[1]
    if name in ("truediv", "floordiv", "mod"):
        is_nonzero = to_tensor(operands[1], BOOL)
        primitives.check(is_nonzero, ZeroDivisionError, "division by zero")
    if name not in ("and", "or", "xor"):
        operands = tuple(to_number(x, int) if number_type(x) is bool else x for x in operands)
    on_ints = None
    if name not in _COMPARISONS and name != "truediv" and {*map(number_type, operands)} == {int}:
        on_ints = python_numbers.IntOperation(name, [to_tensor(x, INT64) for x in operands])
    taken = _python_power(*operands) if name == "pow" else operands
    result = to_number(registry.function(ufunc)(*taken))
    if name == "pow" and number_type(result) is not int:
        python_numbers.check_range(result._tensor, *(to_tensor(x, result.dtype) for x in taken))
    note_operation(name, operands, result, on_ints)
    return result


def _python_power(base: Any, exponent: Any) -> tuple[Any, Any]:
    if type(exponent) is int and exponent >= 0:
        return base, exponent
    if complex in (number_type(base), number_type(exponent)):
        z, w = to_tensor(base, COMPLEX128), to_tensor(exponent, COMPLEX128)
        is_defined = compare("ne", z, 0) | (real(w) >= 0) & compare("eq", imag(w), 0)
        primitives.check(is_defined, ZeroDivisionError, "zero to a negative or complex power")
        return base, exponent
    python_numbers.check_power(to_tensor(base, FLOAT64), to_tensor(exponent, FLOAT64))
    return (to_number(base, float) if type(exponent) is int else base), exponent


def _defers_to(own: Traced, other: Any, name: str, is_reflected: bool) -> bool:
    """Whether the other operand's method gets its turn."""
    if isinstance(other, Traced) or number_type(other):
        return False
    if isinstance(other, np.ndarray | np.generic):
        return False
    if not is_reflected and overrides.takes_operator(other, is_scalar=type(own) is not TracedArray):
        return True
    if isinstance(other, Sequence) and not isinstance(other, str):
        # An integer times a list repeats the list.
        return isinstance(own, TracedNumber) or (name == "mul" and type(own) is not TracedArray)
    return type(own) is TracedNumber or not (
        type(own) is TracedArray or overrides.is_operand(other)
    )


def _apply(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    result = _evaluate(name, ufunc, *operands)
    note_arithmetic(name, operands, result)
    return result


def _evaluate(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    if all(map(number_type, operands)):
        eager = divmod if name == "divmod" else getattr(operator, f"__{name}__")
        return folding.call(eager, lambda *x: _python_arithmetic(name, ufunc, *x), operands, {})
    if name == "pow" and _is_square_of_bools(*operands):
        return registry.function(np.square)(operands[0])
    if name == "pow" and _is_root_of_halves(*operands):
        return registry.function(np.sqrt)(operands[0])
    return registry.function(ufunc)(*operands)


def _is_square_of_bools(base: Any, exponent: Any) -> bool:
    """The one case in which `**` and np.power differ in dtype."""
    is_bools = type(base) is TracedArray and base.dtype == BOOL
    return is_bools and number_type(exponent) is int and bool(exponent == 2)


def _is_root_of_halves(base: Any, exponent: Any) -> bool:
    """Here `**` and np.power differ at -0 and -inf."""
    is_halves = type(base) is TracedArray and base.dtype == np.float16
    is_known = number_type(exponent) is float and type(exponent) is not TracedNumber
    return is_halves and is_known and bool(exponent == 0.5)


def _binary(name: str, ufunc: np.ufunc, is_reflected: bool) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: Any) -> Any:
        if _defers_to(self, other, name, is_reflected):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        if overrides.is_overridden(overrides.UFUNC, [other]):
            return ufunc(*operands)
        overrides.refuse_wrapping([other])
        if name == "matmul" and not any(isinstance(each, np.ndarray) for each in operands):
            raise locate(TypeError("unsupported operand types for @: neither is an array"))
        return _apply(name, ufunc, *operands)

    return method


def _in_place(ufunc: np.ufunc) -> Callable[[TracedArray, Any], Any]:
    def method(self: TracedArray, other: Any) -> Any:
        if overrides.takes_operator(other, is_in_place=True):
            return NotImplemented
        if ufunc is np.power and _is_root_of_halves(self, other):
            return registry.function(np.sqrt)(self, out=self)
        return overrides.dispatching(ufunc, registry.function(ufunc))(self, other, out=self)

    return method


def _unary(name: str, ufunc: np.ufunc) -> Callable[[Traced], Any]:
    return lambda self: _apply(name, ufunc, self)


for _name, _ufunc in _ARITHMETIC.items():
    setattr(Traced, f"__{_name}__", _binary(_name, _ufunc, is_reflected=False))
    setattr(Traced, f"__r{_name}__", _binary(_name, _ufunc, is_reflected=True))
    if _name != "divmod":
        setattr(TracedArray, f"__i{_name}__", _in_place(_ufunc))
for _name, _comparison in _COMPARISONS.items():
    setattr(Traced, f"__{_name}__", _binary(_name, _comparison, is_reflected=False))
for _name, _function in _UNARY.items():
    setattr(Traced, f"__{_name}__", _unary(_name, _function))
