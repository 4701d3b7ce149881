"""The programs that are measured, each written once for NumPy, PyTorch and JAX.

Downhaul compiles the NumPy version as it stands. A peer gets its library's own function where it
has one, since that is what its users would call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Function = Callable[..., Any]


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: tuple[tuple[int, ...], ...]
    dtype: type[np.floating[Any]]
    numpy: Function
    # Each takes the library's top module, so that no process imports another engine.
    torch: Callable[[Any], Function]
    jax: Callable[[Any], Function]
    # Whether the first argument is written. JAX may then reuse its memory.
    in_place: bool = False

    def arguments(self) -> list[Any]:
        generator = np.random.default_rng(0)
        return [generator.uniform(-1, 1, shape).astype(self.dtype) for shape in self.shapes]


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


WORKLOADS = [
    Workload(
        "bias+GELU",
        ((1024, 3072), (3072,)),
        np.float32,
        bias_gelu,
        lambda torch: lambda x, bias: torch.nn.functional.gelu(x + bias, approximate="tanh"),
        lambda jax: lambda x, bias: jax.nn.gelu(x + bias, approximate=True),
    ),
    Workload(
        "softmax",
        ((2048, 1024),),
        np.float32,
        softmax,
        lambda torch: lambda x: torch.softmax(x, -1),
        lambda jax: lambda x: jax.nn.softmax(x),
    ),
    Workload(
        "layer norm",
        ((2048, 768), (768,), (768,)),
        np.float32,
        layer_norm,
        lambda torch: lambda x, gain, bias: torch.layer_norm(x, gain.shape, gain, bias, 1e-5),
        jax_layer_norm,
    ),
    Workload("matmul", ((1024, 1024),) * 2, np.float32, *everywhere(matmul)),
    Workload(
        "attention",
        ((1, 12, 512, 64),) * 3,
        np.float32,
        attention,
        lambda torch: lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v),
        jax_attention,
    ),
    Workload("n-body", ((1024, 3), (1024,)), np.float64, *everywhere(nbody)),
    Workload(
        "heat stencil",
        ((1024, 1024),),
        np.float64,
        heat,
        lambda torch: heat,
        lambda jax: heat_without_writes,
        in_place=True,
    ),
    Workload("8 elements", ((8,), (8,)), np.float32, *everywhere(multiply_add)),
]
