"""What is measured: kernels for NumPy, PyTorch and JAX, and scientific programs for NumPy.

Downhaul compiles the NumPy version as it stands. A peer gets its library's own function where it
has one, since that is what its users would call.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

Function = Callable[..., Any]
Shape = tuple[int, ...]
Arguments = Callable[[], list[Any]]
# By label. The first is the main size. Of three, one fits the caches, one does not, and one is no
# multiple of any tile.
Sizes = Mapping[str, Arguments]


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: Sizes
    numpy: Function
    # Each takes the library's top module, so that no process imports another engine.
    torch: Callable[[Any], Function] | None = None
    jax: Callable[[Any], Function] | None = None
    numba: Callable[[Any], Function] | None = None
    # Whether the first argument is written. JAX may then reuse its memory.
    in_place: bool = False
    # Of a derivative: what Downhaul compiles instead, and the function whose gradient it is.
    downhaul: Callable[[Any], Function] | None = None
    forward: Function | None = None
    # How far a result may be from NumPy's, in epsilons of its largest value.
    roundings: int = 100
    # From the arguments, the multiply-adds or the bytes read that a call cannot do without.
    work: Callable[..., int] | None = None

    def arguments(self) -> list[Any]:
        return next(iter(self.sizes.values()))()


def uniform(dtype: type, *shapes: Shape) -> Arguments:
    def arguments() -> list[Any]:
        generator = np.random.default_rng(0)
        return [generator.uniform(-1, 1, shape).astype(dtype) for shape in shapes]

    return arguments


def label(shape: Shape) -> str:
    return "x".join(map(str, shape))


def uniform_sizes(dtype: type, shapes: Callable[..., list[Shape]], *sizes: Shape) -> Sizes:
    """`shapes` takes the numbers of one size, and gives the shape of each argument."""
    return {label(size): uniform(dtype, *shapes(*size)) for size in sizes}


def one_array(*shape: int) -> list[Shape]:
    return [shape]


def product(*size: int) -> list[Shape]:
    *batch, rows, depth, columns = size
    return [(*batch, rows, depth), (*batch, depth, columns)]


def bias_gelu(x: Any, bias: Any) -> Any:
    h = x + bias
    return 0.5 * h * (1 + np.tanh(0.7978845608028654 * (h + 0.044715 * h * h * h)))


def softmax(x: Any) -> Any:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias


def matmul(a: Any, b: Any) -> Any:
    return a @ b


def attention(q: Any, k: Any, v: Any) -> Any:
    return softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v


def nbody(position: Any, mass: Any) -> Any:
    offset = position[None, :, :] - position[:, None, :]
    pull = mass * ((offset * offset).sum(-1) + 0.01) ** -1.5
    return (offset * pull[:, :, None]).sum(1)


HEAT_STEPS = 10
GRIDS = uniform_sizes(np.float64, one_array, (1024, 1024), (2560, 2560), (131, 197))


def diffused(u: Any) -> Any:
    centre = u[1:-1, 1:-1]
    return centre + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


def heat(u: Any) -> Any:
    for _ in range(HEAT_STEPS):
        u[1:-1, 1:-1] = diffused(u)
    return u


def heat_without_writes(u: Any) -> Any:
    for _ in range(HEAT_STEPS):
        u = u.at[1:-1, 1:-1].set(diffused(u))
    return u


def multiply_add(a: Any, b: Any) -> Any:
    return a * b + a


def jax_attention(jax: Any) -> Function:
    # Its dot_product_attention wants another layout, and would be charged for the transposes.
    return lambda q, k, v: jax.nn.softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v


def jax_layer_norm(jax: Any) -> Function:
    return lambda x, gain, bias: jax.nn.standardize(x, epsilon=1e-5) * gain + bias


def everywhere(function: Function) -> tuple[Function, Function, Function]:
    return function, lambda torch: function, lambda jax: function


KERNELS = [
    Workload(
        "bias+GELU",
        uniform_sizes(
            np.float32, lambda m, n: [(m, n), (n,)], (1024, 3072), (8192, 3072), (77, 1531)
        ),
        bias_gelu,
        lambda torch: lambda x, bias: torch.nn.functional.gelu(x + bias, approximate="tanh"),
        lambda jax: lambda x, bias: jax.nn.gelu(x + bias, approximate=True),
    ),
    Workload(
        "softmax",
        uniform_sizes(np.float32, one_array, (2048, 1024), (16384, 1024), (333, 197)),
        softmax,
        lambda torch: lambda x: torch.softmax(x, -1),
        lambda jax: lambda x: jax.nn.softmax(x),
    ),
    Workload(
        "layer norm",
        uniform_sizes(
            np.float32, lambda m, n: [(m, n), (n,), (n,)], (2048, 768), (32768, 768), (197, 385)
        ),
        layer_norm,
        lambda torch: lambda x, gain, bias: torch.layer_norm(x, gain.shape, gain, bias, 1e-5),
        jax_layer_norm,
    ),
    Workload(
        "matmul",
        uniform_sizes(np.float32, product, (1024,) * 3, (2048,) * 3, (333, 517, 259)),
        *everywhere(matmul),
    ),
    Workload(
        "attention",
        uniform_sizes(
            np.float32,
            lambda *shape: [shape] * 3,
            (1, 12, 512, 64),
            (2, 12, 1024, 64),
            (1, 5, 197, 43),
        ),
        attention,
        lambda torch: lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v),
        jax_attention,
    ),
    Workload(
        "n-body",
        uniform_sizes(np.float64, lambda n: [(n, 3), (n,)], (1024,), (2048,), (131,)),
        *everywhere(nbody),
    ),
    Workload(
        "heat stencil",
        GRIDS,
        heat,
        lambda torch: heat,
        lambda jax: heat_without_writes,
        in_place=True,
    ),
    Workload("8 elements", {"8": uniform(np.float32, (8,), (8,))}, *everywhere(multiply_add)),
]


def example(path: str) -> ModuleType:
    """The module `examples/PATH.py`, under a name that no example in another folder has."""
    root = Path(__file__).parents[1]
    sys.path += {str(root), str((root / "examples" / path).parent)} - {*sys.path}
    return import_module(f"examples.{path.replace('/', '.')}")


def program(name: str, function: str, *sizes: int) -> Workload:
    module = example(f"science/{name}")
    by_size: Sizes = {str(size): partial(module.arguments, size) for size in sizes}
    return Workload(name, by_size, inspect.unwrap(getattr(module, function)))


def programs() -> list[Workload]:
    return [
        program("black_scholes", "prices", 1_000_000, 16_384, 100_003),
        program("cavity", "advance", 201, 64, 1280),
        program("conjugate_gradients", "solve", 400, 1280, 101),
        program("kmeans", "kmeans", 20_000, 262_144, 2003),
        program("mandelbrot", "escape_times", 600, 1536, 131),
        program("nbody", "leapfrog", 500, 1536, 131),
    ]
