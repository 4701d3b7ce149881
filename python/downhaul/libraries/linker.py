"""Links compiled code, its plan and its data with the runtime that the package holds."""

import os
import subprocess
import tempfile
from pathlib import Path
from string import Template
from typing import NamedTuple

from downhaul.errors import Error
from downhaul.libraries import elf
from downhaul.libraries.captured import ALIGNMENT, Captured
from downhaul.libraries.header import GUARD_PREFIX
from downhaul.libraries.loader import SIGNATURE_SECTION

_SUPPORT = Path(__file__).with_name("support")
_TOOLS = Path(__file__).parents[1] / "bin"
_EXPORTS = {
    "call": "dhLibraryCall",
    "release": "dhLibraryRelease",
    "last_error": "dhLibraryLastError",
    "threads": "dhLibraryThreads",
    "signature": "dhLibrarySignature",
}
# Code reaches only 2 GB from itself, so that the data, of any size, comes last. The linker would
# hold all of it in memory, and gets only a placeholder.
_LAYOUT = Template(f"""SECTIONS {{
  .downhaul.plan : ALIGN(8) {{ dhLibraryPlan = .; KEEP(plan(*)) dhLibraryCases = .; $cases }}
  {SIGNATURE_SECTION} : {{ dhLibrarySignatureText = .; KEEP(signature(*)) }}
  .downhaul.data : ALIGN({ALIGNMENT}) {{ dhLibraryData = .; KEEP(data(*)) }}
}} INSERT AFTER .bss
""")
_ENTRY, _CUDA_MODULE = "main", "dh.cuda_module"
_OPTIONS = (
    *("-shared", "--no-undefined", "--gc-sections", "--strip-all", "--eh-frame-hdr"),
    *("--hash-style=both", "-znoexecstack", "-znow"),
    # Or else a full disk would be a bus error, which names no cause.
    "--no-mmap-output-file",
    # Its threads and its results may outlive a `dlclose`.
    "-znodelete",
)


class Contents(NamedTuple):
    # Of each case.
    objects: list[list[bytes]]
    plans: list[bytes]
    signature: str
    captured: Captured
    is_cuda: bool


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
        try:
            arguments = _prepare(folder, prefix, contents)
            _run(folder, "ld.lld", *arguments, f"--soname={library.name}")
        except subprocess.CalledProcessError as error:
            raise Error(
                f"cannot link {library}:\n{error.stderr.decode(errors='replace')}"
            ) from None
        with (folder / "library").open("r+b") as file:
            elf.refill_last_section(file, contents.captured.write)
        (folder / "header").write_text(header, "utf-8")
        os.replace(folder / "header", header_path)
        os.replace(folder / "library", library)


def _prepare(folder: Path, prefix: str, contents: Contents) -> list[str | Path]:
    """Writes the linker's inputs, and gives its arguments."""
    objects = [
        name for case, each in enumerate(contents.objects) for name in _add_case(folder, case, each)
    ]
    exports = "".join(f"{prefix}_{name}; " for name in _EXPORTS)
    texts = {
        "signature": contents.signature + "\0",
        "layout": _LAYOUT.substitute(cases=_table_of_cases(contents)),
        "exports": f"{{ global: {exports}local: *; }};",
    }
    for name, data in (("plan", b"".join(contents.plans)), ("data", bytes(ALIGNMENT))):
        (folder / name).write_bytes(data)
    for name, text in texts.items():
        (folder / name).write_text(text)
    return [
        *_OPTIONS,
        *("--script=layout", "--version-script=exports", "--output=library"),
        *(f"--defsym={prefix}_{name}={symbol}" for name, symbol in _EXPORTS.items()),
        *objects,
        _SUPPORT / "runtime.o",
        *sorted(_SUPPORT.glob("*.stub")),
        *("--format=binary", "plan", "signature", "data"),
    ]


def _add_case(folder: Path, case: int, objects: list[bytes]) -> list[str]:
    """All cases have the same symbols, so each but the first is linked apart, and hides them."""
    names = [f"{case}.{index}.o" for index in range(len(objects))]
    for name, data in zip(names, objects, strict=True):
        (folder / name).write_bytes(data)
    if case == 0:
        return names
    _run(folder, "ld.lld", "--relocatable", f"--output={case}.o", *names)
    renamings = (f"{name}={_symbol(name, case)}" for name in (_ENTRY, _CUDA_MODULE))
    _run(folder, "isolate", f"{case}.o", *renamings)
    return [f"{case}.o"]


def _symbol(name: str, case: int) -> str:
    return f"{name}.case{case}" if case else name


def _table_of_cases(contents: Contents) -> str:
    """As `lib/Runtime/Library/Exports.cpp` reads it. Distances need no relocation at run time."""
    words, offset = [str(len(contents.plans))], 0
    for case, plan in enumerate(contents.plans):
        entry, module = (
            f"ABSOLUTE({_symbol(name, case)}) - ABSOLUTE(dhLibraryPlan)"
            for name in (_ENTRY, _CUDA_MODULE)
        )
        words += [str(offset), entry, module if contents.is_cuda else "0"]
        offset += len(plan)
    return " ".join(f"QUAD({word})" for word in words)


def _run(folder: Path, tool: str, *arguments: str | Path) -> None:
    subprocess.run([_TOOLS / tool, *arguments], cwd=folder, capture_output=True, check=True)
