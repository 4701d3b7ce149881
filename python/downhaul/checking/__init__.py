"""`DOWNHAUL_CHECK=1`: each call also runs the original function, and the two are compared."""

from __future__ import annotations

import os
from types import FunctionType
from typing import TYPE_CHECKING

from downhaul import _native
from downhaul.runtime.target import HOST, Target
from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.program import Program
from downhaul.tracing.capture.tracer import TracedCall

if TYPE_CHECKING:
    from downhaul.checking.originals import Original


def entry(
    code: _native.Code | None,
    program: Program,
    traced: TracedCall,
    target: Target = HOST,
    original: Original | None = None,
) -> tuple[_native.Code | None, Program]:
    """What a dispatcher is to add for this code. The setting is read here, and by no call."""
    setting = os.environ.get("DOWNHAUL_CHECK") or "0"
    if setting not in ("0", "1"):
        raise ValueError(f"DOWNHAUL_CHECK must be 0 or 1, not {setting!r}")
    if setting == "0" or traced.call is None or (not original and _is_ours(traced.call.function)):
        return code, program
    from downhaul.checking.check import Check
    from downhaul.checking.originals import Function

    return None, Check(code, program, traced, target, original or Function(traced.call)).program()


def _is_ours(function: object) -> bool:
    """Such as a draw of `dh.random`, which has no other form than the compiled one."""
    is_function = type(function) is FunctionType
    return is_function and libraries.package_of(libraries.module_of(function)) == "downhaul"
