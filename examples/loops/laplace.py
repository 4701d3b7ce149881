"""Laplace's equation on a plate with one hot edge, by Jacobi's iteration until it settles."""

from typing import Any

import numpy as np

import downhaul as dh


@dh.jit
def laplace(plate: Any, tolerance: float) -> Any:
    u = plate.copy()
    error = 1.0
    iterations = 0
    while error > tolerance:
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1])
        error = np.abs(u - old).max()
        iterations += 1
    return u, iterations


def arguments(size: int = 100, tolerance: float = 1e-5) -> list[Any]:
    plate = np.zeros((size, size))
    plate[0] = np.sin(np.linspace(0, np.pi, size))
    return [plate, tolerance]
