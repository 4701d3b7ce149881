"""Gives a user's decomposition of a ufunc the ufunc's own promotion, broadcasting and keywords."""

from functools import partial
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy import registry, ufuncs
from downhaul.numpy.array import TracedArray
from downhaul.numpy.operands import broadcast_shape, check_cast, described, to_array
from downhaul.numpy.registry import Implementation
from downhaul.tracing.sizes import DType, Shape, broadcasts_to
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, broadcast, convert


def traced_form(ufunc: np.ufunc, decomposition: Implementation) -> Implementation:
    return ufuncs.traced_form(ufunc, partial(_kernel, ufunc, decomposition))


def _kernel(ufunc: np.ufunc, decomposition: Implementation, *inputs: Tensor) -> tuple[Tensor, ...]:
    name = f"the decomposition of {registry.qualified_name(ufunc)}"
    shape = broadcast_shape(name, map(Array.holding, inputs))
    returned = decomposition(*(TracedArray(Array.holding(broadcast(x, shape))) for x in inputs))
    results = returned if type(returned) is tuple else () if returned is None else (returned,)
    if len(results) != ufunc.nout:
        raise TypeError(f"{name} gives {len(results)} results, not {ufunc.nout}")
    dtypes = ufunc.resolve_dtypes((*(x.dtype for x in inputs), *[None] * ufunc.nout))[ufunc.nin :]
    return tuple(_fitted(name, x, shape, dtype) for x, dtype in zip(results, dtypes, strict=True))


def _fitted(name: str, result: Any, shape: Shape, dtype: DType) -> Tensor:
    array = to_array(result)
    if not broadcasts_to(array.shape, shape):
        raise ShapeError(f"{name} gives {described(array)} for operands of shape {shape}")
    check_cast(name, array.dtype, dtype, "same_kind")
    return convert(array.read(), dtype)
