"""Runs a traced call's compiled code without changing anything that the caller can see."""

import copy
import ctypes
import random
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from downhaul import _native
from downhaul._native import StepKind
from downhaul.errors import TraceError
from downhaul.locating import locate
from downhaul.runtime import reports
from downhaul.runtime.dispatcher import Dispatcher
from downhaul.tracing.capture.program import Program, Step, Transfer

type NDArray = np.ndarray[Any, Any]

_GUARDS = (
    StepKind.GUARD_SIGNATURE,
    StepKind.GUARD_TYPE,
    StepKind.GUARD_VALUE,
    StepKind.GUARD_LAYOUT,
)
_GENERATORS = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
)
# A copy keeps its original's place in a page, since speed depends on that.
_PAGE = 4096


class Rehearsal:
    """The inputs of one call. Those that it writes are copies, which each run finds afresh."""

    def __init__(self, program: Program, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._program = program
        self._inputs = _read_inputs(program, args, kwargs)
        self._copies: list[tuple[NDArray, NDArray]] = []
        described = zip(program.inputs, program.transfers, strict=True)
        for index, ((_, offset), transfer) in enumerate(described):
            is_random_state = program.draw_count != 0 and index == len(self._inputs) - 1
            if transfer.is_written or is_random_state:
                self._inputs[index] = self._copied(self._inputs[index], offset, transfer)

    def timed(self, code: _native.Code) -> Callable[[], float]:
        """A function that runs the code once, and gives the seconds that it took."""
        program = self._program._replace(
            guards=_constants([*self._inputs, None]),
            prologue=(),
            inputs=tuple((slot, offset) for slot, (_, offset) in enumerate(self._program.inputs)),
            epilogue=(),
            returned=len(self._inputs),
        )
        call = _Entry(code, program)

        def run() -> float:
            for memory, contents in self._copies:
                np.copyto(memory, contents)
            with reports.silenced():
                start = time.perf_counter()
                call()
                return time.perf_counter() - start

        return run

    def _copied(self, array: NDArray, offset: int, transfer: Transfer) -> NDArray:
        """With all between its elements, and the arrays that overlap it, if it is their base."""
        begin, first, end = _native.extent(array)
        if transfer.base_size:
            begin = first + offset
            end = begin + transfer.base_size * array.itemsize
        if begin == end:
            return array
        block = np.empty(end - begin + _PAGE, np.uint8)
        memory = block[(begin - block.ctypes.data) % _PAGE :][: end - begin]
        ctypes.memmove(memory.ctypes.data, begin, end - begin)
        self._copies.append((memory, memory.copy()))
        return np.ndarray(array.shape, array.dtype, memory, first - begin, array.strides)


class _Entry(Dispatcher):
    """Calls one program."""

    def __init__(self, code: _native.Code | None, program: Program) -> None:
        super().__init__()
        self._add(code, program)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exception | None:
        return locate(TraceError(f"right after tracing, {self._mismatch(args, kwargs)}"))


def _read_inputs(program: Program, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Its random draws come from copies of the generators."""
    count = sum(step.kind not in _GUARDS for step in program.guards)
    loaded = _evaluate(program._replace(prologue=()), range(count))(*args, **kwargs)
    copies: dict[int, Any] = {}

    def spared(value: Any) -> Any:
        if value is np.random.seed:
            return spared(np.random.random.__self__).seed  # type: ignore[attr-defined]
        is_generator = issubclass(type(value), _GENERATORS) or type(value) is random.Random
        return copy.deepcopy(value, copies) if is_generator else value

    drawing = program._replace(
        guards=_constants([*map(spared, loaded)]),
        prologue=tuple(step._replace(constant=spared(step.constant)) for step in program.prologue),
    )
    torch = sys.modules.get("torch")
    with torch.random.fork_rng(devices=[]) if torch else nullcontext():
        return [*_evaluate(drawing, [slot for slot, _ in program.inputs])()]


def _evaluate(program: Program, slots: Sequence[int]) -> _Entry:
    """Runs the guards and the prologue alone, and gives a tuple of these slots."""
    count = sum(step.kind not in _GUARDS for step in program.guards + program.prologue)
    gather = Step(StepKind.CALL, tuple(slots), _native.make_tuple)
    bare = program._replace(inputs=(), results=(), epilogue=(gather,), returned=count, draw_count=0)
    return _Entry(None, bare)


def _constants(values: Sequence[Any]) -> tuple[Step, ...]:
    return tuple(Step(StepKind.CONSTANT, (), value) for value in values)
