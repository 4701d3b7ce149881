"""`dh.vjp`, and the pullback that it gives.

Inside a trace a pullback is a tape. One that outlives the compiled call keeps copies of all that
the function read, and a trace that calls it repeats the function's op on those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from downhaul._mlir import ir
from downhaul.errors import UnsupportedError
from downhaul.numpy.counter_draws import STATE
from downhaul.numpy.operands import to_shape
from downhaul.runtime.jit import jit
from downhaul.runtime.pickling import Unpicklable
from downhaul.runtime.signature import shape_and_dtype
from downhaul.tracing import size_values
from downhaul.tracing.builder import ELEMENT_NAMES, Value, escaped, parsed_attribute, parsed_type
from downhaul.tracing.capture.calls import Caller
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.capture.wrappers import Fixture, Wrapper
from downhaul.tracing.messages import prints_in
from downhaul.tracing.sizes import INT64, is_inexact
from downhaul.tracing.tensor import Tensor, emit
from downhaul.tracing.trace import current_trace, is_tracing
from downhaul.transforms import leaves
from downhaul.transforms.arguments import Variables
from downhaul.transforms.body import Body
from downhaul.transforms.tape import Side, Tape, record
from downhaul.transforms.transformed import Transformed, entry_point, transform


@entry_point
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from its cotangent to a tuple of those of `primals`.

    With `has_aux`, `fun` returns a pair, whose second item comes third and is not differentiated.
    """
    applied = transform("vjp", _apply, has_aux=bool(has_aux))
    result: tuple[Any, ...] = Transformed(applied, fun)(*primals)
    return result


def _apply(
    function: Callable[..., Any], primals: Sequence[Any], kwargs: dict[str, Any], has_aux: bool
) -> tuple[Any, ...]:
    variables = Variables("dh.vjp", function, primals, kwargs, tuple(range(len(primals))))
    variables.refuse_integers()
    pullback = _TracedPullback(Body("vjp", {"has_aux": has_aux}))
    result, aux, pullback.tape = record(pullback.body, variables, has_aux, pullback.save_inputs)
    return (result, pullback, aux) if has_aux else (result, pullback)


def _pull(tape: Tape, cotangent: Any) -> Any:
    name, (skeleton, owners, kinds) = "the pullback of dh.vjp", tape.outputs
    given = skeleton.matching(name, cotangent, "the cotangent")
    return tape.gradients(
        [
            leaves.fitting(leaf, name, path, kind.dtype, kind.shape, owner)
            for (path, leaf), kind, owner in zip(given, kinds, owners, strict=True)
            if is_inexact(kind.dtype)
        ]
    )


class _Recording(Fixture, Unpicklable):
    """The `dh.vjp` op of an ended trace. Its sides have no shapes, which may differ by call."""

    _refusal = "a pullback of dh.vjp; pickle the function, and call dh.vjp where it lands"

    def __init__(self, tape: Tape) -> None:
        # Keeps the op's module alive.
        self._tape = tape.value
        self.inputs, self.outputs = (
            side._replace(kinds=[kind._replace(shape=()) for kind in side.kinds])
            for side in (tape.inputs, tape.outputs)
        )
        self._target = current_scope().front_end.target or "cpu"

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        return jit(Caller("a pullback"), target=self._target)

    def repeat(self, saved: Sequence[Any]) -> Value:
        """Appends a copy of the op, on other operands. Gives its tape."""
        trace, result = current_trace(), ir.OpResult(self._tape.handle)
        block = result.owner.regions[0].blocks[0]
        operands = trace.builder.handles([*map(_restored, saved, block.arguments.types)])
        op = result.owner.clone(ir.InsertionPoint(trace.builder.block))
        for position, operand in enumerate(operands):
            op.operands[position] = operand
        for repeated in prints_in(op.operation, skipped="dh.custom_vjp"):
            repeated.erase()
        trace.has_loops = True
        return Value(trace.builder, op.results[result.result_number])


def _restored(saved: Any, wanted: ir.Type) -> Value:
    x = leaves.contents(saved)
    if (typed := shape_and_dtype(wanted)) is None:
        return size_values.to_size(x)
    shape = tuple(
        own if size < 0 else int(own) for own, size in zip(x.shape, typed[0], strict=True)
    )
    attributes = {"dtype": parsed_attribute(ELEMENT_NAMES[x.dtype])}
    x = emit("dh.convert", (x,), shape, x.dtype, attributes)
    if ir.RankedTensorType.isinstance(wanted):
        return x
    return Value(x.builder, x.builder.create("dh.alloc", (x,), wanted))


class Pullback(Wrapper):
    """Its parts are the recording, the op's operands, the random state, and the shapes."""

    @entry_point
    def __call__(self, cotangent: Any, /) -> Any:
        if not is_tracing():
            return self._parts[0].compiled(self, cotangent)
        return _pull(self._tape, cotangent)

    def __repr__(self) -> str:
        return "<pullback of dh.vjp>"

    @cached_property
    def _tape(self) -> Tape:
        recording, saved, random_state, shapes = self._parts
        trace, scope = current_trace(), current_scope()
        if random_state is not None:
            source = scope.source_of(random_state)
            assert source is not None
            scope.inputs.draw_from(scope.prologue.call(np.array, source))
        # Outside any vmap, which would otherwise decide what the draws give.
        with trace.building(trace.root):
            value = recording.repeat(saved)
        return Tape(value, *map(_with_shapes, (recording.inputs, recording.outputs), shapes))


def _with_shapes(side: Side, shapes: Sequence[Any]) -> Side:
    pairs = zip(side.kinds, shapes, strict=True)
    return side._replace(kinds=[kind._replace(shape=to_shape(s)) for kind, s in pairs])


class _TracedPullback(Wrapper):
    """Becomes a `Pullback` if the compiled function returns or stores it."""

    tape: Tape

    def __init__(self, body: Body) -> None:
        self.body = body
        self._is_first_to_draw = not current_scope().inputs.random_state
        self._saved: list[Tensor | None] = []

    def __call__(self, cotangent: Any, /) -> Any:
        return _pull(self.tape, cotangent)

    def save_inputs(self) -> None:
        if not current_trace().builder.parent:
            self._saved = [*map(_snapshot, self.body.builder.captures)]

    @classmethod
    def _of(cls, *parts: Any) -> Any:
        return Pullback._of(*parts)

    @cached_property
    def _parts(self) -> tuple[Any, ...]:  # type: ignore[override]
        if self.tape.value.builder.parent:
            raise escaped()
        saved = [leaves.of_tensor(x) for x in self._saved if x]
        if len(saved) < len(self._saved) or (self.body.frame.draws and not self._is_first_to_draw):
            raise UnsupportedError(
                "a pullback cannot leave the compiled function if it calls another, or if it and "
                "earlier code draw from dh.random; call it inside"
            )
        if self.body.frame.draws and current_scope().front_end.leaves:
            raise UnsupportedError(
                "the pullback of PyTorch code that draws random numbers cannot leave the compiled "
                "function; call dh.vjp and the pullback inside one dh.jit function"
            )
        shapes = [tuple(kind.shape for kind in side.kinds) for side in self.tape[1:]]
        state = _state_at_entry() if self.body.frame.draws else None
        return _Recording(self.tape), tuple(saved), state, tuple(shapes)


def _snapshot(value: Value) -> Tensor | None:
    """None for a tape."""
    if isinstance(value, Tensor):
        return value
    if array := current_trace().memories.get(value):
        return emit("dh.read", (value,), array.shape, array.dtype)
    is_size = value.handle.type == parsed_type("index")
    return emit("dh.from_size", (value,), (), INT64) if is_size else None


def _state_at_entry() -> object:
    scope = current_scope()
    return scope.stands_for(scope.prologue.call(partial(np.array, STATE)), object())
