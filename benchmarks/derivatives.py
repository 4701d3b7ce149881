"""Workloads of function transforms. Their NumPy versions are the derivatives in closed form."""

from functools import partial
from typing import Any

import numpy as np
from workloads import (
    GRIDS,
    HEAT_STEPS,
    Function,
    Sizes,
    Workload,
    diffused,
    heat,
    heat_without_writes,
    label,
    uniform,
    uniform_sizes,
)

WEIGHTS = (0, 1, 2, 3)


def network_arguments(batch: int, inputs: int, hidden: int, classes: int) -> list[Any]:
    """The weights of two layers, and a batch with one-hot labels."""
    shapes = (inputs, hidden), (hidden,), (hidden, classes), (classes,), (batch, inputs)
    w1, b1, w2, b2, x = uniform(np.float32, *shapes)()
    labels = np.eye(classes, dtype=np.float32)[np.arange(batch) % classes]
    return [w1 / 20, b1, w2 / 6, b2, x, labels]


def networks(*sizes: tuple[int, int, int, int]) -> Sizes:
    return {label(size): partial(network_arguments, *size) for size in sizes}


def log_softmax(z: Any) -> Any:
    z = z - z.max(-1, keepdims=True)
    return z - np.log(np.exp(z).sum(-1, keepdims=True))


def network_loss(relu: Function, normalize: Function) -> Function:
    def loss(w1: Any, b1: Any, w2: Any, b2: Any, x: Any, labels: Any) -> Any:
        return -(normalize(relu(x @ w1 + b1) @ w2 + b2) * labels).sum()

    return loss


def relu(x: Any) -> Any:
    return np.maximum(x, 0)


def torch_network(torch: Any) -> Function:
    return network_loss(torch.relu, lambda z: torch.log_softmax(z, -1))


def jax_network(jax: Any) -> Function:
    return network_loss(jax.nn.relu, jax.nn.log_softmax)


def backpropagate(w1: Any, b1: Any, w2: Any, b2: Any, x: Any, labels: Any) -> tuple[Any, ...]:
    """Each layer's input, and the gradient at its output."""
    hidden = relu(x @ w1 + b1)
    by_scores = np.exp(log_softmax(hidden @ w2 + b2)) - labels
    return x, by_scores @ w2.T * (hidden > 0), hidden, by_scores


def network_gradient(*arguments: Any) -> tuple[Any, ...]:
    x, first, hidden, second = backpropagate(*arguments)
    return x.T @ first, first.sum(0), hidden.T @ second, second.sum(0)


def per_sample_gradients(*arguments: Any) -> tuple[Any, ...]:
    x, first, hidden, second = backpropagate(*arguments)
    return x[:, :, None] * first[:, None], first, hidden[:, :, None] * second[:, None], second


def per_sample(transforms: Any, loss: Function) -> Any:
    return transforms.vmap(transforms.grad(loss, WEIGHTS), (None, None, None, None, 0, 0))


def logistic_loss(xp: Any, w: Any, x: Any) -> Any:
    return xp.log1p(xp.exp(-(x @ w))).sum()


def logistic_hessian(w: Any, x: Any) -> Any:
    p = 1 / (1 + np.exp(x @ w))
    return x.T @ (x * (p * (1 - p))[:, None])


def heat_energy(u: Any) -> Any:
    return (heat(u.copy()) ** 2).sum()


def torch_heat_energy(torch: Any, u: Any) -> Any:
    # Inductor gives a wrong gradient for the version that writes in place.
    for _ in range(HEAT_STEPS):
        u = u + torch.nn.functional.pad(diffused(u) - u[1:-1, 1:-1], (1, 1, 1, 1))
    return (u**2).sum()


def heat_gradient(u: Any) -> Any:
    gradient = 2 * heat(u.copy())
    for _ in range(HEAT_STEPS):
        flow = 0.2 * gradient[1:-1, 1:-1]
        gradient[1:-1, 1:-1] -= 4 * flow
        for rows, columns in np.s_[:-2, 1:-1], np.s_[2:, 1:-1], np.s_[1:-1, :-2], np.s_[1:-1, 2:]:
            gradient[rows, columns] += flow
    return gradient


NETWORK = network_loss(relu, log_softmax)
DERIVATIVES = [
    Workload(
        "network gradient",
        networks((50, 1000, 100, 10), (64, 4096, 2048, 10), (37, 781, 131, 7)),
        network_gradient,
        lambda torch: torch.func.grad(torch_network(torch), WEIGHTS),
        lambda jax: jax.grad(jax_network(jax), WEIGHTS),
        downhaul=lambda dh: dh.grad(NETWORK, WEIGHTS),
        forward=NETWORK,
    ),
    Workload(
        "per-sample gradients",
        networks((50, 1000, 100, 10), (128, 1024, 256, 10), (13, 197, 67, 7)),
        per_sample_gradients,
        lambda torch: per_sample(torch.func, torch_network(torch)),
        lambda jax: per_sample(jax, jax_network(jax)),
        downhaul=lambda dh: per_sample(dh, NETWORK),
    ),
    Workload(
        "Hessian",
        uniform_sizes(
            np.float64, lambda m, n: [(n,), (m, n)], (2000, 256), (32768, 256), (1001, 67)
        ),
        logistic_hessian,
        lambda torch: torch.func.hessian(partial(logistic_loss, torch)),
        lambda jax: jax.hessian(partial(logistic_loss, jax.numpy)),
        downhaul=lambda dh: dh.hessian(partial(logistic_loss, np)),
    ),
    Workload(
        "heat gradient",
        GRIDS,
        heat_gradient,
        lambda torch: torch.func.grad(partial(torch_heat_energy, torch)),
        lambda jax: jax.grad(lambda u: (heat_without_writes(u) ** 2).sum()),
        downhaul=lambda dh: dh.grad(heat_energy),
        forward=heat_energy,
    ),
]
