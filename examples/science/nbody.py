"""Leapfrog integration of gravitating bodies."""

from typing import Any

import numpy as np
from compare import compare

import downhaul as dh


def acceleration(position: Any, mass: Any) -> Any:
    offset = position[None] - position[:, None]
    pull = mass / (np.sum(offset**2, axis=-1) + 0.01) ** 1.5
    return np.einsum("ijk,ij->ik", offset, pull)


@dh.jit
def leapfrog(position: Any, velocity: Any, mass: Any, dt: float) -> Any:
    for _ in range(4):
        position += dt / 2 * velocity
        velocity += dt * acceleration(position, mass)
        position += dt / 2 * velocity
    return 0.5 * np.sum(mass[:, None] * velocity**2)


def arguments(count: int = 500) -> list[Any]:
    generator = np.random.default_rng(0)
    position, velocity = (generator.normal(size=(count, 3)) for _ in range(2))
    return [position, velocity, np.full(count, 1 / count), 0.01]


if __name__ == "__main__":
    compare(leapfrog, arguments)
