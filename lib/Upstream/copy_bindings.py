"""Copies the core of MLIR's Python bindings into the package, and ties them to our build of MLIR.

Usage: copy_bindings.py SOURCE DESTINATION PATCHELF
"""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

_EXTENSION = f"_mlir_libs/_mlir{sysconfig.get_config_var('EXT_SUFFIX')}"
_FILES = (
    *("ir.py", "passmanager.py", "extras/meta.py", "_mlir_libs/__init__.py", _EXTENSION),
    *(f"_mlir_libs/_mlir/{name}.pyi" for name in ("__init__", "ir", "passmanager")),
    *(f"dialects/{name}.py" for name in ("builtin", "func", "_builtin_ops_gen", "_func_ops_gen")),
    "dialects/_ods_common.py",
)
# The extension imports its classes by this name, which may be another package's. Its source is not
# installed, so the name is overwritten. The length stays, and so does the string "ir" at its end.
_IR_NAME, _IR_ALIAS = "mlir.ir", "_dhmlir"
_INIT = f'''"""MLIR's Python bindings, which Downhaul's build copies here."""

import sys

# It loads all our libraries together, so that they agree on each symbol that they share.
import downhaul._native

from . import ir, passmanager
from ._mlir_libs import _mlir

__all__ = ["ir", "passmanager"]

sys.modules["{_IR_ALIAS}"] = ir
_mlir.globals.dialect_search_modules = [__name__ + ".dialects"]
'''


def main(source: Path, destination: Path, patchelf: str) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    for name in _FILES:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, destination / name)

    extension = destination / _EXTENSION
    before, after = extension.read_bytes().split(f"{_IR_NAME}\0".encode())
    extension.write_bytes(before + f"{_IR_ALIAS}\0".encode() + after)
    for change in (
        ("--replace-needed", "libMLIRPythonCAPI.so.19.1", "libDownhaulMLIR.so"),
        ("--set-rpath", "$ORIGIN/../../lib"),
    ):
        subprocess.run([patchelf, *change, extension], check=True)

    # The bindings look for a module named after a dialect at each op they make, until they find it.
    (destination / "dialects/dh.py").touch()
    (destination / "__init__.py").write_text(_INIT)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
