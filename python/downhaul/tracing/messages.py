"""Text that shows traced values, and the ops that print or raise it when the code runs.

Such a text is an ordinary string, so that any Python can put it together. It shows each value's
type, between invisible characters that number the value.
"""

import json
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from downhaul._mlir import ir
from downhaul.errors import TraceError, UnsupportedError
from downhaul.locating import call_at, is_user_file
from downhaul.tracing import object_names, primitives, regions
from downhaul.tracing.builder import context, parsed_attribute, string_attribute
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import BOOL, INT64, is_complex
from downhaul.tracing.tensor import Tensor, imag, real, scalar
from downhaul.tracing.trace import current_trace, is_tracing

# Unicode's tag characters, which mirror ASCII and have no glyphs.
_TAGS = 0xE0000
_TO_TAGS = {ord(digit): _TAGS + ord(digit) for digit in "0123456789"}
_FROM_TAGS = {tag: digit for digit, tag in _TO_TAGS.items()}
_BEGIN, _END = chr(_TAGS + 0x01), chr(_TAGS + 0x7F)
_MARK = re.compile(f"{_BEGIN}([{chr(_TAGS + 0x30)}-{chr(_TAGS + 0x39)}]+)([^{_END}]*){_END}")

# The code that calls Python's own functions for the user.
_CAPTURE_FOLDER = os.path.join(os.path.dirname(__file__), "capture")

_MOST_CHECKED_VALUES = 3
_PLAIN = (type(None), bool, int, float)


class Shown(NamedTuple):
    """A traced value, and what it is to Python: an "array", "scalar", "number" or "tensor"."""

    tensor: Tensor
    form: str


class Field(NamedTuple):
    """A place in a format string. `options` are NumPy's, where the function has changed them."""

    shown: Shown
    conversion: str = ""
    specification: str = ""
    options: dict[str, Any] | None = None


class Display:
    """Is formatted in place of a value whose own methods know nothing of such texts."""

    def __init__(self, shown: Shown, visible: str) -> None:
        self.shown = shown
        self._visible = visible

    def __repr__(self) -> str:
        return marked(self._visible, self.shown, "r")

    def __format__(self, specification: str) -> str:
        return marked(self._visible, self.shown, "", specification)


# How to see the contents of each class of traced value. A front end adds its own.
VIEWERS: dict[type, Callable[[Any], Shown]] = {
    RuntimeNumber: lambda number: Shown(number.as_tensor(), "number"),
    Display: lambda display: display.shown,
}


def shown(value: Any) -> Shown:
    for kind, view in VIEWERS.items():
        if issubclass(type(value), kind):
            return view(value)
    raise UnsupportedError(
        f"an exception that is raised at run time cannot hold a {value.__class__.__name__}, only "
        "strings, numbers, arrays, and tuples, lists and dicts of them"
    )


def text_of(value: Any, visible: str, conversion: str, specification: str = "") -> str:
    """For a value's `__repr__` and the like. Our own messages, and logs, show only `visible`."""
    caller = sys._getframe(2).f_code.co_filename
    if not is_tracing() or not (is_user_file(caller) or caller.startswith(_CAPTURE_FOLDER)):
        return visible
    try:
        return marked(visible, shown(value), conversion, specification)
    except TraceError:  # it has escaped from its body
        return visible


def marked(visible: str, value: Shown, conversion: str = "", specification: str = "") -> str:
    """The text that stands for a formatted value."""
    texts = current_trace().texts
    options = {k: v for k, v in np.get_printoptions().items() if v != texts.options[k]}
    if any(type(each) not in (*_PLAIN, str) for each in options.values()):
        raise UnsupportedError(
            "a formatter that is set inside a compiled function is not supported"
        )
    texts.fields.append(Field(value, conversion, specification, options))
    return f"{_BEGIN}{str(len(texts.fields) - 1).translate(_TO_TAGS)}{visible}{_END}"


def has_values(text: Any) -> bool:
    return type(text) is str and _BEGIN in text


def unescaped(text: str) -> str:
    """Mends the `repr` of a text, as in that of a list."""
    if ascii(_BEGIN)[1:-1] not in text:
        return text
    return re.sub(r"\\U(000e00[0-7][0-9a-f])", lambda found: chr(int(found[1], 16)), text)


def only_field(text: str) -> Field | None:
    """The field of a text that holds nothing else."""
    return _field_of(found) if (found := _MARK.fullmatch(text)) else None


def with_types(text: Any) -> Any:
    """A text as it can be shown while tracing. Any other object is itself."""
    return _MARK.sub(r"\2", text) if has_values(text) else text


def _field_of(mark: re.Match[str]) -> Field:
    texts, position = current_trace().texts, int(mark[1].translate(_FROM_TAGS))
    texts.shown.add(position)
    field: Field = texts.fields[position]
    return field


class _Message:
    """Gathers the operands and attributes of a `dh.print` or `dh.raise`."""

    def __init__(self) -> None:
        self.values: list[Shown] = []
        self.details: dict[str, Any] = {}

    def template(self, text: str) -> str:
        return "".join(self._pieces(unescaped(text)))

    def _pieces(self, text: str) -> Iterator[str]:
        end = 0
        for mark in _MARK.finditer(text):
            yield _escaped(text[end : mark.start()])
            end, field = mark.end(), _field_of(mark)
            position = self._add(field.shown)
            if field.options:
                self.details.setdefault("options", {})[position] = field.options
            conversion = field.conversion and f"!{field.conversion}"
            specification = field.specification and f":{self.template(field.specification)}"
            yield f"{{{position}{conversion}{specification}}}"
        yield _escaped(text[end:])

    def _add(self, value: Shown) -> int:
        if value.form == "tensor":
            self.details.setdefault("tensors", []).append(len(self.values))
            value = value._replace(form="array")
        self.values.append(value)
        return len(self.values) - 1

    def data(self, value: Any) -> Any:
        """An exception's argument or attribute, as JSON."""
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is str:
            return self.template(value)
        if kind in (tuple, list):
            return {kind.__name__: [*map(self.data, value)]}
        if kind is dict:
            return {"dict": [[self.data(key), self.data(item)] for key, item in value.items()]}
        return {"value": self._add(shown(value))}

    def emit(self, name: str, message: str, attributes: dict[str, ir.Attribute]) -> ir.Operation:
        tensors, forms = [], []
        for x, form in self.values:
            if is_complex(x.dtype):
                parts = [primitives.reshape(part(x), (*x.shape, 1)) for part in (real, imag)]
                x, form = primitives.concat(parts, x.ndim), f"complex {form}"
            tensors.append(x)
            forms.append(string_attribute(form))
        attributes |= {
            "message": string_attribute(message),
            "forms": ir.ArrayAttr.get(forms, context()),
        }
        if self.details:
            attributes["details"] = string_attribute(json.dumps(self.details))
        return current_trace().builder.create_with_regions(name, tensors, [], 0, attributes)


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def emit_print(text: str, file: Any, flush: bool) -> ir.Operation:
    attributes = {"stream": string_attribute(object_names.name_of_stream(file))}
    if flush:
        attributes["flush"] = parsed_attribute("unit")
    message = _Message()
    return message.emit("dh.print", message.template(text), attributes)


def prints_in(root: ir.Operation, skipped: str = "") -> list[ir.Operation]:
    """The `dh.print`s under an op, but for those under ops of one name."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == "dh.print":
            found.append(op)
        return ir.WalkResult.SKIP if op.name == skipped else ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def raise_unless(holds: Tensor | None, error: BaseException) -> None:
    """Makes the call raise a copy of `error` if it gets here, unless a condition holds."""
    for frame, line in reversed([*traceback.walk_tb(error.__traceback__)]):
        if is_user_file(frame.f_code.co_filename):
            code = frame.f_code
            return call_at(code.co_filename, line, code.co_name, _raise_unless, holds, error)
    return _raise_unless(holds, error)


def _raise_unless(holds: Tensor | None, error: BaseException) -> None:
    kind, arguments = type(error), error.args
    base = object_names.known_base(kind)
    state = object.__getstate__(error)
    slots = state[1] if isinstance(state, tuple) else {}
    attributes = {k: v for k, v in (vars(error) | slots).items() if not k.startswith("_downhaul")}
    text = arguments[0] if len(arguments) == 1 and type(arguments[0]) is str else None
    is_plain = text is not None and kind is base and not attributes
    if is_plain and _check_if_possible(holds, base, arguments[0]):
        return

    def emit() -> None:
        message = _Message()
        template = message.template(text or "")
        if kind is not base:
            message.details["class"] = object_names.name_of_class(kind)
        if text is None:
            message.details["arguments"] = [*map(message.data, arguments)]
        if attributes:
            message.details["attributes"] = {k: message.data(v) for k, v in attributes.items()}
        message.emit("dh.raise", template, {"error": string_attribute(base.__name__)})

    if holds is None:
        emit()
    else:
        regions.when(~holds, emit)


def _check_if_possible(holds: Tensor | None, kind: type[BaseException], text: str) -> bool:
    """A `dh.check` shows a few integers, and needs no Python to do so."""
    fields = [*map(_field_of, _MARK.finditer(text))]
    if (
        not issubclass(kind, Exception)
        or kind.__str__ is not BaseException.__str__
        or "{}" in text
        or "\0" in text
        or len(fields) > _MOST_CHECKED_VALUES
        or not all(map(_is_plain_integer, fields))
    ):
        return False
    condition = scalar(False, BOOL) if holds is None else holds
    primitives.check(condition, kind, _MARK.sub("{}", text), *(f.shown.tensor for f in fields))
    return True


def _is_plain_integer(field: Field) -> bool:
    x = field.shown.tensor
    is_plain = field.conversion in ("", "s") and field.specification in ("", "d")
    return is_plain and x.dtype == INT64 and not x.shape
