"""The Mandelbrot set, point by point. Each point stops as soon as it escapes."""

from typing import Any

import numpy as np

import downhaul as dh


def escape_time(c: complex, limit: int) -> int:
    z = 0j
    for count in range(limit):
        z = z * z + c
        if abs(z) > 2:
            return count
    return limit


@dh.jit
def escape_times(xs: Any, ys: Any, limit: int) -> Any:
    image = np.zeros((len(ys), len(xs)), dtype=np.int64)
    for i in range(len(ys)):
        for j in range(len(xs)):
            image[i, j] = escape_time(complex(xs[j], ys[i]), limit)
    return image


def arguments(size: int = 400, limit: int = 200) -> list[Any]:
    return [np.linspace(-2, 0.6, size), np.linspace(-1.3, 1.3, size), limit]
