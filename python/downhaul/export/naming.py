"""Names the arrays that a function has captured, and gives a program its own of those it writes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

type NDArray = np.ndarray[Any, Any]

_ALIGNMENT = 64
_MEMBER = re.compile(r"\._(?:modules|parameters|buffers)\['((?:[^'\\]|\\.)*)'\]")


class Weights:
    """Names that are added start with `prefix`."""

    def __init__(self, prefix: str = "") -> None:
        self.arrays: dict[str, NDArray] = {}
        self.buffers: list[str] = []
        self._prefix = prefix
        self._names: dict[tuple[Any, ...], str] = {}

    def copy(self) -> "Weights":
        other = Weights(self._prefix)
        other.arrays, other.buffers, other._names = (
            {**self.arrays},
            [*self.buffers],
            {**self._names},
        )
        return other

    def add(self, wanted: str, array: NDArray, is_buffer: bool = False) -> str:
        name, count = self._prefix + wanted, 1
        while name in self.arrays:
            count += 1
            name = f"{self._prefix}{wanted}#{count}"
        self.arrays[name] = array
        self.buffers += [name] if is_buffer else []
        self._names.setdefault(_identity(array), name)
        return name

    def name_of(self, array: NDArray, path: str) -> str:
        """`path` is the tracer's way to it, such as `self._modules['fc']._parameters['bias']`."""
        if name := self._names.get(_identity(array)):
            return name
        wanted = re.sub(r"^(self|\w+\.__self__)\.", "", _MEMBER.sub(r".\1", path))
        return self.add(wanted, array, "._buffers[" in path)


def with_own_copies(weights: Mapping[str, NDArray], written: Iterable[str]) -> dict[str, NDArray]:
    """Copies the weights that are written, together with all that share their memory."""
    result, wanted = dict(weights), set(written)
    for begin, end, names in overlapping(weights):
        if wanted.isdisjoint(names):
            continue
        start = begin - begin % _ALIGNMENT
        memory = np.zeros(end - start, np.uint8)
        for name in names:
            old = weights[name]
            offset = old.ctypes.data - start
            result[name] = np.ndarray(old.shape, old.dtype, memory, offset, old.strides)
            result[name][...] = old
    return result


def overlapping(weights: Mapping[str, NDArray]) -> list[tuple[int, int, list[str]]]:
    """The ranges of memory that the weights fill, each with the names of those in it."""
    spans: list[tuple[int, int, list[str]]] = []
    for (begin, end), name in sorted((byte_bounds(x), n) for n, x in weights.items() if x.size):
        if not spans or begin >= spans[-1][1]:
            spans.append((begin, end, []))
        first, last, names = spans[-1]
        names.append(name)
        spans[-1] = first, max(last, end), names
    return spans


def _identity(array: NDArray) -> tuple[Any, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype
