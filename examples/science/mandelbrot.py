"""Escape times of the Mandelbrot set, with masks."""

from typing import Any

import numpy as np
from compare import compare

import downhaul as dh


@dh.jit
def escape_times(x: Any, y: Any) -> Any:
    c = x + 1j * y[:, None]
    z = np.zeros_like(c)
    steps = np.zeros(c.shape, np.int64)
    for _ in range(30):
        inside = np.abs(z) < 2
        steps += inside
        z[inside] = z[inside] ** 2 + c[inside]
    return steps


def arguments(width: int = 600) -> list[Any]:
    return [np.linspace(-2.1, 0.7, width), np.linspace(-1.2, 1.2, width * 5 // 6)]


if __name__ == "__main__":
    compare(escape_times, arguments)
