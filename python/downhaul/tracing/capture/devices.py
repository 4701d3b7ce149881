"""Arrays on a GPU: how each library's are taken through DLPack, and how results go back to it."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from downhaul import _native
from downhaul.errors import UnsupportedError
from downhaul.locating import locate
from downhaul.tracing import layout
from downhaul.tracing.capture.program import Guards, Source
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import is_surely_less

# A device's own memory, and that which CUDA manages.
DLPACK_CUDA = (2, 13)
_LEGACY_STREAM = 1
_NO_STREAM = -1


class _Library:
    """One of which only DLPack's protocol is known. It is asked to make the legacy stream wait."""

    has_current_stream = False

    def check(self, array: Any) -> None:
        """Refuses an array whose export would give other values than it holds."""

    def take(self, array: Any, device: int) -> _native.DeviceArray:
        return _native.from_capsule(_capsule(array, _LEGACY_STREAM), _LEGACY_STREAM, False)

    def give(self, from_dlpack: Callable[[Any], Any], array: _native.DeviceArray) -> Any:
        return from_dlpack(array)

    def needs_copy(self, result: Array, is_shared: bool) -> bool:
        """Whether a result has a layout that it cannot take, and a copy would not show."""
        return False


class _CuPy(_Library):
    has_current_stream = True

    def take(self, array: Any, device: int) -> _native.DeviceArray:
        return _on_current_stream(array, sys.modules["cupy"].cuda.get_current_stream(device).ptr)


class _Torch(_Library):
    has_current_stream = True

    def check(self, array: Any) -> None:
        if array.is_neg():
            raise BufferError("its negation is pending, use tensor.resolve_neg()")

    def take(self, array: Any, device: int) -> _native.DeviceArray:
        cuda = sys.modules["torch"].cuda
        # It exports only from the current device.
        with cuda.device(device):
            return _on_current_stream(array, cuda.current_stream(device).cuda_stream)

    def give(self, from_dlpack: Callable[[Any], Any], array: _native.DeviceArray) -> Any:
        axes = zip(array.shape, array.strides, strict=True)
        if 0 not in array.shape and any(size > 1 and stride < 0 for size, stride in axes):
            raise locate(
                UnsupportedError(
                    "a result is a reversed view of an argument or of another result, which a "
                    "torch tensor cannot be; return a `.copy()` of it"
                )
            )
        return from_dlpack(array)

    def needs_copy(self, result: Array, is_shared: bool) -> bool:
        return not is_shared and not all(is_surely_less(-1, stride) for stride in result.strides)


class _Jax(_Library):
    """Its arrays are dense, and are never written, so that no copy shows."""

    def needs_copy(self, result: Array, is_shared: bool) -> bool:
        is_dense = layout.is_always_dense(result.shape, result.strides)
        return is_shared or not is_dense or not result.writeable


_LIBRARIES = {"cupy": _CuPy(), "torch": _Torch(), "jax": _Jax(), "jaxlib": _Jax()}


def _capsule(array: Any, stream: int) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # it is older than that keyword
        return array.__dlpack__(stream=stream)


def _on_current_stream(array: Any, stream: int) -> _native.DeviceArray:
    """Work on the library's own stream is in order already."""
    return _native.from_capsule(_capsule(array, _NO_STREAM), stream or _LEGACY_STREAM, True)


def _packages(kind: type) -> list[str]:
    """Those of a class and its bases. A known library comes before that of a subclass."""
    names = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return sorted(names, key=lambda name: name not in _LIBRARIES)


@lru_cache
def _library_of(kind: type) -> _Library:
    return _LIBRARIES.get(_packages(kind)[0], _Library())


def take(array: Any) -> _native.DeviceArray:
    kind, device = array.__dlpack_device__()
    if kind not in DLPACK_CUDA:
        raise BufferError("it is not on a CUDA device")
    library = _library_of(type(array))  # type: ignore[arg-type]
    library.check(array)
    return library.take(array, device)


def take_on_host(array: Any) -> Any:
    """An ndarray, which is read-only unless its producer promises that it is no copy."""
    _library_of(type(array)).check(array)  # type: ignore[arg-type]
    try:
        taken = np.from_dlpack(array, copy=False)
    except (BufferError, TypeError):  # the second if it is older than that keyword
        taken = np.from_dlpack(array)
        taken.flags.writeable = False
    # Given a null pointer, as by a tensor that wraps others, NumPy allocates memory of its own.
    if taken.flags.owndata and taken.size:
        raise BufferError("it has no memory")
    return taken


def _exports(array: Any) -> tuple[Callable[[Any], Any], ...]:
    """What makes an array of the same kind as this one, if its library can."""
    spaces = [sys.modules.get(name) for name in _packages(type(array))]
    if hasattr(array, "__array_namespace__"):
        spaces.insert(0, array.__array_namespace__())
    give = _library_of(type(array)).give  # type: ignore[arg-type]
    found = [space.from_dlpack for space in spaces if space and hasattr(space, "from_dlpack")]
    return (partial(give, found[0]),) if found else ()


class DeviceArrays:
    """Those that a trace reaches. The leader gives the call its stream, and results their kind."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        # The user's array for each imported one.
        self._originals: dict[Source, Any] = {}
        # The leader is first.
        self.sources: list[Source] = []

    def __contains__(self, source: Source) -> bool:
        return source in self._originals

    @property
    def device(self) -> int | None:
        return self.sources[0].value.device if self.sources else None

    def add(self, source: Source) -> Source:
        taken = self._guards.computed(source.name, take, source)
        device = self._guards.same_value(self._guards.attribute(taken, "device"))
        if self.device not in (None, device):
            raise UnsupportedError(
                f"{self.sources[0].name} is on cuda:{self.device} but {source.name} is on "
                f"cuda:{device}; the arrays of one call must be on one device"
            )
        self._originals[taken] = source.value
        leads = self._library(taken).has_current_stream and not (
            self.sources and self._library(self.sources[0]).has_current_stream
        )
        self.sources.insert(0 if leads else len(self.sources), taken)
        return taken

    def holder(self, base: Source | None) -> Source | None:
        """Whose kind a view of `base` takes, or else a new array. None if it is on the host."""
        if base is None:
            return self.sources[0] if self.sources else None
        return base if base in self else None

    def exports(self, holder: Source) -> tuple[Callable[[Any], Any], ...]:
        return _exports(self._originals[holder])

    def fit(self, results: Sequence[Array], bases: Sequence[Source | None]) -> list[Array]:
        """The results, with copies in place of those that need one to be exported."""
        sharers = Counter(result.storage for result in results)
        fitted = list(results)
        for index, (result, base) in enumerate(zip(results, bases, strict=True)):
            is_shared = base is not None or sharers[result.storage] > 1
            holder = self.holder(base)
            if holder and self._library(holder).needs_copy(result, is_shared):
                fitted[index] = Array.holding(result.read())
        return fitted

    def _library(self, source: Source) -> _Library:
        return _library_of(type(self._originals[source]))  # type: ignore[arg-type]
