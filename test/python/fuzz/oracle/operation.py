"""One operation of an eager run, as the rules for rounding see it."""

from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np
import torch

from fuzz.arrays import arrays_in, as_numpy, is_array, is_floating, widened


@dataclass
class Operand:
    value: object
    # How far from `value` each element may be in compiled code, or None if nowhere.
    radius: np.ndarray | None

    @cached_property
    def wide(self):
        return widened(self.value)

    @cached_property
    def is_finite(self):
        return bool(np.isfinite(self.wide).all())

    @cached_property
    def parts(self):
        """Real and imaginary, with zeros for what is not finite."""
        finite = self.wide if self.is_finite else np.where(np.isfinite(self.wide), self.wide, 0)
        return (finite.real, finite.imag) if finite.dtype.kind == "c" else (finite,)

    @cached_property
    def magnitude(self):
        return np.asarray(sum(map(abs, self.parts)))

    @cached_property
    def slack(self):
        return np.zeros(self.wide.shape) if self.radius is None else self.radius

    @cached_property
    def quanta(self):
        """For each element, a power of two of which it is a multiple."""
        if all((part == np.rint(part)).all() for part in self.parts) and (
            self.magnitude.max(initial=0) < 16
        ):
            return np.float64(1)
        return np.minimum.reduce([_lowest_bit(part) for part in self.parts])

    @property
    def quantum(self):
        return np.min(self.quanta, initial=1)


def _lowest_bit(values):
    fraction, exponent = np.frexp(values)
    bits = np.ldexp(fraction, 53).astype(np.int64)
    return np.where(bits, np.ldexp((bits & -bits).astype(float), exponent - 53), 1.0)


class Operation:
    def __init__(self, name, function, args, kwargs, result, radius_of):
        self.name, self.function, self.args, self.kwargs = name, function, args, kwargs
        self.result = Operand(result, None)
        self.operand = lambda value: Operand(value, radius_of(value))

    @cached_property
    def arrays(self):
        """The operands of a function that also takes axes or counts."""
        return [self.operand(each) for each in arrays_in(self.args)]

    @cached_property
    def numbers(self):
        """The operands of an elementwise function."""
        is_number = int | float | complex
        return [self.operand(x) for x in self.args if is_array(x) or isinstance(x, is_number)]

    @cached_property
    def is_exact(self):
        """Whether compiled code has just eager's operands."""
        return all(each.radius is None for each in self.arrays)

    @cached_property
    def is_complex(self):
        results = map(self.operand, arrays_in(self.result.value))
        return any(each.wide.dtype.kind == "c" for each in (*results, *self.numbers))

    @cached_property
    def _formats(self):
        values = [self.result.value, *(each.value for each in self.arrays)]
        return [ml_dtypes.finfo(as_numpy(each).dtype) for each in values if is_floating(each)]

    @cached_property
    def eps(self):
        return max(float(each.eps) for each in self._formats)

    @cached_property
    def tiny(self):
        return max(float(each.smallest_normal) for each in self._formats)

    @cached_property
    def huge(self):
        """Beyond this, one way of rounding may overflow where another does not."""
        return min(float(each.max) for each in self._formats) / 2

    def again(self, replace, positions=None):
        """The same function in double precision, on what `replace` gives for each operand."""
        is_torch = isinstance(self.result.value, torch.Tensor)

        def replaced(value, is_data):
            if isinstance(value, list | tuple) and arrays_in(value):
                return type(value)(replaced(each, is_data) for each in value)
            if not (is_array(value) if positions is None else is_data):
                return value
            array = np.array(replace(self.operand(value)), float, order="C")
            return torch.from_numpy(array) if is_torch else array

        args = [replaced(each, at in (positions or ())) for at, each in enumerate(self.args)]
        kwargs = {key: each for key, each in self.kwargs.items() if key not in ("dtype", "out")}
        return as_numpy(self.function(*args, **kwargs))
