"""The parts of Python objects that a traced branch or loop may assign to.

A body notes each before it first changes it. That is enough to undo the body, and to merge or carry
what it assigned, as if the place were a variable.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CellType
from typing import Any, NamedTuple

from downhaul._native import MISSING
from downhaul.locating import user_frame


class _Unbound:
    def __repr__(self) -> str:
        return "unbound"


# What rewritten code keeps in a variable that has no value.
UNBOUND = _Unbound()


class Maybe(NamedTuple):
    """A variable that has a value on some runs only."""

    value: Any
    is_bound: Any


@dataclass(frozen=True)
class Place:
    identity: tuple[int, Hashable]
    name: str = field(compare=False)
    owner: Any = field(compare=False)
    get: Callable[[], Any] = field(compare=False)
    put: Callable[[Any], None] = field(compare=False)


def variable_of(value: Any) -> str:
    """What the user's function calls an object, if anything."""
    return next((f"`{name}`" for name, x in user_frame().f_locals.items() if x is value), "")


def of_cell(cell: CellType, name: str) -> Place:
    def put(value: Any) -> None:
        cell.cell_contents = value
        if value is UNBOUND:
            del cell.cell_contents

    def get() -> Any:
        return UNBOUND if cell == CellType() else cell.cell_contents

    return Place((id(cell), None), f"`{name}`", cell, get, put)


def of_attribute(owner: Any, name: str) -> Place:
    """That of an object which the trace itself has made."""

    def get() -> Any:
        try:
            return object.__getattribute__(owner, name)
        except AttributeError:
            return MISSING

    def put(value: Any) -> None:
        object.__setattr__(owner, name, value)
        if value is MISSING:
            object.__delattr__(owner, name)

    return Place((id(owner), name), f"`{type(owner).__name__}.{name}`", owner, get, put)


def of_contents(container: Any, name: str, owner: Any) -> Place:
    """All that a list, deque or dict holds. The user's code knows it as `owner`."""

    def put(contents: Any) -> None:
        container.clear()
        if isinstance(container, dict):
            for key, value in contents.items():
                container[key] = value
        else:
            container.extend(contents)

    def get() -> Any:
        return dict(container) if isinstance(container, dict) else tuple(container)

    return Place((id(container), None), name, owner, get, put)
