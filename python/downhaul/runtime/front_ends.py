"""Which front end traces a call. `docs/torch.md` has the rule."""

import sys
from collections.abc import Callable
from typing import Any

from downhaul.numpy.frontend import NumPyFrontEnd
from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.capture.tracer import Call, TracedCall, trace_call


class _ReachesTorch(BaseException):
    """No `except Exception` of the user's catches it."""


class _UntilTorchFunction(NumPyFrontEnd):
    def implementation(
        self, scope: Scope, function: Any, args: tuple[Any, ...]
    ) -> Callable[..., Any] | None:
        if libraries.package_of(libraries.module_of(function)) == "torch":
            raise _ReachesTorch
        return super().implementation(scope, function, args)


class _UntilTorch(_UntilTorchFunction):
    def stand_in(self, scope: Scope, source: Source) -> Any:
        if issubclass(type(source.value), sys.modules["torch"].Tensor):
            raise _ReachesTorch
        return super().stand_in(scope, source)


def trace(call: Call) -> TracedCall:
    if "torch._C" not in sys.modules:
        return trace_call(NumPyFrontEnd(call.target), call)
    try:
        return trace_call(_UntilTorch(call.target), call)
    except _ReachesTorch:
        pass
    from downhaul.torch.capture.python_code import NeedsNumPy, PythonFrontEnd

    front_end = PythonFrontEnd(call.target)
    try:
        return front_end.trace(call)
    except Exception as error:
        if not front_end.may_be_numpy(error):
            raise
        failure = error
    try:
        return trace_call(_UntilTorchFunction(call.target), call)
    except _ReachesTorch:
        pass
    except Exception:
        if isinstance(failure, NeedsNumPy):
            raise
    raise failure
