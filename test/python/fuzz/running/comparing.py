"""Compares two calls in all that their caller can see."""

from collections import Counter
from itertools import combinations

import numpy as np
import torch

from fuzz.arrays import as_numpy, is_floating, widened
from fuzz.oracle.derivatives import TOLERANCE
from fuzz.running.verdict import CLOSELY, EXACTLY, LOOSELY

_LOOSE = 0.01


class Mismatch(Exception):
    """Its arguments are the kind of difference, and the details."""


def _require_equal(kind, name, ours, eager):
    if ours != eager:
        raise Mismatch(kind, f"{name} has {ours}, and in eager {eager}")


def compare(ours, eager, referee):
    """Each maps the same names to arguments, their memory and results. Tallies the results."""
    tally = Counter()
    for name, wanted in eager.items():
        _require_equal("type", name, type(ours[name]), type(wanted))
        _compare_metadata(name, ours[name], wanted)
        radius = referee.radius_of(wanted)
        _compare_values(name, ours[name], wanted, radius, referee.zeros_have_signs)
        if name.startswith("result"):
            tally[_closeness(wanted, radius)] += 1
    arrays = [name for name in eager if isinstance(eager[name], np.ndarray | torch.Tensor)]
    for a, b in combinations(arrays, 2):
        relations = _relation(ours[a], ours[b]), _relation(eager[a], eager[b])
        _require_equal("aliasing", f"the pair of {a} and {b}", *relations)
    return tally


def _closeness(value, radius):
    if radius is None:
        return EXACTLY
    is_loose = radius > _LOOSE * np.fmax(abs(widened(value)), 1)
    return LOOSELY if is_loose.any() else CLOSELY


def compare_derivatives(ours, eager):
    """The oracle is another library, so layouts and types tell nothing."""
    for name, wanted in eager.items():
        found, wanted = as_numpy(ours[name]), as_numpy(wanted)
        _require_equal("dtype", name, found.dtype, wanted.dtype)
        _require_equal("shape", name, found.shape, wanted.shape)
        radius = TOLERANCE * max(100, abs(wanted).max(initial=0))
        _compare_values(name, found, wanted, np.full(wanted.shape, radius), False)
    return Counter({CLOSELY: sum(not name.startswith(("argument", "memory")) for name in eager)})


def are_close(first, second):
    try:
        compare_derivatives(first, second)
    except Mismatch:
        return False
    return True


def _compare_metadata(name, ours, eager):
    a, b = as_numpy(ours), as_numpy(eager)
    _require_equal("dtype", name, a.dtype, b.dtype)
    _require_equal("shape", name, a.shape, b.shape)
    _require_equal("strides", name, _strides(a), _strides(b))
    _require_equal("writeability", name, a.flags.writeable, b.flags.writeable)


def _strides(array):
    """The manual lets those of empty arrays and of axes of size 1 differ."""
    return [s for s, n in zip(array.strides, array.shape, strict=True) if n > 1 and array.size]


def _relation(a, b):
    if a is b:
        return "one object"
    a, b = as_numpy(a), as_numpy(b)
    return f"offset {a.ctypes.data - b.ctypes.data}" if np.shares_memory(a, b) else "no overlap"


def _compare_values(name, ours, eager, radius, zeros_have_signs):
    a, b = as_numpy(ours), as_numpy(eager)
    if a.dtype == bool:
        a, b = a.view(np.uint8), b.view(np.uint8)
    if a.tobytes() == b.tobytes():
        return
    kind, wrong = "values", a != b
    if is_floating(b):
        a, b = widened(a), widened(b)
        parts = [(a.real, b.real), (a.imag, b.imag)]
        wrong = np.any([(x != y) & ~(np.isnan(x) & np.isnan(y)) for x, y in parts], 0)
        if radius is not None:
            wrong &= ~((abs(a - b) <= radius) | np.isinf(radius))
        if not wrong.any() and zeros_have_signs and radius is None:
            kind = "sign of zero"
            wrong = np.any([(y == 0) & (np.signbit(x) != np.signbit(y)) for x, y in parts], 0)
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        within = "" if radius is None else f" within {radius[at]:.3g}"
        where = f"{name} at {at} and {wrong.sum() - 1} more of {wrong.size} places"
        raise Mismatch(kind, f"{where}: {a[at]}, and in eager {b[at]}{within}")
