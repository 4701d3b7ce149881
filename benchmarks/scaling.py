"""Measures what symbolic sizes, long Python loops, their gradients and large writes cost."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from measure import Sampler, watch_memory
from workloads import diffused, softmax, uniform

import downhaul as dh


def report_symbolic_sizes() -> None:
    compiled = dh.jit(softmax)
    before = dh.stats()["compiles"]
    for step in range(50):
        (x,) = uniform(np.float32, (10 + 7 * step, 20 + 13 * step))()
        np.testing.assert_allclose(compiled(x), softmax(x), rtol=1e-5)
    print(f"Softmax at 50 sizes: {dh.stats()['compiles'] - before} compiles")

    for shape in [(256, 128), (333, 777), (2048, 1024)]:
        arguments = uniform(np.float32, shape)()
        static, symbolic = (Sampler(partial(f, *arguments)) for f in (dh.jit(softmax), compiled))
        ratio = statistics.median(symbolic.sample() / static.sample() for _ in range(21))
        print(f"Softmax of {shape}: symbolic code takes {ratio:.2f}x the time of static code")


def first_call(function: Callable[..., Any], argument: Any) -> tuple[float, float]:
    """Its seconds, and its MiB beyond those that any compilation touches."""
    dh.jit(softmax)(np.ones(100))
    peak = watch_memory()
    start = time.perf_counter()
    dh.jit(function)(argument)
    return time.perf_counter() - start, peak() / 2**20


def unroll_stencil(steps: int) -> tuple[float, float]:
    def heat(u: Any) -> None:
        for _ in [None] * steps:  # a loop over a range would be kept
            u[1:-1, 1:-1] = diffused(u)

    return first_call(heat, np.ones((100, 100)))


def write_one_row() -> tuple[float, float]:
    def write(a: Any) -> None:
        a[5] = a[4] + 1

    return first_call(write, np.ones((2**14, 2**13)))


def wave_step(u: Any, v: Any, stiffness: Any) -> tuple[Any, Any]:
    """A ring of pendulums, each joined to its neighbours by springs."""
    v = v + 1e-3 * (stiffness * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) - np.sin(u))
    return u + 1e-3 * v, v


def swing_for(step: Callable[..., Any], stiffness: Any, u: Any, steps: int) -> Any:
    v = np.zeros_like(u)
    for _ in range(steps):
        u, v = step(u, v, stiffness)
    return (u * u).mean()


def swing_while(step: Callable[..., Any], stiffness: Any, u: Any, steps: int) -> Any:
    v, now = np.zeros_like(u), 0 * stiffness
    while now < steps:
        u, v = step(u, v, stiffness)
        now += 1
    return (u * u).mean()


SIMULATIONS: dict[str, Callable[..., Any]] = {
    "no checkpoint": partial(swing_for, wave_step),
    "checkpoint round the step": partial(swing_for, dh.checkpoint(wave_step)),
    "checkpoint round the loop": dh.checkpoint(partial(swing_for, wave_step)),
    "checkpoint round the step of a while loop": partial(swing_while, dh.checkpoint(wave_step)),
    "checkpoint round a while loop": dh.checkpoint(partial(swing_while, wave_step)),
}


def differentiate_simulation(name: str, steps: int) -> tuple[float, float, float]:
    """The gradient's seconds, its MiB, and its error relative to finite differences."""
    (u,) = uniform(np.float64, (4096,))()
    gradient, simulate = dh.grad(SIMULATIONS[name]), dh.jit(SIMULATIONS["no checkpoint"])
    gradient(0.5, u, 1)
    peak, start = watch_memory(), time.perf_counter()
    slope = gradient(0.5, u, steps)
    seconds, memory = time.perf_counter() - start, peak() / 2**20
    expected = (simulate(0.5 + 1e-6, u, steps) - simulate(0.5 - 1e-6, u, steps)) / 2e-6
    return seconds, memory, abs(slope / expected - 1)


def main() -> None:
    os.environ["DOWNHAUL_CACHE_DIR"] = "off"
    report_symbolic_sizes()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for steps in (1000, 2000, 4000):
            seconds, memory = fresh.apply(unroll_stencil, (steps,))
            print(f"First call of {steps} stencil steps: {seconds:.2f} s, {memory:.0f} MiB")
        print(f"Writing one row of a 1 GiB argument: {fresh.apply(write_one_row)[1]:.0f} MiB")
        for name, steps in product(SIMULATIONS, (625, 2500, 10_000)):
            seconds, memory, error = fresh.apply(differentiate_simulation, (name, steps))
            figures = f"{seconds:.2f} s, {memory:.1f} MiB, error {error:.0e}"
            print(f"Gradient of {steps} steps, {name}: {figures}")


if __name__ == "__main__":
    main()
