"""Runs a program eagerly, and learns which values compiled code must match, and how closely."""

import contextlib

import numpy as np
import torch

from fuzz.arrays import arrays_in, as_numpy, is_array, is_floating, may_overlap
from fuzz.oracle import undefined
from fuzz.oracle.hooks import OPERATORS, Overseer, Undetermined
from fuzz.oracle.operation import Operation
from fuzz.oracle.rounding import RULES

_MOST_ELEMENTS = 320_000
_SYNONYMS = {
    **{"mul": "multiply", "sub": "subtract", "truediv": "divide", "div": "divide"},
    **{"pow": "power", "neg": "negative", "pos": "positive", "absolute": "abs", "fabs": "abs"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"},
    **{"asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh", "clamp": "clip"},
    **{"add.reduce": "sum", "add.accumulate": "cumsum", "multiply.outer": "outer"},
    **{"linalg_norm": "norm", "fft_fft": "fft", "fft_rfft": "rfft", "mod": "remainder"},
    **{"floordiv": "floor_divide"},
}
_IN_PLACE_OPERATORS = {f"i{name}": name for name in OPERATORS.values()}
_WRITERS = ("setitem", "fill", "copyto", "put", "putmask", "put_along_axis", "fill_diagonal")
_ORDERING = ("lt", "le", "gt", "ge", "max", "min", "amax", "amin", "maximum", "minimum")


class FaultOfOracle(BaseException):
    """Must not pass for an error of the program's."""


class Referee(Overseer):
    def __init__(self):
        super().__init__()
        # By `id`, with the array to keep that unique.
        self._radii = {}
        self._protected = []
        self.zeros_have_signs = True

    def radius_of(self, value):
        return self._radii.get(id(value), (None, None))[1]

    @contextlib.contextmanager
    def protecting(self, arrays):
        before, self._protected = self._protected, [*self._protected, *arrays]
        try:
            yield
        finally:
            self._protected = before

    def oversee(self, name, function, args, kwargs):
        undefined.check_call(name, args, kwargs)
        if not arrays_in(args) or (name == "getitem" and not is_array(args[0])) or name == "len":
            return function(*args, **kwargs)
        name, target = _written(name, args, kwargs)
        name = _SYNONYMS.get(name, name)
        if target is None:
            result = function(*args, **kwargs)
            radius = self._judge(Operation(name, function, args, kwargs, result, self.radius_of))
            if radius is not None:
                self._radii[id(result)] = result, radius
            return result

        # A write is first tried on a copy, so that one that is refused leaves no trace.
        trial = target.clone() if isinstance(target, torch.Tensor) else target.copy()
        if "out" in kwargs:
            function(*args, **kwargs | {"out": trial})
        else:
            function(trial, *args[1:], **kwargs)
        if trial.shape != target.shape:
            raise Undetermined("eager would resize it over whatever lies beside it")
        if any(may_overlap(target, each) for each in self._protected):
            raise Undetermined("all members of a batch would write to one array")
        op = Operation(name, _out_of_place(name, function), args, kwargs, trial, self.radius_of)
        undefined.check_write(op, target)
        if not op.is_exact or self.radius_of(target) is not None or self._judge(op) is not None:
            raise Undetermined("radii do not follow writes")
        return function(*args, **kwargs)

    def _judge(self, op):
        try:
            return self._radius(op)
        except Exception as error:
            raise FaultOfOracle(f"in judging {op.name}") from error

    def _radius(self, op):
        results = arrays_in(op.result.value)
        if any(each.dtype is torch.complex32 for each in results):
            raise Undetermined("NumPy has no such dtype")
        if any(as_numpy(each).size > _MOST_ELEMENTS for each in results):
            raise Undetermined("it is too large")
        undefined.check(op, self.zeros_have_signs)
        if not op.is_exact and op.name not in RULES:
            raise Undetermined("no bound is known")
        if not op.is_exact and op.name in _ORDERING and op.is_complex:
            raise Undetermined("a tie of real parts may go either way")
        is_real_valued = any(map(is_floating, results))
        if is_real_valued and self.zeros_have_signs:
            self.zeros_have_signs = not undefined.loses_signs_of_zeros(op)
        if op.name not in RULES or (op.is_exact and not is_real_valued):
            return None
        radius = RULES[op.name](op)
        if not np.any(radius):
            return None
        if not is_real_valued:
            raise Undetermined("only floats have radii")
        wide = op.result.wide
        is_unknown = np.isnan(radius) | (op.result.magnitude + radius > op.huge) & (radius != 0)
        if not op.is_exact:
            is_unknown = is_unknown | ~np.isfinite(wide)
        radius = np.where(is_unknown | np.isinf(radius), np.inf, np.isfinite(wide) * radius)
        if np.isinf(radius).sum() > radius.size / 2:
            raise Undetermined("too little is left to compare")
        return radius if radius.any() else None


def _written(name, args, kwargs):
    """The name of the same operation out of place, and the array that it writes, if any."""
    if "out" in kwargs:
        return name, kwargs["out"]
    if name in _IN_PLACE_OPERATORS:
        is_mutable = isinstance(args[0], np.ndarray | torch.Tensor)
        return _IN_PLACE_OPERATORS[name], args[0] if is_mutable else None
    if name.endswith(("_", ".at")) or name in _WRITERS:
        return name.rstrip("_"), args[0]
    return name, None


def _out_of_place(name, function):
    """`a @= b` needs an `a` of the result's dtype, which the rules do not keep."""
    return np.matmul if name == "matmul" and function.__name__ == "imatmul" else function
