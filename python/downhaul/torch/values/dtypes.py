"""PyTorch's dtypes as the tracer's, which are NumPy's."""

from functools import cache

import ml_dtypes
import numpy as np
import torch

from downhaul.errors import UnsupportedError
from downhaul.tracing.builder import ELEMENT_NAMES, SUPPORTED_DTYPES, is_supported
from downhaul.tracing.sizes import DType

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
is_supported(BFLOAT16)

# A quantized tensor is traced as its integers.
QUANTIZED: dict[torch.dtype, DType] = {
    torch.qint8: np.dtype(np.int8),
    torch.quint8: np.dtype(np.uint8),
    torch.qint32: np.dtype(np.int32),
}
_DTYPES = {getattr(torch, dtype.name): dtype for dtype in ELEMENT_NAMES} | QUANTIZED


def from_torch(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"{dtype} is not supported, only {SUPPORTED_DTYPES}")
    return _DTYPES[dtype]


@cache
def to_torch(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)
