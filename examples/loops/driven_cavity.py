"""Navier-Stokes flow in a square cavity whose lid slides, with 50 pressure sweeps in each step."""

from typing import Any

import numpy as np

import downhaul as dh


def pressure_source(u: Any, v: Any, dx: float, dt: float) -> Any:
    ux = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
    uy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dx)
    vx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
    vy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
    return (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2


def solve_pressure(p: Any, source: Any, dx: float, sweeps: int) -> None:
    for _ in range(sweeps):
        old = p.copy()
        neighbours = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
        p[1:-1, 1:-1] = (neighbours - dx**2 * source) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def transported(f: Any, u: Any, v: Any, dx: float, dt: float, viscosity: float) -> Any:
    inner = f[1:-1, 1:-1]
    advection = u[1:-1, 1:-1] * (inner - f[1:-1, :-2]) + v[1:-1, 1:-1] * (inner - f[:-2, 1:-1])
    diffusion = f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * inner
    return inner - dt / dx * advection + viscosity * dt / dx**2 * diffusion


@dh.jit
def driven_cavity(n: int, steps: int, sweeps: int, dt: float, viscosity: float) -> Any:
    dx = 2 / (n - 1)
    u = np.zeros((n, n))
    v = np.zeros((n, n))
    p = np.zeros((n, n))
    u[-1, :] = 1
    for _ in range(steps):
        un = u.copy()
        vn = v.copy()
        solve_pressure(p, pressure_source(u, v, dx, dt), dx, sweeps)
        px = (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * dx)
        py = (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * dx)
        u[1:-1, 1:-1] = transported(un, un, vn, dx, dt, viscosity) - dt * px
        v[1:-1, 1:-1] = transported(vn, un, vn, dx, dt, viscosity) - dt * py
    return u, v, p


def arguments(size: int = 41, steps: int = 700) -> list[Any]:
    return [size, steps, 50, min(0.001, 2 / size**2), 0.1]
