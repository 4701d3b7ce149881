"""`print`, and the ways to format a value that do not go through its own methods."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import BuiltinMethodType
from typing import Any

from downhaul.errors import UnsupportedError
from downhaul.tracing import messages
from downhaul.tracing.capture.numbers import as_number, is_number
from downhaul.tracing.capture.scope import Scope, current_scope
from downhaul.tracing.messages import has_values
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.trace import current_trace

_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}
_PERCENT_FIELD = re.compile(r"%(?:\(([^)]*)\))?([-+ #0]*(?:\*|\d*)(?:\.(?:\*|\d*))?[hlL]?.)", re.S)
# What these do to a text does not depend on how its values turn out.
_SAFE_METHODS = ("join", "format", "format_map")


def print_values(
    scope: Scope, *args: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = False
) -> None:
    """All prints of a function are made at run time if any must be, and else while tracing."""
    for name, text in (("sep", sep), ("end", end)):
        if text is not None and not isinstance(text, str):
            raise TypeError(f"{name} must be None or a string, not {text.__class__.__name__}")
    if source := scope.source_of(file):
        file = scope.guards.same_value(source)
    if file is not None and not hasattr(file, "write"):
        raise AttributeError(f"{file.__class__.__name__!r} object has no attribute 'write'")

    def joined(texts: list[str]) -> str:
        return (" " if sep is None else sep).join(texts) + ("\n" if end is None else end)

    now, later = [], []
    for value in map(showable, args):
        # Shown once, a number is not worth a new trace for each value.
        number = value if depends_on_data(value) else as_number(value)
        now.append(messages.unescaped(str(number.source.value if is_number(number) else number)))
        if not is_number(number):
            later.append(now[-1])
        elif number.python_type is int and abs(number.source.value) >= 2**63:
            later.append(str(number))
        else:
            later.append(_marked(number, "s"))

    trace = current_trace()
    op = messages.emit_print(joined(later), file, bool(flush))
    if has_values(joined(now)) or _is_in_control_flow():
        trace.texts.prints_when_run = True
    else:
        print_now = partial(print, joined(now), end="", file=file, flush=bool(flush))
        trace.texts.plain_prints.append((trace.builder, op, print_now))


@contextmanager
def settled(outputs: list[Callable[[], None]]) -> Iterator[None]:
    """Once the function is traced, adds its prints to `outputs` if none needs the code to run."""
    texts = current_trace().texts
    try:
        yield
    except BaseException as error:
        if any(map(has_values, error.args)):
            error.args = tuple(map(messages.with_types, error.args))
        texts.prints_when_run = False
        raise
    finally:
        for _, op, print_now in [] if texts.prints_when_run else texts.plain_prints:
            op.erase()
            outputs.append(print_now)
        texts.plain_prints.clear()


def _is_in_control_flow() -> bool:
    builder = current_trace().builder
    while builder.parent and builder.frame:
        builder = builder.parent
    return builder.parent is not None


def showable(value: Any) -> Any:
    """The value, or a stand-in if it is one of a library's that cannot give such a text itself."""
    if (own := current_scope().front_end.leaves) is None:
        return value
    if type(value) in (tuple, list):
        return type(value)(own.showable(each) for each in value)
    return own.showable(value)


def makes_text(function: Any) -> bool:
    is_method = type(function) is BuiltinMethodType and function.__qualname__ == "str.format"
    return is_method or function is str or function is repr or function is format


def _marked(value: Any, conversion: str, specification: str = "") -> str:
    return messages.marked("?", messages.shown(value), conversion, specification)


def _is_data(value: Any) -> bool:
    """Python's numbers are pinned instead, as the text may become a key."""
    if issubclass(type(value), RuntimeNumber):
        return depends_on_data(value)
    return any(issubclass(type(value), kind) for kind in messages.VIEWERS)


def formatted(value: Any, specification: str, conversion: str) -> str:
    """A field of an f-string."""
    value = showable(value)
    text = messages.unescaped(_CONVERSIONS[conversion](value)) if conversion else value
    if not specification or not has_values(text):
        return format(text, specification)
    field = messages.only_field(text)
    if field is None or field.specification or field.conversion == "%":
        raise _refusal("pad or cut")
    return messages.marked("?", field.shown, field.conversion or "s", specification)


class _Template:
    """Stands for a string on the left of `%`, which would ask a traced value for a float."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __mod__(self, operand: Any) -> str:
        return _percent(self._text, operand)


def left_of_percent(value: Any) -> Any:
    return _Template(value) if type(value) is str else value


def _percent(template: str, operand: Any) -> str:
    operand = showable(operand)
    items = operand if isinstance(operand, tuple) else (operand,)
    values = operand.values() if isinstance(operand, dict) else items
    if not any(_is_data(value) or has_values(value) for value in values):
        return str(template % operand)
    remaining = [*items][::-1]

    def take() -> Any:
        if not remaining:
            raise TypeError("not enough arguments for format string")
        return remaining.pop()

    def field(found: re.Match[str]) -> str:
        key, specification = found.groups()
        if specification == "%":
            return "%"
        specification = re.sub(r"\*", lambda _: f"{take():d}", specification)
        value = take() if key is None else operand[key]
        if _is_data(value):
            return _marked(value, "%", specification)
        if has_values(value) and specification != "s":
            raise _refusal("pad, cut or quote")
        return f"%{specification}" % (value,)

    text = _PERCENT_FIELD.sub(field, template)
    if remaining and not isinstance(operand, dict):
        raise TypeError("not all arguments converted during string formatting")
    return text


def check_method(function: Any) -> None:
    """Refuses a method of a text that would work on the stand-ins for its values."""
    is_method = type(function) is BuiltinMethodType and has_values(function.__self__)
    if is_method and function.__name__ not in _SAFE_METHODS:
        raise _refusal(f"call str.{function.__name__} on")


def note_reading(*values: Any) -> None:
    """A loop's numbers may stay traced in a text that is printed, unless it is looked at too."""
    if any(map(has_values, values)):
        current_scope().doubts.append("one of its numbers becomes text")


def _refusal(action: str) -> UnsupportedError:
    return UnsupportedError(
        f"cannot {action} a text that shows a traced value, which is known only at run time; "
        "give the value a format, as in f'{x:>10.3f}'"
    )
