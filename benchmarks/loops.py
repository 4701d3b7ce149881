"""The programs of `examples/loops`, which have Python's own loops and branches.

Numba compiles each as it stands, but for the lattice-Boltzmann step.
"""

import inspect
from functools import partial
from types import FunctionType
from typing import Any

from workloads import Function, Workload, example


def njit(function: Function, numba: Any) -> Function:
    """`function` as if it and the helpers that it calls were each decorated."""
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if inspect.isfunction(names.get(name)):
            names[name] = njit(names[name], numba)
    compiled: Function = numba.njit(FunctionType(function.__code__, names))
    return compiled


def lattice_boltzmann_in(numba: Any) -> Function:
    """Numba has no `np.roll` along an axis, and no masks of two axes. Loops do their work."""
    lattice = example("loops/lattice_boltzmann")
    collided, cx, cy = njit(lattice.collided, numba), lattice.CX, lattice.CY
    opposite = lattice.OPPOSITE

    def run(f: Any, solid: Any, tau: float, steps: int) -> Any:
        f = f.copy()
        rows, columns = solid.shape
        for _ in range(steps):
            out = collided(f, tau)
            for y in range(rows):
                for x in range(columns):
                    if solid[y, x]:
                        for i in range(9):
                            out[i, y, x] = f[opposite[i], y, x]
            for i in range(9):
                for y in range(rows):
                    source = out[i, (y - cy[i]) % rows]
                    for x in range(columns):
                        before = x - cx[i]
                        f[i, y, x] = source[before if before < columns else 0]
        return f

    compiled: Function = numba.njit(run)
    return compiled


def program(name: str, *sizes: tuple[Any, ...], numba: Function | None = None) -> Workload:
    module = example(f"loops/{name}")
    plain = inspect.unwrap(getattr(module, name))
    by_size = {"x".join(map(str, size)): partial(module.arguments, *size) for size in sizes}
    # Thousands of steps each add a rounding.
    return Workload(name, by_size, plain, numba=numba or partial(njit, plain), roundings=10_000)


def workloads() -> list[Workload]:
    return [
        program("driven_cavity", (41, 700), (512, 5), (67, 200)),
        program("laplace", (100, 1e-5), (1000, 5e-3), (157, 1e-4)),
        program("cholesky", (2000,), (200,), (517,)),
        program("lu", (2000,), (200,), (517,)),
        program("gauss_seidel", (300, 10), (1000, 1), (67, 100)),
        program("edit_distance", (1000,), (200,), (617,)),
        program("escape_times", (400, 200), (100, 1000), (317, 50)),
        program("lattice_boltzmann", (100, 200), (400, 10), (37, 500), numba=lattice_boltzmann_in),
    ]
