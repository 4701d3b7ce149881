"""Asks eager's own kernel whether it takes an op's dtypes, since the fake op lets many pass."""

import math
import re
import warnings
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map

from downhaul.locating import locate
from downhaul.torch.recording import schemas
from downhaul.torch.values.fakes import Fakes

# Every kernel that takes floats takes one of these alone.
_ORDINARY = ({torch.float32}, {torch.float64})
# A call with more elements than this is tried on smaller tensors.
_MOST_ELEMENTS = 1 << 12
_OF_DTYPES = re.compile(
    r"dtype|scalar ?type|same type|bool|complex|floating|integ|not (implemented|supported) for",
    re.IGNORECASE,
)
# These are gaps in the CPU's kernels, where a call's meaning is plain.
_OF_DEVICE = re.compile(r"(implemented for|[Uu]nsupported dtype) '?(\w*Half|BFloat16|UInt\d+)")


class DTypeChecks:
    def __init__(self, fakes: Fakes) -> None:
        self._fakes = fakes
        self._passed: set[Any] = set()

    def check(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        leaves = tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        dtypes = {x.dtype for x in tensors} | {x for x in leaves if type(x) is torch.dtype}
        if not tensors or dtypes in _ORDINARY:
            return
        key = op, *((x.dtype, x.ndim) if torch.is_tensor(x) else _kind(x) for x in leaves)
        if key in self._passed:
            return
        sizes = [size for each in tensors for size in each.shape]
        is_small = all(type(size) is int for size in sizes) and (
            sum(math.prod(each.shape) for each in tensors) <= _MOST_ELEMENTS
        )
        if not _may_run(op, leaves, is_small):
            return
        with self._fakes.on_real_tensors(), warnings.catch_warnings(action="ignore"):
            given, named = tree_map(lambda leaf: _example(leaf, is_small), (args, kwargs))
            try:
                op(*given, **named)
            except (RuntimeError, TypeError, ValueError, IndexError) as error:
                if _OF_DTYPES.search(text := str(error)) and not _OF_DEVICE.search(text):
                    raise locate(type(error)(text)) from None
        self._passed.add(key)


def _may_run(op: OpOverload, leaves: list[Any], is_small: bool) -> bool:
    """Whether to run it costs little and changes nothing, and its numbers fit its tensors."""
    devices = (x.device if torch.is_tensor(x) else x for x in leaves)
    is_on_cpu = all(each.type == "cpu" for each in devices if type(each) is torch.device)
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    if op.namespace != "aten" or op.is_view or is_random or not is_on_cpu:
        return False
    counts = [x for x in schemas.arguments(op) if x.kind in ("SymInt", "int") and x.name != "dim"]
    if not counts:
        return True
    largest = math.prod(max(abs(each), 1) for each in leaves if type(each) is int)
    return is_small and torch.SymInt not in map(type, leaves) and largest <= _MOST_ELEMENTS


def _kind(value: Any) -> Any:
    return value if type(value) in (torch.dtype, str) else type(value)


def _example(leaf: Any, is_small: bool) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(leaf), leaf)
    shape = [size if is_small else min(size, 2) if type(size) is int else 2 for size in leaf.shape]
    return torch.zeros(shape, dtype=leaf.dtype, device="cpu")
