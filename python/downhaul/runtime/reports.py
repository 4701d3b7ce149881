"""Prints and raises for compiled code. `lib/Bindings/Report.cpp` calls `deliver`."""

import importlib
import json
import string
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice
from types import MemberDescriptorType
from typing import Any

import numpy as np

from downhaul.locating import locate_at
from downhaul.tracing import object_names
from downhaul.tracing.builder import ELEMENT_NAMES
from downhaul.tracing.sizes import DType

_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}
_is_silenced = ContextVar("is_silenced", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """Compiled code that this thread calls formats its messages, but does not print them."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def deliver(description: str, contents: list[bytearray], sizes: list[int]) -> None:
    report = _parsed(description)
    remaining = iter(sizes)
    values = [
        _value(data, form, element, [*islice(remaining, rank)])
        for data, (form, element, rank) in zip(contents, report["values"], strict=True)
    ]
    for position in report["details"].get("tensors", ()):
        values[position] = importlib.import_module("torch").from_numpy(values[position])
    message = _Message(values, report["details"].get("options", {}))
    if "error" in report:
        raise _exception(report, message)
    text = message.text(report["message"])
    if not _is_silenced.get():
        print(text, end="", file=object_names.find_stream(report["stream"]), flush=report["flush"])


@lru_cache(1024)
def _parsed(description: str) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(description)
    return report | {"details": json.loads(report["details"])}


def _dtype(element: str) -> DType:
    if element == "bf16":
        bfloat16: DType = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
        return bfloat16
    return next(dtype for dtype, name in ELEMENT_NAMES.items() if name == element)


def _value(data: bytearray, form: str, element: str, shape: list[int]) -> Any:
    array = np.frombuffer(data, _dtype(element)).reshape(shape)
    if form.startswith("complex"):
        array = array.view(np.result_type(array.dtype, 1j))[..., 0]
    if form.endswith("array"):
        return array
    return array.item() if form.endswith("number") else array[()]


class _Message:
    """Fills format strings. Unlike `str.format`, it reads no attribute or item of a value."""

    def __init__(self, values: Sequence[Any], options: dict[str, dict[str, Any]]) -> None:
        self._values = values
        self._options = options

    def text(self, template: str) -> str:
        return "".join(
            literal + (self._field(name, conversion, specification or "") if name else "")
            for literal, name, specification, conversion in string.Formatter().parse(template)
        )

    def _field(self, name: str, conversion: str | None, specification: str) -> str:
        value, specification = self._values[int(name)], self.text(specification)
        with np.printoptions(**self._options.get(name, {})):
            if conversion == "%":
                return f"%{specification}" % (value,)
            return format(_CONVERSIONS[conversion](value) if conversion else value, specification)

    def data(self, described: Any) -> Any:
        match described:
            case str():
                return self.text(described)
            case {"value": position}:
                return self._values[position]
            case {"tuple": items}:
                return tuple(map(self.data, items))
            case {"list": items}:
                return [*map(self.data, items)]
            case {"dict": pairs}:
                return {self.data(key): self.data(item) for key, item in pairs}
        return described


def _exception(report: dict[str, Any], message: _Message) -> BaseException:
    """Its `__init__` ran while it was traced, and is not run again."""
    details = report["details"]
    kind = object_names.find_class(details.get("class", ""), report["error"])
    arguments = [*map(message.data, details.get("arguments", [report["message"]]))]
    base = object_names.known_base(kind)
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    for name, described in details.get("attributes", {}).items():
        if type(slot := getattr(kind, name, None)) is MemberDescriptorType:
            slot.__set__(error, message.data(described))
        else:
            vars(error)[name] = message.data(described)
    return locate_at(error, *report["place"]) if "place" in report else error
