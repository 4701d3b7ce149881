"""Traces a function of tensors and numbers that reaches nothing else, as Dynamo's graphs are."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from downhaul.runtime import compiler
from downhaul.torch.calling.modes import without_function_modes
from downhaul.torch.frontend import TorchFrontEnd
from downhaul.torch.recording.dispatch import Unsupported
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call, TracedCall, positional_names


def trace_tensors(
    function: Callable[..., Any],
    args: Sequence[Any],
    *,
    size_policy: SizePolicy | None = None,
    symbolic: Collection[tuple[int, int | None]] = (),
    names: Sequence[str] | None = None,
    decompositions: Mapping[Any, Callable[..., Any]] | None = None,
    unsupported: Unsupported | None = None,
) -> TracedCall:
    """`symbolic` holds an argument's position and an axis, or None if the argument is a number."""
    names = names or positional_names(function, len(args))
    chosen = {(names[index], axis) for index, axis in symbolic}
    call = Call(function, tuple(args), {}, size_policy or SizePolicy(False), names=names)
    with without_function_modes():
        return compiler.trace(call, TorchFrontEnd(chosen, decompositions, unsupported))
