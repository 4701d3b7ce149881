"""Both LU factors in one matrix, by Gaussian elimination row by row, without pivoting."""

from typing import Any

import numpy as np

import downhaul as dh


@dh.jit
def lu(a: Any) -> Any:
    a = a.copy()
    n = len(a)
    for i in range(1, n):
        for k in range(i):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return a


def arguments(size: int = 2000) -> list[Any]:
    return [np.random.default_rng(0).uniform(-1, 1, (size, size)) + size * np.eye(size)]
