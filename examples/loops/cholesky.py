"""The Cholesky factor of a positive definite matrix, row by row."""

from typing import Any

import numpy as np

import downhaul as dh


@dh.jit
def cholesky(a: Any) -> Any:
    n = len(a)
    lower = np.zeros_like(a)
    for i in range(n):
        for j in range(i):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - lower[i, :i] @ lower[i, :i])
    return lower


def arguments(size: int = 2000) -> list[Any]:
    a = np.random.default_rng(0).uniform(-1, 1, (size, size))
    return [a + a.T + 2 * size * np.eye(size)]
