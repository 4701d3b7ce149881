"""A program's graph as MLIR bytecode."""

import os
import resource
import subprocess
from contextlib import suppress
from pathlib import Path

from downhaul import _native
from downhaul._mlir import ir
from downhaul.errors import FormatError, UnsupportedError
from downhaul.locating import describe_place
from downhaul.runtime import compiler
from downhaul.runtime.passes import operations
from downhaul.tracing import messages
from downhaul.tracing.builder import context
from downhaul.tracing.object_names import STANDARD_STREAMS

MAGIC = b"ML\xefR"
_READER = Path(__file__).parents[1] / "bin" / "downhaul-opt"

# Later stages have ops that call any function and touch any address. No file may bring those.
_DIALECTS = ("dh.", "arith.")
_STRUCTURE = ("builtin.module", "func.func", "func.call", "func.return")


def serialize(module: ir.Operation) -> bytes:
    with compiler.lock:
        if name := _foreign_op(module):
            raise UnsupportedError(f"a graph with {name} cannot be saved")
        for op in messages.prints_in(module):
            if ir.StringAttr(op.attributes["stream"]).value not in STANDARD_STREAMS:
                raise UnsupportedError(
                    "a saved program can print only to stdout and stderr, not to a file of this "
                    f"process{describe_place(_native.operation_line(op))}"
                )
        return _native.to_bytecode(module)


def parse(data: bytes) -> ir.Module:
    """The verified module, upgraded to today's dialect."""
    if not data.startswith(MAGIC):
        raise FormatError("the graph is not MLIR bytecode")
    # The lock also holds back a fork, whose child would keep the reader's pipes open.
    with compiler.lock:
        text = _as_text(data)
        if fault := _native.find_text_fault(text):
            raise FormatError(f"the graph cannot be read: {fault[1]}")
        try:
            module = ir.Module.parse(text, context())
        except ir.MLIRError as error:
            causes = (each.message for each in error.error_diagnostics)
            raise FormatError(f"the graph cannot be read: {next(causes, error)}") from None
        if name := _foreign_op(module.operation):
            raise FormatError(f"the graph holds {name}, which no saved program may")
    return module


def _as_text(data: bytes) -> bytes:
    """MLIR's reader trusts its counts and references, so it runs in a process that may die."""
    command = [str(_READER), "--mlir-print-debuginfo", "--mlir-disable-threading"]
    environment = os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment) as reader:
        # Sound bytecode needs under a tenth of this.
        _limit(reader.pid, resource.RLIMIT_CPU, 5 + len(data) // 50_000)
        _limit(reader.pid, resource.RLIMIT_DATA, (1 << 30) + 1000 * len(data))
        _limit(reader.pid, resource.RLIMIT_CORE, 0)
        text, complaints = reader.communicate(data)
    if reader.returncode < 0:
        raise FormatError(f"the graph is damaged: signal {-reader.returncode} ended its reader")
    if reader.returncode:
        cause = complaints.decode(errors="replace").split("error: ", 1)[-1].partition("\n")[0]
        raise FormatError(f"the graph cannot be read: {cause[:300]}")
    return text


def _limit(process: int, kind: int, most: int) -> None:
    with suppress(ProcessLookupError):
        present, _ = resource.prlimit(process, kind)
        if present == resource.RLIM_INFINITY or present > most:
            resource.prlimit(process, kind, (most, most))


def op_names(module: ir.Operation) -> set[str]:
    return {op.name for op in operations(module)}


def _foreign_op(module: ir.Operation) -> str | None:
    names = op_names(module).difference(_STRUCTURE)
    return min((name for name in names if not name.startswith(_DIALECTS)), default=None)
