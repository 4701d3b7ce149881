"""One time step of Navier-Stokes flow in a square cavity whose lid slides."""

from typing import Any

import numpy as np
from compare import compare

import downhaul as dh


def d_dx(f: Any, h: float) -> Any:
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def d_dy(f: Any, h: float) -> Any:
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def neighbours(f: Any) -> Any:
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def transported(f: Any, u: Any, v: Any, h: float, dt: float, viscosity: float) -> Any:
    inner = f[1:-1, 1:-1]
    advection = u[1:-1, 1:-1] * d_dx(f, h) + v[1:-1, 1:-1] * d_dy(f, h)
    return inner + dt * (viscosity * (neighbours(f) - 4 * inner) / h**2 - advection)


@dh.jit
def advance(u: Any, v: Any, p: Any, h: float, dt: float, viscosity: float) -> Any:
    ux, uy, vx, vy = d_dx(u, h), d_dy(u, h), d_dx(v, h), d_dy(v, h)
    source = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
    for _ in range(50):
        p[1:-1, 1:-1] = (neighbours(p) - h**2 * source) / 4
        p[:, 0] = p[:, 1]
        p[:, -1] = p[:, -2]
        p[0] = p[1]
        p[-1] = 0

    old_u, old_v = u.copy(), v.copy()
    u[1:-1, 1:-1] = transported(old_u, old_u, old_v, h, dt, viscosity) - dt * d_dx(p, h)
    v[1:-1, 1:-1] = transported(old_v, old_u, old_v, h, dt, viscosity) - dt * d_dy(p, h)
    return np.hypot(u, v)


def arguments(size: int = 201) -> list[Any]:
    u, v, p = (np.zeros((size, size)) for _ in range(3))
    u[-10:, 1:-1] = np.linspace(0, 1, 10)[:, None]
    h = 2 / (size - 1)
    return [u, v, p, h, h * h, 0.1]


if __name__ == "__main__":
    compare(advance, arguments)
