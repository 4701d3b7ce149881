"""What a failure of the compiler leaves behind: a file, and the command that replays it."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from downhaul.errors import OUR_FAULT, Error


class CrashReport(NamedTuple):
    """See `include/downhaul/CrashReport.h`."""

    path: bytes
    contents: bytes
    heading: bytes
    advice: bytes


class Reproducer(NamedTuple):
    # Such as "compiling f".
    activity: str
    # With which `downhaul-opt` does the same.
    options: Sequence[str]
    blame: str = OUR_FAULT

    def error(self, text: str, diagnostics: str) -> Error:
        """Saves the text of the module."""
        path = _new_path(".mlir")
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(text.encode())
            advice = self._advice(path)
        except OSError as error:
            advice = f"No file to reproduce it could be saved: {error}"
        heading = f"internal error while {self.activity}. {self.blame}"
        return Error(f"{heading}\n{diagnostics.rstrip()}\n{advice}")

    def crash_report(self, bytecode: bytes) -> CrashReport:
        """It is written only if the process crashes."""
        path = _new_path(".mlirbc")
        heading = f"downhaul: crashed while {self.activity}. {OUR_FAULT}\n"
        return CrashReport(
            os.fsencode(path),
            bytecode,
            heading.encode(errors="backslashreplace"),
            os.fsencode(f"{self._advice(path)}\n"),
        )

    def _advice(self, path: str) -> str:
        return f"To reproduce it: {shlex.join(['downhaul-opt', *self.options, path])}"


def _new_path(suffix: str) -> str:
    try:
        folder = tempfile.gettempdir()
    except OSError:  # nothing is writable, which must not stop a compilation
        folder = "/tmp"
    return os.path.join(folder, f"downhaul-{os.urandom(6).hex()}{suffix}")
