"""`id` of a value in a trace."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from downhaul.tracing.capture.program import Source

if TYPE_CHECKING:
    from downhaul.tracing.capture.scope import Scope


class Identity(int):
    """That of the real object, if there is one.

    Comparing two and hashing guard nothing, so that a memo needs no new trace for new objects. A
    loop cannot carry one, since it is no plain int.
    """

    _scope: Scope
    owner: Any
    source: Source | None

    @staticmethod
    def of(scope: Scope, owner: Any) -> Identity:
        source = scope.source_of(owner)
        made = Identity(id(owner if source is None else source.value))
        made._scope, made.owner, made.source = scope, owner, source
        return made

    def number(self) -> Any:
        """As the call path computes it."""
        if self.source is None:
            return int.__index__(self)
        name = f"id({self.source.name})"
        return self._scope.number(self._scope.guards.computed(name, id, self.source))

    def __eq__(self, other: object) -> bool:
        return bool(int.__eq__(self, other) if type(other) is Identity else self.number() == other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def _on_number(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(operator, name)(*map(as_plain_number, operands))


def as_plain_number(value: Any) -> Any:
    return value.number() if type(value) is Identity else value


for _name in (
    "lt",
    "le",
    "gt",
    "ge",
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "rshift",
    "and",
    "xor",
):
    setattr(Identity, f"__{_name}__", _on_number(f"__{_name}__"))
