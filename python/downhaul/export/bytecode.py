"""A program's graph as MLIR bytecode."""

from downhaul import _native
from downhaul._mlir import ir
from downhaul.errors import FormatError, UnsupportedError, describe_line
from downhaul.runtime import compiler
from downhaul.tracing import messages
from downhaul.tracing.builder import context
from downhaul.tracing.object_names import STANDARD_STREAMS

MAGIC = b"ML\xefR"

# Later stages have ops that call any function and touch any address. No file may bring those.
_DIALECTS = ("dh.", "arith.")
_STRUCTURE = ("builtin.module", "func.func", "func.call", "func.return")


def serialize(module: ir.Operation) -> bytes:
    with compiler.lock:
        if name := _foreign_op(module):
            raise UnsupportedError(f"a graph with {name} cannot be saved")
        for op in messages.prints_in(module):
            if ir.StringAttr(op.attributes["stream"]).value not in STANDARD_STREAMS:
                filename, _, line = _native.operation_line(op).rpartition(":")
                raise UnsupportedError(
                    "a saved program can print only to stdout and stderr, not to a file of this "
                    f"process{describe_line(filename, int(line)) if line else ''}"
                )
        return _native.to_bytecode(module)


def parse(data: bytes) -> ir.Module:
    """The verified module, upgraded to today's dialect.

    MLIR's reader may crash on damaged bytecode, so a caller first compares a checksum.
    """
    if not data.startswith(MAGIC):
        raise FormatError("the graph is not MLIR bytecode")
    with compiler.lock:
        try:
            module = ir.Module.parse(data, context())
        except ir.MLIRError as error:
            causes = (each.message for each in error.error_diagnostics)
            raise FormatError(f"the graph cannot be read: {next(causes, error)}") from None
        if name := _foreign_op(module.operation):
            raise FormatError(f"the graph holds {name}, which no saved program may")
    return module


def op_names(module: ir.Operation) -> set[str]:
    names = set()

    def note(op: ir.Operation) -> ir.WalkResult:
        names.add(op.name)
        return ir.WalkResult.ADVANCE

    module.walk(note)
    return names


def _foreign_op(module: ir.Operation) -> str | None:
    names = op_names(module).difference(_STRUCTURE)
    return min((name for name in names if not name.startswith(_DIALECTS)), default=None)
