"""Flow past a cylinder by the lattice-Boltzmann method, with nine velocities at each site."""

from typing import Any

import numpy as np

import downhaul as dh

CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])


def collided(f: Any, tau: float) -> Any:
    density = f.sum(axis=0)
    ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / density
    uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / density
    equilibrium = np.empty_like(f)
    for i in range(9):
        cu = CX[i] * ux + CY[i] * uy
        equilibrium[i] = WEIGHTS[i] * density * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
    return f - (f - equilibrium) / tau


@dh.jit
def lattice_boltzmann(f: Any, solid: Any, tau: float, steps: int) -> Any:
    f = f.copy()
    for _ in range(steps):
        out = collided(f, tau)
        for i in range(9):
            out[i, solid] = f[OPPOSITE[i], solid]
        for i in range(9):
            f[i] = np.roll(np.roll(out[i], CX[i], axis=1), CY[i], axis=0)
    return f


def arguments(size: int = 100, steps: int = 200) -> list[Any]:
    y, x = np.mgrid[:size, : 4 * size]
    solid = (x - size) ** 2 + (y - size / 2) ** 2 < (size / 8) ** 2
    wind = WEIGHTS * (1 + 3 * 0.05 * CX)
    return [wind[:, None, None] * np.ones(solid.shape), solid, 0.6, steps]
