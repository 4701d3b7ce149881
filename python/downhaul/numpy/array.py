"""The objects that stand for ndarrays and scalars while a function is traced."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from downhaul.errors import TraceError, UnsupportedError
from downhaul.locating import locate
from downhaul.numpy import folding, overrides, registry
from downhaul.tracing import layout, messages
from downhaul.tracing.capture import libraries
from downhaul.tracing.sizes import DType, Shape, Size, describe, element_count, simplified_shape
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor

PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
# The kind of bfloat16.
PYTHON_TYPES["V"] = float

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


@dataclass(frozen=True)
class Flags:
    _array: Array

    @property
    def c_contiguous(self) -> bool:
        return layout.is_dense(self._array.shape, self._array.strides)

    @property
    def f_contiguous(self) -> bool:
        return layout.is_dense(self._array.shape[::-1], self._array.strides[::-1])

    @property
    def writeable(self) -> bool:
        return self._array.writeable

    def __getitem__(self, key: str) -> bool:
        names = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        return bool(getattr(self, names.get(key, key.lower())))


def array_ufunc(_: object, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`__array_ufunc__`, for any object that stands for a value in a trace."""
    if overrides.is_overridden(overrides.UFUNC, (*inputs, *kwargs.get("out", ()))):
        return NotImplemented
    if ufunc in _COMPARISONS and type(inputs[0]) is np.ndarray and not inputs[0].shape:
        # A NumPy scalar turns itself into an array before it compares.
        inputs = (inputs[0][()], *inputs[1:])
    return registry.ufunc_method(ufunc, method)(*inputs, **kwargs)


def array_function(_: object, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """`__array_function__`, likewise."""
    if any(map(libraries.is_user_class, types)):
        return NotImplemented
    return registry.function(function)(*args, **kwargs)


class Traced(folding.Derived):
    """What traced arrays and scalars share. Methods come from the registry, and operators from
    the module `operators`."""

    __slots__ = ("__weakref__",)

    __array_ufunc__ = array_ufunc
    __array_function__ = array_function
    device = "cpu"

    def _as_array(self) -> Array:
        raise NotImplementedError

    def _value(self, use: str) -> Any:
        if folding.depth(self) is not None:
            return folding.concrete(self)
        raise locate(
            TraceError(f"{use} needs the value of {self!r}, which is known only at run time")
        )

    @property
    def shape(self) -> Shape:
        return simplified_shape(self._as_array().shape)

    @shape.setter
    def shape(self, shape: Shape) -> None:
        raise UnsupportedError("assigning to `shape` is not supported; use `reshape`")

    @property
    def dtype(self) -> DType:
        return self._as_array().dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return element_count(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Size:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        return tuple(stride * self.itemsize for stride in self._as_array().strides)

    @property
    def flags(self) -> Flags:
        return Flags(self._as_array())

    @property
    def T(self) -> Any:
        return registry.function(np.transpose)(self)

    @property
    def real(self) -> Any:
        return registry.function(np.real)(self)

    @real.setter
    def real(self, value: Any) -> None:
        self._assign_part("real", value)

    @property
    def imag(self) -> Any:
        return registry.function(np.imag)(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self._assign_part("imag", value)

    def _assign_part(self, name: str, value: Any) -> None:
        if type(self) is not TracedArray:
            raise AttributeError(f"the attribute {name!r} of a scalar is not writable")
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        getattr(self, name)[...] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if not callable(getattr(self.__class__, name)):
            raise UnsupportedError(f"ndarray.{name} is not supported in a compiled function")
        return partial(registry.method(name), self)

    def __getitem__(self, key: Any) -> Any:
        return folding.call(operator.getitem, registry.method("__getitem__"), (self, key), {})

    def __array_namespace__(self, *, api_version: Any = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)

    def __copy__(self) -> Any:
        return registry.method("copy")(self, "K")

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        return messages.text_of(self, self._type_text(), "r")

    def __str__(self) -> str:
        return messages.text_of(self, self._type_text(), "s")

    def __format__(self, specification: str) -> str:
        return messages.text_of(self, self._type_text(), "", specification)

    def _type_text(self) -> str:
        return f"traced {describe(self.dtype, self.shape)}"

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise locate(
            TraceError(
                f"{self!r} has no contents yet, so code that is not traced cannot take it as an "
                "ndarray"
            )
        )

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth value of {self!r} is ambiguous; use any() or all()")
        return bool(self._value("this use as a Python bool"))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"{self!r} cannot be interpreted as an integer")
        return operator.index(self._value("a size, axis, Python index or `range` outside a `for`"))

    def __int__(self) -> int:
        return int(self._value("int()"))

    def __float__(self) -> float:
        return float(self._value("float()"))

    def __complex__(self) -> complex:
        return complex(self._value("complex()"))


class TracedArray(Traced):
    """Stands for an ndarray."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        super().__init__()
        self._array = array

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    __hash__ = None  # type: ignore[assignment]

    @property
    def mT(self) -> Any:
        return registry.function(np.matrix_transpose)(self)

    def _as_array(self) -> Array:
        return self._array

    def _is_written(self) -> bool:
        return self._array.storage.writes > 0

    def __contains__(self, value: Any) -> bool:
        return bool(registry.function(np.any)(registry.function(np.equal)(self, value)))

    def __len__(self) -> int:
        if not self._array.shape:
            raise TypeError("len() of unsized object")
        return operator.index(self._array.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self._array.shape:
            raise TypeError("iteration over a 0-d array")
        return (self[index] for index in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> None:
        registry.method("__setitem__")(self, key, value)


class TracedScalar(Traced):
    """Stands for a NumPy scalar, which cannot be written."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self._tensor = tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kind: type = self._tensor.dtype.type
        return kind

    __iter__ = None

    def _as_array(self) -> Array:
        return Array.holding(self._tensor)

    def __hash__(self) -> int:
        return hash(self._value("hash()"))

    def __copy__(self) -> Any:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return registry.method("__round__")(self, digits)


class TracedNumber(TracedScalar):
    """Stands for a Python number that was computed from an array, such as `float(x.sum())`."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return PYTHON_TYPES[self._tensor.dtype.kind]

    def as_tensor(self) -> Tensor:
        return self._tensor


def _shown(value: Traced) -> messages.Shown:
    forms = {TracedArray: "array", TracedScalar: "scalar", TracedNumber: "number"}
    return messages.Shown(value._as_array().read(), forms[type(value)])


messages.VIEWERS[Traced] = _shown


def array_or_scalar(array: Array) -> Traced:
    """A result as most of NumPy gives it: a scalar if its rank is 0."""
    return TracedArray(array) if array.shape else TracedScalar(array.read())


def same_kind(source: object, array: Array) -> Traced:
    """A result as methods give it: a scalar if its rank is 0 and they were called on one."""
    return array_or_scalar(array) if isinstance(source, np.generic) else TracedArray(array)
