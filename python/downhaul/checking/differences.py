"""Where two runs differ by more than rounding, and how to say so."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from downhaul.checking.outcomes import ENDING, Leaf, Outcome
from downhaul.checking.state import NDArray

# By the element type's name in MLIR, from the narrowest.
_TOLERANCES = {"bf16": 5e-2, "f16": 1e-2, "f32": 1e-4, "f64": 1e-10}
_ABSENT = Leaf("is absent")


def tolerance_of(graph: str) -> float:
    """That of the narrowest float type in a graph's text, whose errors any result may carry."""
    used = set(re.findall(r"[x<](bf16|f16|f32)>", graph))
    return next(value for name, value in _TOLERANCES.items() if name in used or name == "f64")


class Difference(NamedTuple):
    path: str
    expected: Leaf
    actual: Leaf
    # Which elements differ. None if it is not the values that do.
    wrong: NDArray | None = None

    def __str__(self) -> str:
        path, expected, actual = self.path.rstrip(), self.expected, self.actual
        if expected.kind != actual.kind:
            return f"{path} {actual.kind}, but in the original it {expected.kind}"
        if self.wrong is None:
            ours, theirs = (" and ".join(x.sharers) or "nothing" for x in (actual, expected))
            return f"{path} shares memory with {ours}, but in the original with {theirs}"
        assert expected.values is not None and actual.values is not None
        index = np.unravel_index(self.wrong.argmax(), self.wrong.shape)
        values = (
            f"is {actual.values[index]!s}, but in the original it is {expected.values[index]!s}"
        )
        if not index:
            return f"{path} {values}"
        count = f"{np.count_nonzero(self.wrong):,} of {self.wrong.size:,} elements"
        return f"{path}[{', '.join(map(str, index))}] {values} ({count})"


def between(expected: Outcome, actual: Outcome, tolerance: float) -> Iterator[Difference]:
    if expected.error and actual.error and isinstance(actual.error, type(expected.error)):
        return
    paths = [ENDING] if expected.error or actual.error else {**expected.leaves, **actual.leaves}
    unchanged = expected.unchanged | actual.unchanged
    for path in paths:
        first, second = (
            x.leaves.get(path, unchanged.get(path, _ABSENT)) for x in (expected, actual)
        )
        if found := of_leaves(path, first, second, tolerance):
            yield found


def of_leaves(path: str, expected: Leaf, actual: Leaf, tolerance: float) -> Difference | None:
    if expected.kind != actual.kind:
        return Difference(path, expected, actual)
    if expected.values is not None and actual.values is not None:
        wrong = _beyond(expected.values, actual.values, tolerance)
        if wrong.any():
            return Difference(path, expected, actual, wrong)
    return None if expected.sharers == actual.sharers else Difference(path, expected, actual)


def distances(expected: NDArray, actual: NDArray) -> NDArray:
    """0 between NaNs, and infinite between a NaN and a number."""
    with np.errstate(all="ignore"):
        first, second = _widened(expected), _widened(actual)
        is_same = (expected == actual) | (np.isnan(first) & np.isnan(second))
        apart = np.abs(first - second)
        return np.where(is_same, 0.0, np.where(np.isnan(apart), np.inf, apart))


def _beyond(expected: NDArray, actual: NDArray, tolerance: float) -> NDArray:
    if expected.dtype.kind in "biu":
        return np.asarray(expected != actual)
    apart = distances(expected, actual)
    if not apart.any():
        return np.zeros(apart.shape, bool)
    sizes = np.abs(_widened(expected))
    sizes = np.where(np.isfinite(sizes), sizes, 0.0)
    # A sum that cancels is only as exact as its terms, for whose size the other elements stand.
    typical = np.quantile(sizes[sizes > 0], 0.25) if sizes.any() else 0.0
    subnormal = np.finfo(np.float64 if expected.real.itemsize == 8 else np.float32).tiny
    return np.asarray(apart > tolerance * (sizes + typical) + subnormal)


def _widened(array: NDArray) -> Any:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
