"""Downhaul's own objects that hold values of the user's, and so are captured part by part."""

from typing import Any, Self

from downhaul.errors import TraceError
from downhaul.locating import locate
from downhaul.tracing.builder import ESCAPED
from downhaul.tracing.capture.opaque import Opaque


class Fixture:
    """An immutable object that holds nothing of the user's. It is guarded by identity."""

    __slots__ = ()


class Wrapper:
    """A callable of which only `_parts` matters, so that a fresh one needs no new trace."""

    _parts: tuple[Any, ...]

    @classmethod
    def _of(cls, *parts: Any) -> Self:
        wrapper = object.__new__(cls)
        wrapper._parts = parts
        return wrapper


class Escaped(Fixture, Opaque):
    """What a store leaves behind of a value that belonged to a transform."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(Escaped, ESCAPED)

    def _refusal(self) -> Exception:
        return locate(TraceError(self._reason))
