"""Asks eager's kernel whether it takes an op's dtypes and numbers, since fakes let many pass."""

import math
import re
import warnings
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map

from downhaul.locating import locate
from downhaul.torch.recording import schemas
from downhaul.torch.registry import as_tensor, aten
from downhaul.torch.values.fakes import Fakes
from downhaul.torch.values.symbols import SYMBOLIC
from downhaul.tracing import primitives
from downhaul.tracing.sizes import FLOAT64, DType, is_inexact

type Arguments = dict[str, Any]

# Every kernel that takes floats takes one of these alone.
_ORDINARY = ({torch.float32}, {torch.float64})
_NEVER_FLOATS = frozenset(("index", "mask", "condition"))
_LARGEST_ORDINARY = torch.finfo(torch.float32).max
# A call with more elements than this is tried on smaller tensors.
_MOST_ELEMENTS = 1 << 12
_FILLS = (aten.full.default, aten.new_full.default, aten.scalar_tensor.default)
_OF_TYPES = re.compile(
    r"dtype|scalar ?type|same type|bool|complex|floating|integ|not (implemented|supported) for"
    r"|promotion for|can't be cast|without overflow",
    re.IGNORECASE,
)
# These are gaps in the CPU's kernels, where a call's meaning is plain.
_OF_DEVICE = re.compile(r"(implemented for|[Uu]nsupported dtype) '?(\w*Half|BFloat16|UInt\d+)")
# A check for float32 would slow every step of an optimizer.
_OVERFLOW = re.compile(r"to type (?:\w+::)?(u?int\d*|Half)(?:_t)? without overflow")


class EagerChecks:
    def __init__(self, fakes: Fakes) -> None:
        self._fakes = fakes
        # For each kind of call that has passed, the dtypes that its run-time numbers must fit.
        self._passed: dict[Any, dict[str, DType]] = {}

    def check(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = schemas.by_name(op, args, kwargs)
        if op in _FILLS and "size" in given:
            given["size"] = _shrunk(given["size"])
        leaves = tree_leaves(given)
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        dtypes = {x.dtype for x in tensors} | {x for x in leaves if type(x) is torch.dtype}
        numbers = _numbers(op, given)
        literals = [each for each in numbers.values() if type(each) in (int, float, complex)]
        # Subtraction refuses a bool, and any sum of numbers refuses one for its factor.
        has_bool = bool in (type(given.get("other")), type(given.get("alpha")))
        is_tame = all(map(_is_tame, literals)) and not has_bool
        is_ordinary = dtypes in _ORDINARY and is_tame and _NEVER_FLOATS.isdisjoint(given)
        if not (tensors or op in _FILLS) or is_ordinary:
            return
        key = op, *map(_kind, leaves), *literals
        if key not in self._passed:
            is_small = _is_small(tensors)
            if not _may_run(op, leaves, is_small):
                return
            with self._fakes.on_real_tensors(), warnings.catch_warnings(action="ignore"):
                examples = tree_map(lambda leaf: _example(leaf, is_small), given)
                self._passed[key] = _rehearse(op, examples, numbers)
        for name, dtype in self._passed[key].items():
            self._check_fit(numbers[name], dtype)

    def _check_fit(self, number: Any, dtype: DType) -> None:
        is_tensor = isinstance(number, torch.Tensor)
        value = self._fakes.read(number) if is_tensor else self._fakes.symbols.scalar_of(number)
        x = as_tensor(value, FLOAT64)
        if is_inexact(dtype):
            fits = ~((abs(x) > float(np.finfo(dtype).max)) & (abs(x) < math.inf))
        else:
            limits = np.iinfo(dtype)
            # A negative int may wrap round once.
            wraps = dtype.kind == "u" and not _is_float(number)
            fits = (x >= float(-limits.max if wraps else limits.min)) & (x <= float(limits.max))
        message = f"value cannot be converted to type {dtype} without overflow"
        primitives.check(fits, RuntimeError, message)


def _rehearse(op: OpOverload, examples: Arguments, numbers: Arguments) -> dict[str, DType]:
    """Raises eager's error. To learn what a run-time number must fit, it tries a huge one."""
    error = _error_of(op, examples)
    if error and _OF_TYPES.search(text := str(error)) and not _OF_DEVICE.search(text):
        raise locate(type(error)(text))
    limits = {}
    for name, number in numbers.items():
        if type(number) in SYMBOLIC or isinstance(number, torch.Tensor):
            huge = 1e30 if _is_float(number) else 2**62
            if isinstance(number, torch.Tensor):
                huge = torch.tensor(huge, device="cpu")
            if found := _OVERFLOW.search(str(_error_of(op, examples | {name: huge}))):
                limits[name] = np.dtype({"int": "int32", "Half": "half"}.get(found[1], found[1]))
    return limits


def _error_of(op: OpOverload, examples: Arguments) -> Exception | None:
    try:
        op(**examples)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return error
    return None


def _numbers(op: OpOverload, given: Arguments) -> Arguments:
    """The arguments that a kernel may convert with a check. A `value` may be a tensor of rank 0."""
    return {
        each.name: given[each.name]
        for each in schemas.arguments(op)
        if each.kind == "number" or (each.name == "value" and _is_real_scalar(given["value"]))
    }


def _is_real_scalar(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.ndim and not value.is_complex()


def _is_float(number: Any) -> bool:
    return number.is_floating_point() if torch.is_tensor(number) else type(number) is torch.SymFloat


def _is_tame(number: complex) -> bool:
    return not number.imag and not _LARGEST_ORDINARY < abs(number) < math.inf


def _is_small(tensors: list[torch.Tensor]) -> bool:
    is_static = all(type(size) is int for each in tensors for size in each.shape)
    return is_static and sum(math.prod(each.shape) for each in tensors) <= _MOST_ELEMENTS


def _may_run(op: OpOverload, leaves: list[Any], is_small: bool) -> bool:
    """Whether to run it costs little and changes nothing, and its counts fit its tensors."""
    devices = (x.device if torch.is_tensor(x) else x for x in leaves)
    is_on_cpu = all(each.type == "cpu" for each in devices if type(each) is torch.device)
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    if op.namespace != "aten" or op.is_view or is_random or not is_on_cpu:
        return False
    counts = [x for x in schemas.arguments(op) if x.kind in ("SymInt", "int") and x.name != "dim"]
    if not counts or op in _FILLS:
        return True
    largest = math.prod(max(abs(each), 1) for each in leaves if type(each) is int)
    return is_small and torch.SymInt not in map(type, leaves) and largest <= _MOST_ELEMENTS


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, *_shrunk(leaf.shape)
    if type(leaf) is int:
        return int, min(leaf, 2)
    return leaf if type(leaf) in (torch.dtype, str) else type(leaf)


def _shrunk(shape: Any) -> list[int]:
    """Kernels treat empty tensors and single elements apart."""
    return [min(size, 2) if type(size) is int else 2 for size in shape]


def _example(leaf: Any, is_small: bool) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(leaf), leaf)
    shape = leaf.shape if is_small else _shrunk(leaf.shape)
    return torch.zeros(shape, dtype=leaf.dtype, device="cpu")
