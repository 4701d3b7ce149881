"""Has each op of a trace name the calls that led to its line. Ordinary traces do not pay for it."""

import sys
from functools import partial
from types import FrameType

from downhaul.locating import is_user_file
from downhaul.runtime import compiler
from downhaul.tracing import builder
from downhaul.tracing.capture.tracer import Call, TracedCall


def trace_with_callers(call: Call) -> TracedCall:
    token = builder.stack_finder.set(partial(_stack, sys._getframe()))
    try:
        return compiler.trace(call)
    finally:
        builder.stack_finder.reset(token)


def _stack(outermost: FrameType) -> list[FrameType]:
    """A model that is made of `torch.nn` alone has no lines but those of its `forward` methods."""
    own, forwards, callee = [], [], sys._getframe()
    while (frame := callee.f_back) and frame is not outermost:
        # A frame that has handed its call over is at no line of its own.
        if callee.f_code.co_name != "hand_over":
            if is_user_file(frame.f_code.co_filename):
                own.append(frame)
            elif frame.f_code.co_name == "forward":
                forwards.append(frame)
        callee = frame
    return own or forwards
