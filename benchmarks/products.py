"""Matrix products. A size is the batch if any, then rows, depth and columns."""

from typing import Any

import numpy as np
from workloads import Function, Shape, Sizes, Workload, everywhere, matmul, product, uniform_sizes


def large(dtype: type) -> Workload:
    return Workload(
        f"{np.dtype(dtype)} matmul",
        uniform_sizes(dtype, product, (1024,) * 3, (2048,) * 3, (1531, 1777, 1213)),
        *everywhere(matmul),
        work=lambda a, b: a.size * b.shape[1],
    )


def shaped(name: str, sizes: Sizes, function: Function = matmul) -> Workload:
    return Workload(name, sizes, *everywhere(function))


def singles(shapes: Any, *sizes: Shape) -> Sizes:
    return uniform_sizes(np.float32, shapes, *sizes)


def doubles(shapes: Any, *sizes: Shape) -> Sizes:
    return uniform_sizes(np.float64, shapes, *sizes)


LARGE = [large(np.float32), large(np.float64)]
SHAPED = [
    # A small batch through a dense layer.
    shaped("few rows", singles(product, (8, 768, 768), (16, 4096, 4096), (7, 1001, 1531))),
    # Points onto a few centres or components.
    shaped("few columns", doubles(product, (2000, 64, 16), (200_000, 64, 16), (10007, 37, 11))),
    # The gradient of a layer's weights.
    shaped(
        "a.T @ b",
        singles(
            lambda m, k, n: [(k, m), (k, n)], (768, 512, 768), (256, 65536, 128), (333, 517, 259)
        ),
        lambda a, b: a.T @ b,
    ),
    # PyTorch's linear layers, and the scores of a vocabulary.
    shaped(
        "a @ b.T",
        singles(
            lambda m, k, n: [(m, k), (n, k)], (128, 768, 768), (128, 768, 50257), (77, 385, 1531)
        ),
        lambda a, b: a @ b.T,
    ),
    # The heads of attention.
    shaped("batched", singles(product, (12, 128, 64, 128), (96, 512, 64, 512), (37, 49, 33, 49))),
    # Finite elements, and rigid transforms.
    shaped(
        "batched, tiny", doubles(product, (1000, 8, 8, 8), (250_000, 4, 4, 4), (10007, 3, 3, 3))
    ),
    shaped(
        "matrix @ vector",
        singles(lambda m, k: [(m, k), (k,)], (768, 768), (50257, 768), (1001, 1531)),
    ),
    shaped(
        "vector @ matrix",
        singles(lambda k, n: [(k,), (k, n)], (768, 768), (4096, 11008), (1001, 1531)),
    ),
]
