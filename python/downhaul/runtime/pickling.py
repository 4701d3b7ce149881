"""Pickles our callables as the pickler at hand would pickle the functions that they stand for.

No trace travels. Pickles hold the names in this module, so those must stay.
"""

from __future__ import annotations

import sys
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple, NoReturn, Self, SupportsIndex

NAMES = ("__module__", "__name__", "__qualname__", "__doc__")
# Earlier protocols reach a dotted name by pickling its owner.
_DOTTED_NAMES = 4


class _Envoys(NamedTuple):
    """Empty functions, which are named as attributes of a callable that has a name itself.

    `pickle` sends a function by name. `cloudpickle` sends it whole if the receiver could not import
    it, as from `__main__`. These let either decide the same for our callable.
    """

    # Shows the receiver which it was.
    marker: FunctionType
    # Has the state as an attribute. That comes later, since it may lead back to the callable.
    carrier: FunctionType


class Picklable:
    __qualname__: str

    def _state(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def _restore(self, *state: Any) -> None:
        raise NotImplementedError

    def _kind_of_copy(self) -> type:
        return type(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        names = {name: vars(self)[name] for name in NAMES if name in vars(self)}
        kind, state = self._kind_of_copy(), (names, self._state())
        if _find(self.__module__, names.get("__qualname__", "")) is not self:
            return receive, (kind,), state
        if int(protocol) < _DOTTED_NAMES:
            return self.__qualname__
        vars(self._envoys.carrier)["state"] = state
        return receive, (kind, self._envoys.marker), self._envoys.carrier

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, FunctionType):
            if "_envoys" in vars(self):  # it came by name, and is whole
                return
            state = vars(state)["state"]
        names, parts = state
        self._restore(*parts)
        vars(self).update(names)

    @cached_property
    def _envoys(self) -> _Envoys:
        envoys = _Envoys(*(FunctionType(_nothing.__code__, {}) for _ in _Envoys._fields))
        for field, each in envoys._asdict().items():
            each.__module__ = self.__module__
            each.__qualname__ = f"{self.__qualname__}._envoys.{field}"
        return envoys


def receive(kind: Any, marker: FunctionType | None = None) -> Any:
    """The callable that the marker belongs to in this process, or else an empty one."""
    if marker:
        owner = _find(marker.__module__, marker.__qualname__.removesuffix("._envoys.marker"))
        if isinstance(owner, Picklable) and marker in owner._envoys:
            return owner
    return kind.__new__(kind)


class Unpicklable:
    """An immutable object whose guards refer to objects of this process."""

    # What it is, and what to pickle in its place.
    _refusal: str

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle {self._refusal}")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _find(module: str, name: str) -> object:
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _nothing() -> None:
    pass
