"""Links compiled code, its plan and its data with the runtime that the package holds."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from downhaul.errors import Error
from downhaul.libraries import elf
from downhaul.libraries.captured import ALIGNMENT, Captured
from downhaul.libraries.header import GUARD_PREFIX
from downhaul.libraries.loader import SIGNATURE_SECTION

_SUPPORT = Path(__file__).with_name("support")
_EXPORTS = {
    "call": "dhLibraryCall",
    "release": "dhLibraryRelease",
    "last_error": "dhLibraryLastError",
    "threads": "dhLibraryThreads",
    "signature": "dhLibrarySignature",
}
# Code reaches only 2 GB from itself, so that the data, of any size, comes last. The linker would
# hold all of it in memory, and gets only a placeholder.
_LAYOUT = f"""SECTIONS {{
  .downhaul.plan : ALIGN(8) {{ dhLibraryPlan = .; KEEP(plan(*)) }}
  {SIGNATURE_SECTION} : {{ dhLibrarySignatureText = .; KEEP(signature(*)) }}
  .downhaul.data : ALIGN({ALIGNMENT}) {{ dhLibraryData = .; KEEP(data(*)) }}
}} INSERT AFTER .bss
"""
_OPTIONS = (
    *("-shared", "--no-undefined", "--gc-sections", "--strip-all", "--eh-frame-hdr"),
    *("--hash-style=both", "-znoexecstack", "-znow"),
    # Or else a full disk would be a bus error, which names no cause.
    "--no-mmap-output-file",
    # Its threads and its results may outlive a `dlclose`.
    "-znodelete",
)


class Contents(NamedTuple):
    objects: list[bytes]
    plan: bytes
    signature: str
    captured: Captured


def link(library: Path, prefix: str, contents: Contents, header: str) -> None:
    """Replaces the library and its header, each at once, and neither if linking fails."""
    if library.is_dir():
        raise IsADirectoryError(f"{str(library)!r} is a directory")
    if not library.parent.is_dir():
        raise FileNotFoundError(f"there is no directory {str(library.parent)!r}")
    header_path = library.with_suffix(".h")
    if header_path.exists() and GUARD_PREFIX.encode() not in header_path.read_bytes():
        raise FileExistsError(
            f"the library's header would replace {str(header_path)!r}, which Downhaul did not write"
        )
    with tempfile.TemporaryDirectory(prefix=".downhaul-", dir=library.parent) as name:
        folder = Path(name)
        command = _prepare(folder, prefix, contents)
        process = subprocess.run(
            [*command, f"--soname={library.name}"], cwd=folder, capture_output=True
        )
        if process.returncode != 0:
            raise Error(f"cannot link {library}:\n{process.stderr.decode(errors='replace')}")
        with (folder / "library").open("r+b") as file:
            elf.refill_last_section(file, contents.captured.write)
        (folder / "header").write_text(header, "utf-8")
        os.replace(folder / "header", header_path)
        os.replace(folder / "library", library)


def _prepare(folder: Path, prefix: str, contents: Contents) -> list[str | Path]:
    """Writes the linker's inputs, and gives the command that is to run beside them."""
    objects = {f"{index}.o": each for index, each in enumerate(contents.objects)}
    exports = "".join(f"{prefix}_{name}; " for name in _EXPORTS)
    texts = {
        "signature": contents.signature + "\0",
        "layout": _LAYOUT,
        "exports": f"{{ global: {exports}local: *; }};",
    }
    for name, data in (*objects.items(), ("plan", contents.plan), ("data", bytes(ALIGNMENT))):
        (folder / name).write_bytes(data)
    for name, text in texts.items():
        (folder / name).write_text(text)
    return [
        Path(sys.base_prefix, "bin", "ld.lld"),
        *_OPTIONS,
        *("--script=layout", "--version-script=exports", "--output=library"),
        *(f"--defsym={prefix}_{name}={symbol}" for name, symbol in _EXPORTS.items()),
        *objects,
        _SUPPORT / "runtime.o",
        *sorted(_SUPPORT.glob("*.stub")),
        *("--format=binary", "plan", "signature", "data"),
    ]
