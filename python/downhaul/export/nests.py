"""Takes nests of containers and objects apart, matches others against them, and builds them."""

import dataclasses
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import repeat
from types import SimpleNamespace
from typing import Any

from downhaul.errors import TraceError, UnsupportedError
from downhaul.export import constants, records
from downhaul.export.description import Constant, Kind, Nest
from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.attributes import class_of, slot_names
from downhaul.tracing.capture.program import MAX_NESTING, too_deep
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.trace import is_tracing

_OBJECTS = (Kind.RECORD, Kind.MAPPING)
_BRACKETS = {Kind.TUPLE: "({})", Kind.LIST: "[{}]", Kind.DICT: "{{{}}}"}


class MismatchError(TraceError, TypeError):
    """A program is given other arguments than those that it was exported for."""


class Parts:
    """The leaves of some nests, with their paths. At a `boundary` less is allowed."""

    def __init__(self, is_leaf: Callable[[Any], bool], boundary: str | None = None) -> None:
        self.leaves: list[Any] = []
        self.names: list[str] = []
        # Each container's class and each constant, in the order in which `build` needs them.
        self.originals: list[Any] = []
        self._is_leaf = is_leaf
        self._boundary = boundary

    def add(self, value: Any, name: str, depth: int = 0) -> Nest:
        if depth > MAX_NESTING:
            raise too_deep()
        if self._is_leaf(value):
            self.leaves.append(value)
            self.names.append(name)
            return Nest(Kind.LEAF)
        constant = constants.constant_of(value)
        if constant and (self._boundary is None or constants.is_plain(value)):
            self.originals.append(value)
            return Nest(Kind.CONSTANT, constant=constant)
        opened = _opened(value)
        if opened is None or (self._boundary is not None and not _is_record(value, opened[0])):
            raise self._refusal(value, name)
        kind, items = opened
        self.originals.append(class_of(value))
        keys = tuple(self._key(key, name) for key in items)
        children = (self.add(x, _extended(name, kind, key), depth + 1) for key, x in items.items())
        class_name = "" if kind in _BRACKETS else class_of(value).__name__
        return Nest(kind, class_name, keys, tuple(children))

    def _key(self, key: Any, name: str) -> Constant:
        constant = constants.constant_of(key)
        if constant is None or constant.type == "object":
            raise self._refusal(key, f"a key of {name}")
        return constant

    def _refusal(self, value: Any, name: str) -> UnsupportedError:
        found = f"{name} is a {class_of(value).__name__}"
        if self._boundary is None:
            return UnsupportedError(f"{found}, which a program can neither take nor return")
        return UnsupportedError(
            f"at the boundary {self._boundary!r}, {found}; only arrays, numbers, strings and None "
            "can cross it, in tuples, lists, dicts and dataclasses"
        )


def match(nest: Nest, value: Any, name: str) -> Iterator[Any]:
    """What stands where a nest has leaves. The items of dicts and objects go by their names."""
    if nest.kind is Kind.LEAF:
        yield value
        return
    if nest.constant is not None:
        if constants.constant_of(_known(value)) != nest.constant:
            raise _mismatch(nest, value, name)
        return
    kind, items = _opened(value) or (None, {})
    keys = [constants.value_of(key) for key in nest.keys]
    is_alike = kind is nest.kind or (kind in _OBJECTS and nest.kind in _OBJECTS)
    if nest.kind is Kind.NAMED_TUPLE and kind is Kind.TUPLE and len(items) == len(keys):
        is_alike, items = True, dict(zip(keys, items.values(), strict=True))
    if nest.kind is Kind.TUPLE and kind is Kind.NAMED_TUPLE:
        is_alike, items = True, dict(enumerate(items.values()))
    if not is_alike or items.keys() != set(keys):
        raise _mismatch(nest, value, name)
    for key, child in zip(keys, nest.children, strict=True):
        yield from match(child, items[key], _extended(name, nest.kind, key))


def build(
    nest: Nest,
    leaves: Iterator[Any],
    originals: Iterator[Any] | None = None,
    is_argument: bool = False,
) -> Any:
    """Without `originals`, stand-ins take the place of the user's classes."""
    if nest.kind is Kind.LEAF:
        return next(leaves)
    if nest.constant is not None:
        if originals is not None:
            return next(originals)
        is_kept = is_argument and nest.constant.type == "object"
        return nest.constant if is_kept else constants.value_of(nest.constant)
    keys = [constants.value_of(key) for key in nest.keys]
    kind = _stand_in(nest, keys, is_argument) if originals is None else next(originals)
    parts = [build(child, leaves, originals, is_argument) for child in nest.children]
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(parts)
    items = dict(zip(keys, parts, strict=True))
    if nest.kind is Kind.DICT:
        return OrderedDict(items) if kind is OrderedDict else items
    base: Any = SimpleNamespace if kind is SimpleNamespace else libraries.layout_base(kind)
    record = base.__new__(kind)
    for key, part in items.items():
        object.__setattr__(record, key, part)
        if nest.kind is Kind.MAPPING and part is not None:
            base.__setitem__(record, key, part)
    return record


def written(nest: Nest, leaves: Iterator[str]) -> str:
    """As messages write it, with a text for each leaf."""
    if nest.kind is Kind.LEAF:
        return next(leaves)
    if nest.constant is not None:
        return constants.written(nest.constant)
    parts = [written(child, leaves) for child in nest.children]
    if nest.kind is Kind.DICT:
        parts = [f"{constants.written(k)}: {x}" for k, x in zip(nest.keys, parts, strict=True)]
    if nest.kind in _BRACKETS:
        comma = "," if nest.kind is Kind.TUPLE and len(parts) == 1 else ""
        return _BRACKETS[nest.kind].format(", ".join(parts) + comma)
    fields = (f"{key.text}={part}" for key, part in zip(nest.keys, parts, strict=True))
    return f"{nest.class_name}({', '.join(fields)})"


def leaf_count(nest: Nest) -> int:
    return 1 if nest.kind is Kind.LEAF else sum(map(leaf_count, nest.children))


def is_alike(first: Nest, second: Nest) -> bool:
    """But for the names of classes."""
    own = first.kind, first.keys, first.constant
    return own == (second.kind, second.keys, second.constant) and all(
        map(is_alike, first.children, second.children)
    )


def _stand_in(nest: Nest, keys: list[Any], is_argument: bool) -> type:
    match nest.kind:
        case Kind.NAMED_TUPLE:
            return records.named_tuple_class(nest.class_name, tuple(keys))
        case Kind.RECORD:
            return records.record_class(records.Record, nest.class_name)
        case Kind.MAPPING if is_argument:
            return records.record_class(records.Record, nest.class_name)
        case Kind.MAPPING:
            return records.record_class(records.MappingRecord, nest.class_name)
    return {Kind.TUPLE: tuple, Kind.LIST: list}.get(nest.kind, dict)


def _opened(value: Any) -> tuple[Kind, dict[Any, Any]] | None:
    kind = class_of(value)
    if issubclass(kind, tuple):
        fields = getattr(kind, "_fields", None) or getattr(kind, "__match_args__", ())
        if fields and len(fields) == len(value):
            return Kind.NAMED_TUPLE, dict(zip(fields, value, strict=True))
        return Kind.TUPLE, dict(enumerate(value))
    if kind is list:
        return Kind.LIST, dict(enumerate(value))
    call: Callable[..., Any] = current_scope().call if is_tracing() else operator.call
    if issubclass(kind, records.MappingRecord):
        return Kind.MAPPING, dict(call(vars, value))
    if dataclasses.is_dataclass(kind):
        items = {each.name: call(getattr, value, each.name) for each in dataclasses.fields(kind)}
        items |= call(vars, value).items() if kind.__dictoffset__ else ()
        return Kind.MAPPING if issubclass(kind, dict) else Kind.RECORD, items
    if issubclass(kind, dict):
        return Kind.DICT, dict(value.items())
    is_users = libraries.is_user_class(kind) and libraries.layout_base(kind) is object
    if callable(value) or not (is_users or issubclass(kind, SimpleNamespace)):
        return None
    items = {name: call(getattr, value, name, None) for name in slot_names(kind)}
    return Kind.RECORD, items | dict(call(vars, value) if kind.__dictoffset__ else ())


def _is_record(value: Any, kind: Kind) -> bool:
    """Whether it is no more than its parts."""
    is_data = dataclasses.is_dataclass(class_of(value)) or isinstance(value, records.Record)
    return kind is not Kind.RECORD or is_data


def _known(value: Any) -> Any:
    """A trace may have made a run-time value of a number."""
    return value.specialize() if hasattr(type(value), "specialize") else value


def _extended(name: str, kind: Kind, key: Any) -> str:
    return f"{name}[{key!r}]" if kind in _BRACKETS else f"{name}.{key}"


def _mismatch(nest: Nest, value: Any, name: str) -> MismatchError:
    found = f"a {class_of(value).__name__}"
    if constant := constants.constant_of(_known(value)):
        found = constants.written(constant)
    elif opened := _opened(value):
        is_counted = opened[0] in (Kind.TUPLE, Kind.LIST)
        found += f" of {len(opened[1])}" if is_counted else f" with {[*opened[1]]}"
    return MismatchError(f"{name} is {found}, but was exported as {written(nest, repeat('*'))}")
