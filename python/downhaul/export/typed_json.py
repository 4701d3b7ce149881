"""Named tuples to JSON and back. Reading checks each value against its field's annotation."""

import json
from collections.abc import Iterable
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

from downhaul.errors import FormatError
from downhaul.tracing.capture.program import MAX_NESTING

# A nest of containers, and the records around it.
MAX_DEPTH = MAX_NESTING + 10
_JSON_NAMES = {
    type(None): "null",
    bool: "true or false",
    int: "an integer",
    float: "a fraction",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def serialize(fields: dict[str, Any]) -> bytes:
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    # A lone surrogate becomes JSON's own escape for it.
    return text.encode(errors="backslashreplace")


def encode(value: Any) -> Any:
    """A record as JSON's values, without the fields that have their defaults."""
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        fields = value._asdict().items()
        return {
            name: encode(x) for name, x in fields if name not in defaults or x != defaults[name]
        }
    return [encode(each) for each in value] if isinstance(value, tuple) else value


def parse_object(data: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(data.decode("utf-8-sig"), object_pairs_hook=_without_repeats)
    except RecursionError:
        raise FormatError(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"{what} is {_JSON_NAMES[type(value)]}, not an object")
    return value


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {quoted(key)} is repeated")
        found[key] = value
    return found


def decode[T](kind: type[T], value: Any, where: str) -> T:
    """The record that parsed JSON stands for. `where` names the value in errors."""
    record: T = _decode(kind, value, where, 0)
    return record


def _decode(annotation: Any, value: Any, where: str, depth: int) -> Any:
    choices = _choices(annotation)
    if (kind := choices.get(type(value))) is None:
        expected = " or ".join(_JSON_NAMES[each] for each in choices)
        raise FormatError(f"{where} is {_JSON_NAMES[type(value)]}, not {expected}")
    if isinstance(value, dict):
        return _decode_record(kind, value, where, depth + 1)
    if isinstance(value, list):
        element = get_args(kind)[0]
        return tuple([_decode(element, x, f"{where}[{i}]", depth) for i, x in enumerate(value)])
    if kind is int and not -(2**63) <= value < 2**63:
        raise FormatError(f"{where} does not fit 64 bits")
    if issubclass(kind, Enum):
        if value not in kind:
            raise unknown(f"{where} is {quoted(value)}")
        return kind(value)
    return value


def _decode_record(kind: Any, value: dict[str, Any], where: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise FormatError(f"{where[:60]}... is nested more than {MAX_DEPTH} deep")
    fields = field_types(kind)
    for name in value.keys() - fields.keys():
        raise unknown(f"{where} has the field {quoted(name)}")
    for name in fields:
        if name not in value and name not in kind._field_defaults:
            raise FormatError(f"{where} lacks the field {name!r}")
    return kind(**{k: _decode(fields[k], x, f"{where}.{k}", depth) for k, x in value.items()})


@cache
def field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


@cache
def _choices(annotation: Any) -> dict[type, Any]:
    """The alternatives of an annotation, by the type that each has in JSON."""
    if isinstance(annotation, TypeAliasType):
        return _choices(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        return {key: kind for x in get_args(annotation) for key, kind in _choices(x).items()}
    if get_origin(annotation) is tuple:
        return {list: annotation}
    if issubclass(annotation, Enum):
        return {str: annotation}
    return {dict if hasattr(annotation, "_fields") else annotation: annotation}


def unknown(finding: str) -> FormatError:
    return FormatError(
        f"{finding}, which this release does not know; the file is damaged, or needs a newer one"
    )


def quoted(text: str) -> str:
    return repr(text if len(text) <= 200 else text[:200] + "...")
