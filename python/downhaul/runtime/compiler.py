"""From a call to a trace, and from a module to machine code, with counts and a log."""

import tempfile
import threading
import time

from mlir import ir

from downhaul import _native
from downhaul.errors import Error, fault_of_user
from downhaul.runtime import front_ends
from downhaul.runtime.process import STAGES, counters, is_logging, log
from downhaul.runtime.target import HOST, Target
from downhaul.tracing.builder import context
from downhaul.tracing.capture.front_end import FrontEnd
from downhaul.tracing.capture.tracer import Call, TracedCall, trace_call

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
        traced = trace_call(front_end, call) if front_end else front_ends.trace(call)
        counters["traces"] += 1
    log(f"traced {name_of(call.function)} in {_since(start)}")
    return traced


def to_text(module: ir.Operation) -> str:
    with lock:
        return str(module.get_asm(enable_debug_info=True, use_local_scope=True))


def compile_module(module: ir.Operation, name: str, target: Target = HOST) -> _native.Code:
    start = time.perf_counter()
    with lock:
        code, _ = _compile(module, name, target, keep_stages=is_logging(STAGES))
        counters["compiles"] += 1
    stages = ", ".join(f"{stage} {seconds * 1e3:.1f}" for stage, seconds in code.stage_seconds)
    log(f"compiled {name} in {_since(start)}: {stages}")
    return code


def compile_for_stages(module: ir.Operation, name: str, target: Target) -> dict[str, str]:
    with lock:
        return _compile(module, name, target, keep_stages=True)[1]


def _compile(
    module: ir.Operation, name: str, target: Target, keep_stages: bool
) -> tuple[_native.Code, dict[str, str]]:
    code, errors, later_stages = _native.compile(
        module, target.is_cuda, target.arch or "", keep_stages
    )
    stages = dict([("input", to_text(module)), *later_stages]) if keep_stages else {}
    for stage, text in stages.items():
        log(f"{name}, stage {stage}:\n{text}", STAGES)
    if code is None:
        if fault := fault_of_user(errors):
            raise fault
        with tempfile.NamedTemporaryFile(
            "w", prefix="downhaul-", suffix=".mlir", delete=False
        ) as file:
            file.write(to_text(module))
        raise Error(
            f"internal error while compiling {name}. This is a bug in Downhaul, not in your code.\n"
            f"{errors.rstrip()}\nTo reproduce it: downhaul-opt {target.pipeline} {file.name}"
        )
    return code, stages


def _since(start: float) -> str:
    return f"{(time.perf_counter() - start) * 1e3:.1f} ms"
