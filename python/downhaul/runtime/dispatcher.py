"""The Python half of the native callable. `lib/Bindings/Dispatcher.cpp` says what it calls here."""

from typing import Any

from downhaul import _native
from downhaul.errors import ERRORS, UnsupportedError
from downhaul.locating import describe_place, locate
from downhaul.tracing.capture.program import Program


class Dispatcher(_native.Dispatcher):
    def _add(self, code: _native.Code | None, program: Program) -> None:
        _native.add_entry(self, code, program)

    def _mismatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        """Why no entry serves this call, or None if one does."""
        if not self._programs:
            return "this is its first call"
        failed = self._failed_guard(*args, **kwargs)
        if failed is None:
            return None
        program, step = failed
        return f"it no longer holds that {program.guards[step].condition}"

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError("an Executable cannot be called inside a compiled function")


def failure(kind: bytes, message: bytes, location: bytes, values: tuple[int, ...]) -> BaseException:
    """The exception for an error that compiled code or the runtime has recorded."""
    text = message.decode(errors="replace")
    for value in values:
        text = text.replace("{}", str(value), 1)
    make: type[BaseException] = ERRORS.get(kind.decode(), RuntimeError)
    line = describe_place(location.decode(errors="replace"))
    return make(text + line) if line else locate(make(text))
