"""From a call to a trace, and from a module to machine code, with counts and a log."""

import threading
import time

from downhaul import _native
from downhaul._mlir import ir
from downhaul.runtime import disk_cache, front_ends
from downhaul.runtime.diagnostics import fault_of_user
from downhaul.runtime.process import STAGES, counters, is_logging, log
from downhaul.runtime.reproducers import Reproducer
from downhaul.runtime.target import HOST, Target
from downhaul.tracing.builder import context
from downhaul.tracing.capture.front_end import FrontEnd
from downhaul.tracing.capture.tracer import Call, TracedCall, isolated, trace_call

# Held while IR is built or transformed, since all threads share one MLIR context.
lock = threading.RLock()


def warm_up() -> None:
    context()


def check_dynamic(dynamic: bool | None) -> None:
    if dynamic is not None and not isinstance(dynamic, bool):
        raise TypeError(f"dynamic must be None, False or True, not {dynamic!r}")


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def trace(call: Call, front_end: FrontEnd | None = None) -> TracedCall:
    with lock:
        start = time.perf_counter()
        traced = isolated(
            lambda: trace_call(front_end, call) if front_end else front_ends.trace(call)
        )
        counters["traces"] += 1
    log(f"traced {name_of(call.function)} in {_since(start)}")
    return traced


def to_text(module: ir.Operation) -> str:
    with lock:
        return str(module.get_asm(enable_debug_info=True, use_local_scope=True))


def compile_module(module: ir.Operation, name: str, target: Target = HOST) -> _native.Code:
    start = time.perf_counter()
    keep_stages = is_logging(STAGES)
    with lock:
        bytecode = _native.to_compiler_input(module)
        slot = disk_cache.Slot(bytecode, target)
        if not keep_stages and (code := slot.load()):
            counters["disk_hits"] += 1
            log(f"loaded {name} from the disk cache in {_since(start)}")
            return code
        with slot.sharing_kernels():
            code, _ = _compile(module, bytecode, name, target, keep_stages)
        counters["compiles"] += 1
    slot.store(code)
    stages = ", ".join(f"{stage} {seconds * 1e3:.1f}" for stage, seconds in code.stage_seconds)
    log(f"compiled {name} in {_since(start)}: {stages}")
    return code


def compile_for_stages(module: ir.Operation, name: str, target: Target) -> dict[str, str]:
    return compile_observed(module, name, target, None, keep_stages=True)[1]


def compile_observed(
    module: ir.Operation,
    name: str,
    target: Target,
    observer: _native.Observer | None,
    keep_stages: bool = False,
) -> tuple[_native.Code, dict[str, str]]:
    """Past the disk cache, since an observer may change the code."""
    with lock:
        bytecode = _native.to_compiler_input(module)
        return _compile(module, bytecode, name, target, keep_stages, observer)


def _compile(
    module: ir.Operation,
    bytecode: bytes,
    name: str,
    target: Target,
    keep_stages: bool,
    observer: _native.Observer | None = None,
) -> tuple[_native.Code, dict[str, str]]:
    reproducer = Reproducer(f"compiling {name}", target.options)
    report = reproducer.crash_report(bytecode)
    code, errors, later_stages = _native.compile(
        bytecode, target.is_cuda, target.arch or "", keep_stages, report, observer
    )
    stages = dict([("input", to_text(module)), *later_stages]) if keep_stages else {}
    for stage, text in stages.items():
        log(f"{name}, stage {stage}:\n{text}", STAGES)
    if code is None:
        raise fault_of_user(errors) or reproducer.error(to_text(module), errors)
    return code, stages


def _since(start: float) -> str:
    return f"{(time.perf_counter() - start) * 1e3:.1f} ms"
