"""Conjugate gradients on Poisson's equation, with no matrix."""

from typing import Any

import numpy as np
from compare import compare

import downhaul as dh


def laplacian(u: Any) -> Any:
    padded = np.pad(u, 1)
    return 4 * u - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]


@dh.jit
def solve(b: Any) -> Any:
    x = np.zeros_like(b)
    residual = b.copy()
    direction = b.copy()
    error = np.sum(residual**2)
    for _ in range(40):
        image = laplacian(direction)
        step = error / np.sum(direction * image)
        x += step * direction
        residual -= step * image
        previous, error = error, np.sum(residual**2)
        direction = residual + error / previous * direction
    return x


def arguments(size: int = 400) -> list[Any]:
    return [np.random.default_rng(0).normal(size=(size, size))]


if __name__ == "__main__":
    compare(solve, arguments)
