"""What array code needs to know of a Python number that is an input of the compiled function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from downhaul.tracing.symbolic import Size, SymbolicSize
    from downhaul.tracing.tensor import Tensor


class RuntimeNumber(ABC):
    """A Python number whose value may differ from call to call without a new trace."""

    __slots__ = ("_symbol",)

    _symbol: SymbolicSize

    @property
    @abstractmethod
    def python_type(self) -> type[complex]: ...

    @abstractmethod
    def as_tensor(self) -> Tensor:
        """The value as an input of rank 0: a bool, an int64, a float64 or a complex128."""

    @abstractmethod
    def specialize(self) -> bool | int | float:
        """The value. The trace then holds only for calls in which it is the same."""

    def as_size(self) -> Size:
        """An int as a size: its symbol, or by default its pinned value."""
        return int(self.specialize())

    # Arithmetic guards nothing.

    @abstractmethod
    def __add__(self, other: RuntimeNumber | int) -> RuntimeNumber | int: ...

    @abstractmethod
    def __sub__(self, other: RuntimeNumber | int) -> RuntimeNumber | int: ...

    @abstractmethod
    def __rsub__(self, other: int) -> RuntimeNumber | int: ...

    # A comparison guards its outcome.

    @abstractmethod
    def __lt__(self, other: RuntimeNumber | float) -> bool: ...

    @abstractmethod
    def __gt__(self, other: RuntimeNumber | float) -> bool: ...

    @abstractmethod
    def __eq__(self, other: object) -> bool: ...


def of_value(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method that pins its number, and applies `function` to the value."""
    return lambda self, *arguments: function(self.specialize(), *arguments)
