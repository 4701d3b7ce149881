"""Teaches Downhaul a ufunc of SciPy's and a custom PyTorch op, in plain NumPy and plain PyTorch."""

from typing import Any

import numpy as np
import scipy.special
import torch

import downhaul as dh


@dh.extend.decomposition(scipy.special.xlogy)
def xlogy(x: Any, y: Any) -> Any:
    return x * np.log(np.where((x == 0) & ~np.isnan(y), 1, y))


def entropy(p: Any) -> Any:
    return -np.sum(scipy.special.xlogy(p, p))


@torch.library.custom_op("example::soft_cap", mutates_args=())  # type: ignore[untyped-decorator]
def soft_cap(x: torch.Tensor, cap: float) -> torch.Tensor:
    """Stands for a kernel in C++ or CUDA, which no compiler can see into."""
    return torch.from_numpy(cap * np.tanh(x.numpy() / cap))


soft_cap.register_fake(lambda x, cap: torch.empty_like(x))


@dh.extend.decomposition(soft_cap)
def soft_cap_in_torch(x: torch.Tensor, cap: float) -> torch.Tensor:
    return cap * torch.tanh(x / cap)


def attention_weights(scores: torch.Tensor) -> torch.Tensor:
    return torch.softmax(soft_cap(scores, 5.0), -1)


def main() -> None:
    p = np.array([0.5, 0.25, 0.25, 0.0])
    np.testing.assert_allclose(dh.jit(entropy)(p), entropy(p))
    print(f"entropy {dh.jit(entropy)(p):.4f}, with gradient {dh.grad(entropy)(p)[:3].round(4)}")

    scores = torch.linspace(-20, 20, 12).reshape(3, 4)
    compiled = torch.compile(attention_weights, backend="downhaul", fullgraph=True)
    torch.testing.assert_close(compiled(scores), attention_weights(scores))
    print("the custom op is compiled, and matches its kernel")


if __name__ == "__main__":
    main()
