"""Python values and dtypes as text, and back."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from downhaul.errors import FormatError
from downhaul.export.description import Constant
from downhaul.tracing.builder import ELEMENT_NAMES, is_supported
from downhaul.tracing.sizes import DType

# Stands for a default that has no text, and so equals no argument.
UNKNOWN = Constant("object", "its default")

_PARSERS: dict[str, Callable[[str], Any]] = {
    "NoneType": lambda _: None,
    "bool": "True".__eq__,
    "int": int,
    "float": float,
    "complex": complex,
    "str": str,
    "bytes": bytes.fromhex,
}
# A call can be checked against these, though they cannot be made again.
_NAMED = (enum.Enum, type, range, slice, type(...))
_NAMED_BY_TORCH = ("dtype", "device", "layout", "memory_format")


def is_plain(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, complex, str)


def constant_of(value: Any) -> Constant | None:
    """None for what may change, or has no text."""
    kind = type(value)
    if kind is Constant:
        return Constant(*value)
    if is_plain(value):
        return Constant(kind.__name__, str(value))
    if kind is bytes:
        return Constant("bytes", value.hex())
    if issubclass(kind, np.dtype) and is_supported(value):
        return Constant("dtype", value.name)
    if issubclass(kind, np.generic) and is_supported(value.dtype):
        return Constant(f"numpy.{value.dtype.name}", str(value.item()))
    if issubclass(kind, _NAMED) or (
        kind.__module__ == "torch" and kind.__name__ in _NAMED_BY_TORCH
    ):
        return Constant("object", repr(value))
    return None


def value_of(constant: Constant) -> Any:
    """What cannot be made again is its text."""
    kind, text = constant
    try:
        if kind == "dtype":
            return dtype_of(text)
        if kind.startswith("numpy."):
            dtype = dtype_of(kind.removeprefix("numpy."))
            return dtype.type(_PARSERS[type(dtype.type(0).item()).__name__](text))
        return text if kind == "object" else _PARSERS[kind](text)
    except (KeyError, OverflowError, ValueError):
        raise FormatError(f"the program has a {kind} constant that cannot be read") from None


def written(constant: Constant) -> str:
    """As messages write it."""
    return constant.text if constant.type == "object" else repr(value_of(constant))


def dtype_of(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes

        is_supported(np.dtype(ml_dtypes.bfloat16))
    for dtype in ELEMENT_NAMES:
        if dtype.name == name:
            return dtype
    raise FormatError(f"the program has the unknown dtype {name!r}")
