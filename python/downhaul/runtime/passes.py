"""Runs passes, and the verifier, outside a compilation."""

from collections.abc import Iterable
from functools import partial

from downhaul import _native
from downhaul._mlir import ir, passmanager
from downhaul.errors import OUR_FAULT
from downhaul.runtime import compiler
from downhaul.runtime.diagnostics import fault_of_user
from downhaul.runtime.reproducers import Reproducer
from downhaul.tracing.builder import context


def module_of(functions: Iterable[ir.Operation]) -> ir.Module:
    """A new one, with copies."""
    module = ir.Module.create(ir.Location.unknown(context()))
    for function in functions:
        function.clone(ip=ir.InsertionPoint(module.body))
    return module


def operations(root: ir.Operation) -> list[ir.Operation]:
    """All ops within one, and itself. Each comes after those in its regions."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return found


def copy_of(module: ir.Operation) -> ir.Module:
    return module_of(op.operation for op in module.regions[0].blocks[0])


def run_passes(module: ir.Operation, passes: str, blame: str = OUR_FAULT) -> ir.Module:
    """On a copy."""
    options = [f"--pass-pipeline=builtin.module({passes})"]
    reproducer = Reproducer(f"running {passes}", options, blame)
    with compiler.lock:
        manager = passmanager.PassManager("builtin.module", context())
        manager.add(passes)
        copy = copy_of(module)
        report = reproducer.crash_report(_native.to_compiler_input(module))
        try:
            _native.run_watched(partial(manager.run, copy.operation), report)
        except ir.MLIRError as error:
            raise _failure(error, module, reproducer) from None
    return copy


def verify(module: ir.Operation, activity: str) -> None:
    """For a module that we have made, and that no compilation is about to check."""
    with compiler.lock:
        try:
            module.verify()
        except ir.MLIRError as error:
            raise _failure(error, module, Reproducer(activity, [])) from None


def _failure(error: ir.MLIRError, module: ir.Operation, reproducer: Reproducer) -> Exception:
    said = "\n".join(f"{each.location}: {each.message}" for each in error.error_diagnostics)
    return fault_of_user(said) or reproducer.error(compiler.to_text(module), said)
