"""The step that takes the place of compiled code when calls are checked."""

import io
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from downhaul import _native
from downhaul._native import StepKind
from downhaul.checking import differences
from downhaul.checking.blame import Blame
from downhaul.checking.causes import Trial
from downhaul.checking.differences import Difference
from downhaul.checking.library import Library
from downhaul.checking.originals import Original
from downhaul.checking.outcomes import Outcome
from downhaul.checking.runs import Runs, thread
from downhaul.checking.state import Reached
from downhaul.errors import Error
from downhaul.locating import hide_library_frames
from downhaul.runtime import compiler
from downhaul.runtime.dispatcher import Dispatcher
from downhaul.runtime.target import Target
from downhaul.tracing.capture.program import Program, Step
from downhaul.tracing.capture.tracer import TracedCall

# One call at a time, since each puts back state that others may reach.
_lock = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
# Said once the user's streams are back.
_pending_notes: list[str] = []


class Check:
    """Is called with all that the guards have loaded, which is all that the function reaches."""

    def __init__(
        self,
        code: _native.Code | None,
        program: Program,
        traced: TracedCall,
        target: Target,
        original: Original,
    ) -> None:
        self._program = program
        self._target = target
        self._original = original
        self._loads = [step for step in program.guards if not step.kind.name.startswith("GUARD")]
        self._compiled = self._from_slots(code, program)
        self._graph = compiler.to_text(traced.module.module.operation)
        self._tolerance = differences.tolerance_of(self._graph)
        self._traced_inputs = traced.program._replace(guards=())
        self._input_count = len(traced.module.inputs)
        self._library = Library()
        if traced.details:
            from downhaul.torch.checking import TorchLibrary

            self._library = TorchLibrary(traced.details, has_history=code is None)
        self._said: set[str] = set()

    def program(self) -> Program:
        count = len(self._loads)
        step = Step(StepKind.CALL, tuple(range(count)), self)
        return _only_steps(self._program._replace(prologue=()), step, count)

    def __call__(self, *slots: Any) -> Any:
        is_nested = thread.is_in_original
        with _lock:
            try:
                return self._call(slots, is_nested)
            except Exception as error:
                hide_library_frames(error)
                raise
            finally:
                while _pending_notes and not is_nested:
                    print(_pending_notes.pop(0), file=sys.stderr)

    def _call(self, slots: Sequence[Any], is_nested: bool) -> Any:
        original, (args, kwargs) = self._original, self._arguments(slots)
        if is_nested and not original.obstacle:
            return original.run(args, kwargs)
        reached = [(step.condition, x) for step, x in zip(self._loads, slots, strict=True)]
        if obstacle := original.obstacle or self._obstacle(reached, slots):
            self._say(f"it is not checked, as {obstacle}")
            return self._compiled(*slots)

        eager, compiled = partial(original.run, args, kwargs), partial(self._compiled, *slots)
        runs = Runs(eager, compiled, reached, self._library)
        expected = runs.original()
        actual = runs.compiled()
        if _is_refusal(expected.error):
            cause = str(expected.error).partition("\n")[0]
            self._say(f"it is not checked, as the original fails: {cause}")
        elif found := [*differences.between(expected, actual, self._tolerance)]:
            try:
                wrong, notes = Trial(runs, expected, actual, self._tolerance).verdict(found)
                for note in notes:
                    self._say(note)
                if wrong:
                    raise Error(self._report(wrong, expected, runs, slots)) from actual.error
            finally:
                (actual.after or runs.before).restore()
        if actual.error:
            raise actual.error
        return actual.returned

    def _obstacle(self, reached: Reached, slots: Sequence[Any]) -> str | None:
        if self._program.device is not None:
            return "its arrays are on a GPU"
        for step, (name, value) in zip(self._loads, reached, strict=True):
            # The original finds other streams in `sys`.
            is_replaced = any(slots[owner] is vars(sys) for owner in step.operands)
            if isinstance(value, io.IOBase) and not is_replaced:
                return f"what the original writes to {name} cannot be taken back"
        return self._library.obstacle(reached)

    def _arguments(self, slots: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        guards = self._program.guards
        count, keywords = next(x.constant for x in guards if x.kind is StepKind.GUARD_SIGNATURE)
        given = [x for step, x in zip(self._loads, slots, strict=True) if step.kind is _ARGUMENT]
        return tuple(given[:count]), dict(zip(keywords, given[count:], strict=True))

    def _from_slots(self, code: _native.Code | None, program: Program) -> Dispatcher:
        """A function of what the guards have loaded, which runs the rest of a program."""
        loads = tuple(Step(_ARGUMENT, (), index) for index in range(len(self._loads)))
        dispatcher = Dispatcher()
        dispatcher._add(code, program._replace(guards=loads))
        return dispatcher

    def _say(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            _pending_notes.append(f"downhaul: checking {self._original.name}: {note}")

    def _report(
        self, wrong: list[Difference], expected: Outcome, runs: Runs, slots: Sequence[Any]
    ) -> str:
        first, name = wrong[0], self._original.name
        blame = Blame(self._original, *self._arguments(slots), runs)
        is_value = first.wrong is not None or first.expected.kind != first.actual.kind
        place = is_value and blame.first_wrong_value(self._target, self._tolerance)
        others = ", ".join(each.path.rstrip() for each in wrong[1:6])
        lines = [
            f"compiled code differs from the original {name}: {first}",
            place or blame.origin(first, expected.error),
            others and f"Also different: {others}{', ...' * (len(wrong) > 6)}",
        ]
        text = "\n".join(filter(None, lines))
        return f"{text}\n{self._reproducer(text, first, runs, slots)}"

    def _reproducer(self, text: str, first: Difference, runs: Runs, slots: Sequence[Any]) -> str:
        folder = Path(tempfile.mkdtemp(prefix="downhaul-check-"))
        (folder / "graph.mlir").write_text(self._graph, encoding="utf-8")
        command = ["downhaul", "run", "graph.mlir"]
        runs.before.restore()
        for index, array in enumerate(self._inputs(slots)):
            command.append(f"input{index}.npy")
            np.save(folder / command[-1], array)
        for name, leaf in (("original", first.expected), ("compiled", first.actual)):
            if leaf.values is not None:
                np.save(folder / f"{name}.npy", leaf.values)
        command += ["--target", "cuda"] * self._target.is_cuda
        (folder / "report.txt").write_text(f"{text}\n\n{shlex.join(command)}\n", encoding="utf-8")
        return f"The graph, its inputs and the command that runs it are in {folder}"

    def _inputs(self, slots: Sequence[Any]) -> list[Any]:
        """Those of the graph, of which some are drawn by the prologue."""
        program = self._traced_inputs
        inputs = program.inputs[: self._input_count]
        drawn = sum(not step.kind.name.startswith("GUARD") for step in program.prologue)
        gather = Step(StepKind.CALL, tuple(slot for slot, _ in inputs), _native.make_tuple)
        values = self._from_slots(None, _only_steps(program, gather, len(slots) + drawn))(*slots)
        return [
            _native.view(x, (offset, (each.base_size,), (each.dtype.itemsize,), False, each.dtype))
            if each.base_size
            else np.asarray(x).astype(each.dtype)
            for x, (_, offset), each in zip(values, inputs, program.transfers, strict=False)
        ]


_ARGUMENT = StepKind.ARGUMENT


def _is_refusal(error: Exception | None) -> bool:
    """Such as PyTorch's, of an op that it has no kernel for."""
    return isinstance(error, Error | NotImplementedError) and not isinstance(error, ValueError)


def _only_steps(program: Program, last: Step, slot: int) -> Program:
    """With one step, which fills this slot, in place of the compiled code and the epilogue."""
    return program._replace(inputs=(), results=(), transfers=(), epilogue=(last,), returned=slot)
