"""Traces one call of a function into a module and the program that calls it."""

from __future__ import annotations

import dataclasses
import gc
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from downhaul import _native
from downhaul._native import StepKind, Treatment
from downhaul.errors import Error, UnsupportedError
from downhaul.tracing import python_numbers, results
from downhaul.tracing.builder import renew_context
from downhaul.tracing.capture import functions, libraries, printing
from downhaul.tracing.capture.calls import Caller, call
from downhaul.tracing.capture.front_end import FrontEnd
from downhaul.tracing.capture.hooks import Unreachable
from downhaul.tracing.capture.inputs import Overlaps
from downhaul.tracing.capture.program import Program, Slots, Source
from downhaul.tracing.capture.scope import Scope, thread
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.results import TracedModule
from downhaul.tracing.sizes import Shape
from downhaul.tracing.trace import Trace, Windows, close_traces

if TYPE_CHECKING:
    from downhaul.flow.decisions import History

# If its ops read this many elements in all, a call runs long enough to repay giving up the GIL.
_MANY_ELEMENTS = 1 << 13

_treatments: dict[str | None, Treatment] = {}
_has_paused_collector = False


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    size_policy: SizePolicy
    # The positions and names of the arguments whose numbers are constants.
    static: Collection[int | str] = ()
    # What it is to be compiled for, if that is known yet.
    target: str | None = None
    # Those of the positional arguments, if not the names of the function's parameters.
    names: Sequence[str] = ()


class TracedCall(NamedTuple):
    module: TracedModule
    program: Program
    # From `Outputs.details`.
    details: Any = None
    # What was traced, without its arguments. None for a part of another graph.
    call: Call | None = None


def trace_call(front_end: FrontEnd, traced: Call) -> TracedCall:
    """Changes nothing that the function can reach, whether it succeeds or not."""
    from downhaul.flow.decisions import History  # which imports this package

    history = History()
    overlaps: Overlaps = {}
    mirrors, windows = False, Windows()
    with history.concluded():
        while True:
            try:
                result, found, needs_mirrors = _trace(
                    front_end, traced, overlaps, mirrors, windows, history
                )
            except Exception as error:
                if history.revise(error):
                    continue
                # What uses a slice may need its length.
                if (
                    windows.keep_lengths
                    or not windows.may_be_clipped
                    or not isinstance(error, Error)
                ):
                    raise history.best_of(error) from error.__cause__
                windows.keep_lengths = True
                continue
            if history.doubt and history.revise(history.doubt):
                continue
            if overlaps and found != overlaps:
                raise UnsupportedError("the function acts differently when its arguments overlap")
            if (found, needs_mirrors) == (overlaps, mirrors):
                return result
            overlaps, mirrors = found, needs_mirrors


def _trace(
    front_end: FrontEnd,
    traced: Call,
    overlaps: Overlaps,
    mirrors: bool,
    windows: Windows,
    history: History,
) -> tuple[TracedCall, Overlaps, bool]:
    from downhaul.flow.session import Flow  # which imports this package

    scope = Scope(front_end, traced.size_policy, overlaps, call)
    scope.flow = Flow(history)
    with _current(scope), Trace(_refuse_array) as trace, front_end.tracing(scope):
        trace.mirrors_writes = trace.needs_mirrors = mirrors
        trace.windows = windows
        with scope.flow.decisions.recorded(), printing.settled(history.outputs):
            returned = _run(scope, traced)
        outputs = front_end.outputs(scope, returned)
        found = scope.inputs.guard_overlaps()
        module = results.finish(outputs.arrays())
        python_numbers.drop_needless_checks()
        outputs.place(module)
        module = dataclasses.replace(module, notes=outputs.notes())

    slots = Slots()
    addresses = scope.inputs.addresses + scope.inputs.random_state
    program = Program(
        guards=scope.guards.numbered(slots),
        prologue=scope.prologue.numbered(slots),
        inputs=tuple((slots[source], offset) for source, offset in addresses),
        results=tuple((dtype, static_sizes(shape)) for shape, dtype in module.blocks),
        epilogue=outputs.numbered(slots),
        returned=slots[outputs.returned],
        releases_gil=trace.has_loops
        or _native.count_elements(module.module.operation) >= _MANY_ELEMENTS,
        transfers=tuple(scope.inputs.transfers(module.inputs, slots)),
        device=scope.inputs.on_device.device,
        device_arrays=tuple(slots[source] for source in scope.inputs.on_device.sources),
        draw_count=scope.inputs.draw_count,
    )
    bare = traced._replace(args=(), kwargs={})
    return TracedCall(module, program, outputs.details(slots), bare), found, trace.needs_mirrors


def static_sizes(shape: Shape) -> tuple[int, ...]:
    """With -1 for each symbolic size."""
    return tuple(size if type(size) is int else -1 for size in shape)


def _run(scope: Scope, traced: Call) -> Any:
    count, keywords = len(traced.args), tuple(traced.kwargs)
    signature = f"there are {count} positional arguments and the keywords {keywords}"
    scope.guards.guard(StepKind.GUARD_SIGNATURE, None, (count, keywords), signature)
    if type(traced.function) is Caller:
        scope.copies.are_expected = True
        names = ["f", *positional_names(traced.args[0], count - 1), *keywords]
    else:
        names = [*(traced.names or positional_names(traced.function, count)), *keywords]
    values = []
    for index, value in enumerate((*traced.args, *traced.kwargs.values())):
        is_static = names[index] in traced.static or (index < count and index in traced.static)
        source = Source(names[index], value, is_static, is_passed=True)
        values.append(scope.capture(scope.guards.load(source, StepKind.ARGUMENT, (), index)))

    if not scope.front_end.rewrites:
        return traced.function(*values)
    name = getattr(traced.function, "__name__", "the function")
    function = scope.capture(scope.guards.constant(traced.function, name))
    kwargs = dict(zip(keywords, values[count:], strict=True))
    start = partial(call, function, *values[:count], **kwargs)
    enter = partial(functions.enter, scope)
    try:
        returned = _native.run_redirected(_treatments, libraries.treatment, enter, start)
    except Unreachable:
        returned = None
    finally:
        while scope.open_exits:
            scope.open_exits.pop().close()
    if scope.swallowed is not None:
        raise scope.swallowed
    return returned


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # some functions written in C have no signature
        parameters = []
    names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    return [*names[:count], *(f"args[{index}]" for index in range(count - len(names)))]


@contextmanager
def _current(scope: Scope) -> Iterator[None]:
    outer, thread.scope = thread.scope, scope
    try:
        yield
    finally:
        thread.scope = outer


def isolated[T](trace: Callable[[], T]) -> T:
    """Runs a trace. Wherever a signal's handler ends it, the thread is left as it was."""
    global _has_paused_collector
    if thread.scope is not None:
        return trace()
    renew_context()
    try:
        # A collection would run unrelated finalizers as part of the trace.
        _has_paused_collector = gc.isenabled()
        gc.disable()
        return trace()
    except _native.Interrupted as wrapper:
        raised: BaseException = wrapper.args[0]
    finally:
        thread.scope = None
        close_traces()
        _resume_collector()
    raise raised


def forget_other_threads() -> None:
    """For a child process, in which their traces will never end."""
    _native.forget_other_traces()
    _resume_collector()


def _resume_collector() -> None:
    global _has_paused_collector
    if _has_paused_collector:
        gc.enable()
    _has_paused_collector = False


def _refuse_array(array: object) -> NoReturn:
    raise UnsupportedError(
        "this array was reached through code that is not traced, so a change to it would go "
        "unnoticed; pass it as an argument"
    )
