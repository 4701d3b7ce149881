"""What runs a workload: Downhaul, its peers, and the yardsticks that it is held against."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import probe
from workloads import Workload

Call = Callable[[], Any]


def with_numpy(workload: Workload, size: str) -> Call:
    return partial(workload.numpy, *workload.sizes[size]())


def with_downhaul(workload: Workload, size: str) -> Call:
    import downhaul as dh

    function = workload.downhaul(dh) if workload.downhaul else workload.numpy
    return partial(dh.jit(function), *workload.sizes[size]())


def with_torch(workload: Workload, size: str, compiled: bool = False) -> Call:
    import torch

    assert workload.torch
    torch.set_grad_enabled(False)
    function = workload.torch(torch)
    if compiled:
        check_inductor()
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    return partial(function, *map(torch.tensor, workload.sizes[size]()))


def check_inductor() -> None:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        sys.exit("Inductor cannot vectorise with this C++ compiler, so it would be no fair peer")


def with_jax(workload: Workload, size: str) -> Call:
    import jax

    assert workload.jax
    arrays = workload.sizes[size]()
    jax.config.update("jax_enable_x64", arrays[0].dtype == np.float64)
    function = jax.jit(workload.jax(jax), donate_argnums=(0,) if workload.in_place else ())
    arguments = jax.block_until_ready([*map(jax.numpy.array, arrays)])

    def call() -> Any:
        result = function(*arguments)
        for array in result if type(result) is tuple else (result,):
            array.block_until_ready()
        if workload.in_place:
            arguments[0] = result
        return result

    return call


def with_numba(workload: Workload, size: str) -> Call:
    import numba

    assert workload.numba
    return partial(workload.numba(numba), *workload.sizes[size]())


def forward_pass(workload: Workload, size: str) -> Call:
    assert workload.forward
    return with_downhaul(Workload(workload.name, workload.sizes, workload.forward), size)


def at_peak(workload: Workload, size: str) -> Call:
    assert workload.work
    arguments = workload.sizes[size]()
    return probe.multiply_adds(workload.work(*arguments), arguments[0].dtype)


def at_bandwidth(workload: Workload, size: str) -> Call:
    assert workload.work
    return probe.reads(workload.work(*workload.sizes[size]()))


ENGINES: dict[str, Callable[[Workload, str], Call]] = {
    "downhaul": with_downhaul,
    "numpy": with_numpy,
    "torch": with_torch,
    "inductor": partial(with_torch, compiled=True),
    "jax": with_jax,
    "numba": with_numba,
    "forward": forward_pass,
    "peak": at_peak,
    "bandwidth": at_bandwidth,
}
