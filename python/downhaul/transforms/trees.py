"""Nests of tuples, lists, dicts and dataclasses, as transforms take them apart. None is empty."""

from __future__ import annotations

import dataclasses
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

from downhaul.tracing import nests
from downhaul.tracing.capture.program import MAX_NESTING, too_deep
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.trace import is_tracing

type _Items = dict[Any, Any]


class Skeleton(NamedTuple):
    """A nest without its leaves. It is a leaf if it has no `kind`."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple[Skeleton, ...] = ()

    @staticmethod
    def of_tuple(children: tuple[Skeleton, ...]) -> Skeleton:
        return Skeleton(tuple, tuple(range(len(children))), children)

    def build(self, leaves: Iterable[Any]) -> Any:
        remaining, kind = iter(leaves), self.kind
        if kind is None:
            return next(remaining)
        parts = [child.build(remaining) for child in self.children]
        if kind is type(None):
            return None
        if issubclass(kind, tuple | list):
            return getattr(kind, "_make", kind)(parts)
        if issubclass(kind, dict):
            return kind(zip(self.keys, parts, strict=True))
        record: object = object.__new__(kind)
        for name, part in zip(self.keys, parts, strict=True):
            object.__setattr__(record, name, part)
        return record

    def matching(
        self, name: str, nest: Any, path: str, spreads_none: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """The parts of a nest that stand where these leaves do, and their paths."""
        if self.kind is None:
            yield path, nest
            return
        items = dict.fromkeys(self.keys) if nest is None and spreads_none else _items(nest)
        if items is None or items.keys() != set(self.keys):
            raise TypeError(f"{name}: {path} must be built as {self}, not {Tree(nest).skeleton}")
        for key, child in zip(self.keys, self.children, strict=True):
            yield from child.matching(name, items[key], _extended(path, nest, key), spreads_none)

    def written(self, leaves: Iterable[str]) -> str:
        """As messages write it, with a text for each leaf."""
        remaining = iter(leaves)
        if self.kind is None or self.kind is type(None):
            return "None" if self.kind else next(remaining)
        parts = [child.written(remaining) for child in self.children]
        if issubclass(self.kind, tuple | list):
            return ("[{}]" if self.kind is list else "({})").format(", ".join(parts))
        return "{" + ", ".join(map("{!r}: {}".format, self.keys, parts)) + "}"

    def __str__(self) -> str:
        return self.written(repeat("*"))


class Tree:
    """A nest's leaves, the path to each, and its skeleton. `is_leaf` ends the descent early."""

    def __init__(
        self, nest: Any, path: str = "", is_leaf: Callable[[Any], bool] = lambda _: False
    ) -> None:
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        self._is_leaf = is_leaf
        self.skeleton = self._take_apart(nest, path, 0)

    def named(self) -> Iterator[tuple[str, Any]]:
        return zip(self.paths, self.leaves, strict=True)

    def _take_apart(self, nest: Any, path: str, depth: int) -> Skeleton:
        if depth > MAX_NESTING:
            raise too_deep()
        items = None if self._is_leaf(nest) else _items(nest)
        if items is None:
            self.leaves.append(nest)
            self.paths.append(path)
            return Skeleton()
        children = (
            self._take_apart(item, _extended(path, nest, key), depth + 1)
            for key, item in items.items()
        )
        return Skeleton(nest.__class__, tuple(items), tuple(children))


def spread(prefix: Any, nest: Any, path: str) -> tuple[Skeleton, list[tuple[str, Any, Any]]] | None:
    """Gives each leaf of a nest the leaf of `prefix` that stands over it, if the two fit.

    What None stands over counts as one leaf. Gives the skeleton, and each leaf's path, value and
    prefix.
    """
    if prefix is None:
        return Skeleton(), [(path, nest, None)]
    tops, items = _items(prefix), _items(nest)
    if tops is None:
        tree = Tree(nest, path)
        return tree.skeleton, [(*named, prefix) for named in tree.named()]
    if items is None or items.keys() != tops.keys():
        return None
    children, parts = [], []
    for key, item in items.items():
        if (found := spread(tops[key], item, _extended(path, nest, key))) is None:
            return None
        children.append(found[0])
        parts += found[1]
    return Skeleton(nest.__class__, tuple(items), tuple(children)), parts


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    tree = Tree(nest)
    return tree.skeleton.build(map(function, tree.leaves))


def _items(nest: Any) -> _Items | None:
    kind = nest.__class__
    if nest is None:
        return {}
    if kind is OrderedDict:
        return dict(nest.items())
    items = nests.items_of(nest)
    return _fields(nest) if items is None and hasattr(kind, "__dataclass_fields__") else items


def _fields(record: Any) -> _Items | None:
    """None if it has other attributes, which a copy would lose."""
    call: Callable[..., Any] = current_scope().call if is_tracing() else operator.call
    names = [field.name for field in dataclasses.fields(record.__class__)]
    if record.__class__.__dictoffset__ and not set(call(vars, record)) <= set(names):
        return None
    return {name: call(getattr, record, name) for name in names}


def _extended(path: str, nest: Any, key: Any) -> str:
    return f"{path}[{key!r}]" if isinstance(nest, tuple | list | dict) else f"{path}.{key}"
