"""Keeps compiled code from one process to the next. Whatever goes wrong is only a miss."""

import hashlib
import marshal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from downhaul import _native
from downhaul.runtime import cache_folder
from downhaul.runtime.process import log
from downhaul.runtime.target import Target

# Change this with what an entry holds.
_LAYOUT = b"1"


class Slot:
    """The place in the cache for the code of one module and target."""

    def __init__(self, bytecode: bytes, target: Target) -> None:
        self._folder = cache_folder.configured()
        self._target = target
        described = f"{target.name} {target.arch} {target.processor}".encode()
        self._key = _key(described, bytecode) if self._folder else b""

    def load(self) -> _native.Code | None:
        objects, target = self._read(self._key), self._target
        return objects and _native.load(objects, target.is_cuda, target.arch or "")

    def store(self, code: _native.Code) -> None:
        self._write(self._key, code.objects)

    @contextmanager
    def sharing_kernels(self) -> Iterator[None]:
        """Around a compilation. The kernels that serve all programs have an entry of their own."""
        key = _key(b"shared kernels")
        for name, kernel in self._read(key) or ():
            _native.add_shared_object(name, kernel)
        known = len(_native.shared_objects())
        yield
        if len(kernels := _native.shared_objects()) > known:
            self._write(key, kernels)

    def _read(self, key: bytes) -> Any:
        try:
            contents = self._folder and self._folder.read(key)
        except OSError as error:
            log(f"cannot read from the disk cache: {error}")
            return None
        return contents and marshal.loads(contents)

    def _write(self, key: bytes, value: Any) -> None:
        try:
            if self._folder:
                self._folder.write(key, marshal.dumps(value))
        except OSError as error:
            log(f"cannot write to the disk cache: {error}")


@cache
def _build() -> bytes:
    return hashlib.sha256(_LAYOUT + _native.build_id()).digest()


def _key(*parts: bytes) -> bytes:
    return hashlib.sha256(_build() + b"".join(hashlib.sha256(x).digest() for x in parts)).digest()
