"""The benchmark's kernels at sizes that fill a large GPU.

Their inputs are too large to pack, so they are drawn, and eager is run, where the bundle runs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from workloads import HEAT_STEPS, KERNELS, Workload

from gpu.cases import Array, epsilon, stored_dtype, widen

_WORKLOADS = {workload.name: workload for workload in KERNELS}
_WORKLOADS["copy"] = Workload("copy", {}, np.copy, lambda torch: torch.clone)
# For bfloat16, NumPy's `@` gives float32, where `dot` gives what PyTorch does.
_WORKLOADS["dot"] = Workload("dot", {}, np.dot, lambda torch: torch.matmul)


@dataclass(frozen=True)
class Kernel:
    name: str
    workload: Workload
    dtype: str
    shapes: list[tuple[int, ...]]
    # What should limit its speed.
    bound: Literal["memory", "product", "other"]
    # How often a memory-bound kernel must read its first argument, and write as much.
    passes: int = 1

    def scaled(self, divisor: int) -> Kernel:
        """With each size of 256 or more divided, for a simulator."""
        shapes = [tuple(n // divisor if n >= 256 else n for n in shape) for shape in self.shapes]
        return replace(self, shapes=shapes)

    def moved_bytes(self) -> int:
        return 2 * self.passes * math.prod(self.shapes[0]) * stored_dtype(self.dtype).itemsize

    def arguments(self) -> list[Array]:
        """bfloat16 is given as its bits."""
        generator = np.random.default_rng(0)
        arrays = [2 * generator.random(shape, np.float32) - 1 for shape in self.shapes]
        if self.dtype == "bfloat16":
            return [(array.view(np.uint32) >> 16).astype(np.uint16) for array in arrays]
        return [array.astype(self.dtype, copy=False) for array in arrays]

    def check(self, result: Array) -> None:
        """Allows 100 roundings of the largest value, as on the CPU, but only 1 for halves."""
        is_half = self.dtype.endswith("float16")
        arguments = [widen(array, self.dtype) for array in self.arguments()]
        # NumPy multiplies halves in single precision too, but without BLAS.
        expected = self.workload.numpy(*(x.astype(np.float32) if is_half else x for x in arguments))
        if result.dtype != stored_dtype(self.dtype) or result.shape != expected.shape:
            raise AssertionError(f"the result is {result.dtype}{result.shape}")
        tolerance = (1 if is_half else 100) * epsilon(self.dtype) * np.abs(expected).max()
        error = np.abs(widen(result, self.dtype) - expected).max()
        if not error <= tolerance:
            raise AssertionError(f"an error of {error}, where {tolerance} is allowed")


def _kernel(name: str, dtype: str, bound: Any, *shapes: tuple[int, ...], passes: int = 1) -> Kernel:
    label = f"matmul {dtype}" if bound == "product" else name
    return Kernel(label, _WORKLOADS[name], dtype, [*shapes], bound, passes)


# The arrays of memory-bound kernels are several times an H100's cache of 50 MB.
GPU_KERNELS = [
    _kernel("copy", "float32", "memory", (1 << 26,)),
    _kernel("bias+GELU", "float32", "memory", (16384, 3072), (3072,)),
    _kernel("softmax", "float32", "memory", (65536, 1024)),
    _kernel("layer norm", "float32", "memory", (65536, 768), (768,), (768,)),
    _kernel("heat stencil", "float64", "memory", (6144, 6144), passes=HEAT_STEPS),
    _kernel("matmul", "float32", "product", *[(4096, 4096)] * 2),
    _kernel("matmul", "float16", "product", *[(8192, 8192)] * 2),
    _kernel("dot", "bfloat16", "product", *[(8192, 8192)] * 2),
    _kernel("attention", "float32", "other", *[(8, 12, 1024, 64)] * 3),
    _kernel("n-body", "float64", "other", (8192, 3), (8192,)),
    _kernel("8 elements", "float32", "other", (8,), (8,)),
]
