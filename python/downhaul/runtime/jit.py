"""`dh.jit`."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from typing import Any, overload

from downhaul import checking
from downhaul.errors import TraceError
from downhaul.locating import locate
from downhaul.runtime import compiler, cuda
from downhaul.runtime.pickling import Picklable
from downhaul.runtime.retracing import Retracing
from downhaul.runtime.target import Target, check_target
from downhaul.tracing.capture import calls
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call

# Another thread may change what the function reads while it is being compiled.
_ATTEMPTS = 3


class Jitted(Retracing, Picklable):
    """A function that is traced and compiled whenever no earlier trace holds for a call."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        static: frozenset[int | str],
        dynamic: bool | None,
        target: str = "cpu",
    ) -> None:
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._static = static
        self._dynamic = dynamic
        self._target = target
        self._size_policy = SizePolicy(dynamic)

    def __repr__(self) -> str:
        return f"<compiled function {compiler.name_of(self.__wrapped__)}>"

    def _state(self) -> tuple[Any, ...]:
        return self.__wrapped__, self._static, self._dynamic, self._target

    def _restore(self, *state: Any) -> None:
        Jitted.__init__(self, *state)

    def _kind_of_copy(self) -> type:
        from downhaul.runtime.sharing import JittedCopy  # which imports this module

        return JittedCopy

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        return calls.call(self.__wrapped__, *args, **kwargs)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call = Call(self.__wrapped__, args, kwargs, self._size_policy, self._static, self._target)
        name = compiler.name_of(call.function)
        attempts = 0
        while reason := self._mismatch(call.args, call.kwargs):
            if attempts == _ATTEMPTS:
                raise locate(
                    TraceError(f"{name} cannot be compiled: right after tracing, {reason}")
                )
            attempts += 1
            self._start_trace(name, reason)
            traced = compiler.trace(call)
            if traced.details and traced.details.needs_autograd:
                from downhaul.torch.calling import autograd

                program = autograd.program(traced, name, self._target)
                self._add(*checking.entry(None, program, traced))
                continue
            device = traced.program.device
            target = Target.resolve(self._target if device is None else "cuda", device=device)
            program = cuda.pack_sparse_inputs(traced) if target.is_cuda else traced.program
            code = compiler.compile_module(traced.module.module.operation, name, target)
            self._add(*checking.entry(code, program, traced, target))


@overload
def jit[F: Callable[..., Any]](
    f: F,
    *,
    target: str = ...,
    dynamic: bool | None = ...,
    static_argnums: int | Iterable[int] = ...,
    static_argnames: str | Iterable[str] = ...,
) -> F: ...


@overload
def jit[F: Callable[..., Any]](
    *,
    target: str = ...,
    dynamic: bool | None = ...,
    static_argnums: int | Iterable[int] = ...,
    static_argnames: str | Iterable[str] = ...,
) -> Callable[[F], F]: ...


def jit(
    f: Callable[..., Any] | None = None,
    *,
    target: str = "cpu",
    dynamic: bool | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """Compiles a NumPy or PyTorch function, method or module when it is first called.

    Calling the result is like calling `f`, except for speed and rounding. It is compiled again
    when a shape, a dtype or another value on which the trace depended changes. Python numbers are
    run-time values, except within the arguments that `static_argnums` and `static_argnames` name.

    A size becomes symbolic once it has changed. With `dynamic=True` all are from the start, and
    with `dynamic=False` none ever is.

    With `target="cuda"` it runs on an NVIDIA GPU. NumPy arrays are copied there and back; if it is
    given CUDA tensors, it uses them in place and leaves its results on the device.
    """
    check_target(target)
    compiler.check_dynamic(dynamic)
    numbers = static_argnums if isinstance(static_argnums, Iterable) else [static_argnums]
    positions = [operator.index(number) for number in numbers]
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise TypeError(f"dh.jit needs a callable, not a {type(function).__name__}")
        return Jitted(function, _static_arguments(function, positions, names), dynamic, target)

    return decorate if f is None else decorate(f)


def _static_arguments(
    function: Callable[..., Any], positions: list[int], names: list[str]
) -> frozenset[int | str]:
    """Their names, so that it does not matter how they are passed; positions only in `*args`."""
    if not positions and not names:
        return frozenset()
    parameters = inspect.signature(function).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    positional = [name for name, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
    static: set[int | str] = set(names)
    for name in names:
        if name not in parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise ValueError(f"static_argnames: {compiler.name_of(function)} has no `{name}`")
    for position in positions:
        if -len(positional) <= position < len(positional):
            static.add(positional[position])
        elif position >= 0 and inspect.Parameter.VAR_POSITIONAL in kinds:
            static.add(position)
        else:
            raise ValueError(
                f"static_argnums: {compiler.name_of(function)} has no argument {position}"
            )
    return frozenset(static)
