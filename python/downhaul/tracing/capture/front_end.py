"""What capture asks of the array library whose code is being traced."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from downhaul.tracing.capture.program import Source
from downhaul.tracing.storage import Array

if TYPE_CHECKING:
    from downhaul.tracing.builder import Builder as Block
    from downhaul.tracing.capture.numbers import Number
    from downhaul.tracing.capture.outputs import Builder, Outputs
    from downhaul.tracing.capture.scope import Scope


class Traced(NamedTuple):
    """A traced value's elements, and how a real array of them becomes the value that eager has."""

    array: Array
    conversions: tuple[Callable[[Any], Any], ...] = ()
    # Whether it becomes a Python number, and so cannot stay on a device.
    is_number: bool = False
    value: Any = None


class Leaves(ABC):
    """How transforms take and give the arrays of a library other than NumPy."""

    @abstractmethod
    def is_traced(self, leaf: Any) -> bool: ...

    @abstractmethod
    def array_of(self, leaf: Any) -> Array | None:
        """None for what is not the library's."""

    @abstractmethod
    def of_array(self, array: Array) -> Any: ...

    @abstractmethod
    def differentiating(self) -> AbstractContextManager[Any]:
        """Entered round a function whose derivative is taken."""

    @abstractmethod
    def showable(self, value: Any) -> Any:
        """A `messages.Display` of a traced value. Any other is itself."""

    # The rest serves Python's branches and loops.

    @abstractmethod
    def is_undecided(self, value: Any) -> bool:
        """Whether it is one number, which only the compiled code knows."""

    @abstractmethod
    def is_array_or_number(self, value: Any) -> bool: ...

    @abstractmethod
    def is_made_in(self, leaf: Any, block: Block) -> bool: ...

    @abstractmethod
    def unwrapped(self, leaf: Any) -> Any:
        """An `Array`, a `Tensor` for a number that depends on data, or else a Python value."""

    @abstractmethod
    def wrapped(self, value: Any, history: int) -> Any:
        """The reverse of `unwrapped`."""

    @abstractmethod
    def history_of(self, leaf: Any) -> int:
        """A bit for each input that the library's own differentiation would reach from it."""


class FrontEnd(ABC):
    leaves: Leaves | None = None
    # What the trace is to be compiled for, if that is known yet.
    target: str | None = None
    # Whether the function may reach state other than its arguments, and so must be rewritten.
    rewrites = True

    @abstractmethod
    def is_constant(self, value: object) -> bool:
        """Whether this is one of the library's immutable values, such as a dtype."""

    @abstractmethod
    def stand_in(self, scope: Scope, source: Source) -> Any:
        """What the trace uses for one of the library's objects. `MISSING` for any other."""

    @abstractmethod
    def implementation(
        self, scope: Scope, function: Any, args: tuple[Any, ...]
    ) -> Callable[..., Any] | None:
        """What to call in place of one of the library's functions, or of one given traced data."""

    @abstractmethod
    def traced(self, value: object) -> Traced | None: ...

    @abstractmethod
    def specialize(self, value: Any) -> Any:
        """The value of a traced scalar, guarded. An error if it is known only at run time."""

    def tracing(self, scope: Scope) -> AbstractContextManager[None]:
        """Entered for each attempt, from before the arguments are captured until its end."""
        return nullcontext()

    def number(self, number: Number) -> Any:
        """What the trace uses for a Python number that may change from call to call."""
        return number

    def replacement(self, function: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
        """What to call in place of a function for which the user has registered a decomposition."""
        return decomposition

    def attribute(self, scope: Scope, owner: Any, name: str) -> Any:
        """An attribute of an object that is not the user's."""
        return getattr(owner, name)

    def set_attribute(self, scope: Scope, owner: Any, name: str, value: Any) -> None:
        setattr(owner, name, value)

    def build(self, builder: Builder, value: Any) -> Source | None:
        """Has the call path make one of the library's values that is not `traced`."""
        return None

    def outputs(self, scope: Scope, returned: Any) -> Outputs:
        from downhaul.tracing.capture.outputs import Outputs  # which imports this module

        return Outputs(scope, returned)
