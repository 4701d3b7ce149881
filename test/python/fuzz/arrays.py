"""Treats NumPy's arrays and PyTorch's tensors alike."""

import ml_dtypes
import numpy as np
import torch


def is_array(value):
    return isinstance(value, np.ndarray | np.generic | torch.Tensor)


def as_numpy(value):
    """An array with the same memory and strides."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.dtype == torch.bfloat16:
        return value.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return value.detach().resolve_conj().resolve_neg().numpy()


def as_tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def is_floating(value):
    """Complex numbers count."""
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.is_complex()
    return value.dtype.kind in "fcV" if is_array(value) else isinstance(value, float | complex)


def widened(value):
    array = as_numpy(value)
    return array.astype(complex if array.dtype.kind == "c" else float)


def may_overlap(a, b):
    return np.may_share_memory(as_numpy(a), as_numpy(b))


def arrays_in(nest):
    if isinstance(nest, list | tuple):
        return [array for each in nest for array in arrays_in(each)]
    return [nest] if is_array(nest) else []
