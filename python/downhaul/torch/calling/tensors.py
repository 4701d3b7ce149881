"""Real tensors, on their way into compiled code and out of it. The call path calls these."""

from functools import partial
from typing import Any

import numpy as np
import torch

from downhaul import _native
from downhaul.tracing.capture import devices

# An ndarray of the memory of a tensor on the CPU, and None for any other.
as_host_array = partial(_native.tensor_to_array, torch.Tensor.__dlpack_c_exchange_api__)
_from_host_array = partial(_native.array_to_tensor, torch.Tensor.__dlpack_c_exchange_api__)


def as_array(tensor: torch.Tensor) -> Any:
    """An ndarray or a device array of the same memory."""
    return devices.take(as_stored(tensor)) if tensor.is_cuda else as_host_array(tensor)


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    """An alias that DLPack's protocol takes: with no history, conjugation or negation pending."""
    return without_pending(tensor.detach())


def without_pending(tensor: torch.Tensor) -> torch.Tensor:
    """The view of what is stored. A trace applies a pending conjugation or negation itself."""
    tensor = tensor.conj() if tensor.is_conj() else tensor
    return torch._neg_view(tensor) if tensor.is_neg() else tensor


def as_tensor(array: Any) -> torch.Tensor:
    """A tensor of the memory of an ndarray or a device array."""
    return _from_host_array(array) if type(array) is np.ndarray else torch.from_dlpack(array)


def random_state() -> np.ndarray[Any, Any]:
    """A seed from PyTorch's generator, and a count of no draws."""
    seed = torch.empty((), dtype=torch.int64, device="cpu").random_().item()
    return np.array([seed, 0], np.int64)


def strided(base: torch.Tensor, layout: tuple[Any, ...], further: Any = 0) -> torch.Tensor:
    offset, shape, strides = layout
    return base.as_strided(shape, strides, base.storage_offset() + offset + int(further))


def strided_by(base: torch.Tensor, start: int, layout: torch.Tensor) -> torch.Tensor:
    """`layout` holds the offset, the shape and the strides."""
    offset, *sizes = layout.tolist()
    return strided(base, (start + offset, sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]))


def retyped(dtype: torch.dtype, rank: int, base: torch.Tensor) -> torch.Tensor:
    """A view of the same bytes."""
    if rank == base.ndim:
        return base.view(dtype)
    return torch.view_as_real(base) if rank > base.ndim else torch.view_as_complex(base)


def note_writes(*tensors: torch.Tensor) -> None:
    """So that autograd notices if it has saved one of them."""
    torch.autograd.graph.increment_version(tensors)
