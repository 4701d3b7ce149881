"""Real arrays and tensors, on their way into a program and out of it."""

import sys
from typing import Any

import numpy as np

from downhaul.errors import UnsupportedError
from downhaul.export.description import Form, Leaf
from downhaul.export.nests import MismatchError
from downhaul.numpy.operands import number_type
from downhaul.tracing.capture.devices import take_on_host

type NDArray = np.ndarray[Any, Any]


def is_tensor(value: object) -> bool:
    return "torch._C" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(value: Any, name: str) -> NDArray | None:
    """The same memory, if it is an array or tensor. A pending conjugation makes it a copy."""
    if isinstance(value, np.ndarray):
        if type(value) not in (np.ndarray, np.memmap):
            raise UnsupportedError(f"{name} is a {type(value).__name__}; pass np.asarray of it")
        return value
    if not is_tensor(value):
        return take_on_host(value) if hasattr(type(value), "__dlpack__") else None
    from downhaul.torch.calling import tensors
    from downhaul.torch.values import dtypes

    dtypes.from_torch(value.dtype)
    if value.is_cuda:
        raise UnsupportedError(
            f"{name} is on {value.device}; export on the CPU, and run a program on a GPU with "
            "dh.jit(program, target='cuda')"
        )
    if (
        not value.is_cpu
        or value.is_quantized
        or value.is_nested
        or "strided" not in str(value.layout)
    ):
        raise UnsupportedError(f"{name} is no dense tensor in the CPU's memory")
    is_pending = value.is_conj() or value.is_neg()
    return tensors.as_host_array(value.resolve_conj().resolve_neg() if is_pending else value)


class Exchange:
    """The leaves of one call."""

    def __init__(self, leaves: tuple[Leaf, ...], given: list[Any]) -> None:
        self._has_tensors = False
        self._written_tensors: list[Any] = []
        self._write_backs: list[tuple[NDArray, NDArray]] = []
        self.arguments = [*map(self._taken, leaves, given)]
        self._given = given

    def finish(self, results: list[Any]) -> list[Any]:
        for original, copy in self._write_backs:
            original[...] = copy
        if not self._has_tensors:
            return results
        from downhaul.torch.calling import tensors

        if self._written_tensors:
            tensors.note_writes(*self._written_tensors)
        known = {id(x): y for x, y in zip(self.arguments, self._given, strict=True) if is_tensor(y)}
        for each in results:
            if id(each) not in known and isinstance(each, np.ndarray | np.generic):
                array = np.asarray(each)
                is_viewable = array.flags.writeable and all(x >= 0 for x in array.strides)
                known[id(each)] = tensors.as_tensor(array if is_viewable else array.copy())
        return [known.get(id(each), each) for each in results]

    def _taken(self, leaf: Leaf, value: Any) -> Any:
        if number_type(value):
            return value
        if isinstance(value, np.generic):
            return np.asarray(value) if leaf.form is Form.ARRAY else value
        array = value if type(value) is np.ndarray else as_array(value, leaf.name)
        if array is None:
            raise not_a_leaf(leaf, value)
        if array is not value and is_tensor(value):
            self._has_tensors = True
            if leaf.is_written and (value.is_conj() or value.is_neg()):
                raise UnsupportedError(f"{leaf.name} is written, so cannot be a conjugate view")
            self._written_tensors += [value] if leaf.is_written else []
        if leaf.is_written and not array.flags.writeable:
            raise ValueError(f"{leaf.name} is written, but is read-only")
        if is_usable(array):
            return array
        copy = usable_copy(array)
        self._write_backs += [(array, copy)] if leaf.is_written else []
        return copy


def is_usable(array: NDArray) -> bool:
    """Whether compiled code can take it as it is."""
    is_split = array.dtype.kind == "c" and any(step % array.itemsize for step in array.strides)
    return array.dtype.isnative and array.flags.aligned and not is_split


def usable_copy(array: NDArray) -> NDArray:
    return array.astype(array.dtype.newbyteorder("="))


def not_a_leaf(leaf: Leaf, value: Any) -> MismatchError:
    found = "None" if value is None else f"a {value.__class__.__name__}"
    expected = "a number" if leaf.form in (Form.NUMBER, Form.ITEM) else "an array"
    return MismatchError(f"{leaf.name} is {found}, but was exported as {expected}")
