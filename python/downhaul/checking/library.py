"""What a check asks of the array library. This is NumPy's answer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from downhaul import _native
from downhaul.checking.state import NDArray, Reached, Setting
from downhaul.numpy.array import TracedArray, TracedNumber, TracedScalar
from downhaul.tracing.sizes import describe


class Elements(NamedTuple):
    # All that must be equal but the values, as in "an array of float32[3]".
    kind: str
    values: NDArray
    # An array of the memory that it may share with others.
    memory: NDArray | None = None


class Library:
    def obstacle(self, reached: Reached) -> str | None:
        """Why the original cannot stand as the reference for this call."""
        for name, value in reached:
            if hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray):
                return f"{name} is a {type(value).__name__}, which it takes for an ndarray"
        return None

    def elements(self, value: Any) -> Elements | None:
        if isinstance(value, np.ndarray):
            array = np.asarray(value)
            return Elements(f"an array of {describe(value.dtype, value.shape)}", array, array)
        if isinstance(value, np.generic) and not isinstance(value, np.flexible):
            return Elements(f"a NumPy {value.dtype}", np.asarray(value))
        if type(value) in (float, complex):
            return Elements(f"a {type(value).__name__}", np.asarray(value))
        return None

    def copy_of_traced(self, value: Any) -> Any:
        """None for what is neither an array nor computed from one."""
        if type(value) is TracedArray:
            return value.copy()
        return value if type(value) in (TracedScalar, TracedNumber) else None

    def settings(self, reached: Reached) -> Iterable[Setting]:
        return ()

    def gradients(self, results: Sequence[Any], reached: Reached) -> Iterator[tuple[str, Any]]:
        return iter(())

    def own_stream(self) -> bytes:
        """The state of a generator from which compiled code draws other numbers than eager."""
        return b""

    def reseed(self, seed: int) -> None:
        """Restarts that generator."""

    def run_filled[T](self, byte: int, function: Callable[[], T]) -> T:
        return _native.run_filled(byte, function)
