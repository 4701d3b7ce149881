"""Gauss-Seidel sweeps for Poisson's equation. Each element needs the one just written."""

from typing import Any

import numpy as np

import downhaul as dh


@dh.jit
def gauss_seidel(source: Any, h: float, sweeps: int) -> Any:
    rows, columns = source.shape
    u = np.zeros((rows, columns))
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                neighbours = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] = 0.25 * (neighbours - h * h * source[i, j])
    return u


def arguments(size: int = 300, sweeps: int = 10) -> list[Any]:
    return [np.random.default_rng(0).normal(size=(size, size)), 1 / (size - 1), sweeps]
