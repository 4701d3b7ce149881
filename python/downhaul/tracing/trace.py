"""The trace that is being recorded, one for each thread."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Self

import numpy as np

from downhaul._mlir import ir
from downhaul.locating import is_reported_by_library, locate
from downhaul.tracing.builder import (
    Builder,
    Value,
    context,
    escaped,
    parsed_attribute,
    shaped_type,
    sizes_attribute,
    string_attribute,
    user_location,
)
from downhaul.tracing.layout import Strides, is_always_dense
from downhaul.tracing.sizes import DType, Shape, simplified_shape
from downhaul.tracing.symbolic import SymbolicSize


@dataclass(slots=True)
class Input:
    """An argument of the traced function."""

    index: int
    name: str
    shape: Shape
    dtype: DType
    strides: Strides
    value: Value
    written: bool = False

    def settle(self) -> ir.Type:
        """Gives the argument its final type, in which sizes that got pinned are static."""
        self.shape, self.strides = simplified_shape(self.shape), simplified_shape(self.strides)
        kind = shaped_type(self.shape, self.dtype, mutable=self.written)
        ir.BlockArgument(self.value.handle).set_type(kind)
        return kind

    def attributes(self) -> ir.Attribute:
        attributes = {"dh.name": string_attribute(self.name)}
        if not is_always_dense(self.shape, self.strides):
            attributes["dh.strides"] = sizes_attribute(self.strides)
        return ir.DictAttr.get(attributes, context())


@dataclass(slots=True)
class Texts:
    """What `messages` and `capture.printing` know of a trace."""

    fields: list[Any] = field(default_factory=list)
    # The positions of those that a print or an exception shows.
    shown: set[int] = field(default_factory=set)
    # NumPy's, as they were at the start.
    options: Mapping[str, Any] = field(default_factory=np.get_printoptions)
    prints_when_run: bool = False
    # Each print that shows no traced value: its block and op, and how to make it now instead.
    plain_prints: list[tuple[Builder, ir.Operation, Callable[[], None]]] = field(
        default_factory=list
    )


@dataclass(slots=True)
class Windows:
    """How slices such as `x[i : i + 4]` are traced, where they may run off the end of an axis."""

    may_be_clipped: bool = False
    # Whether being clipped is an error, so that their lengths can be static.
    keep_lengths: bool = False


class Trace:
    """A module under construction. Inside `with trace:` it is the thread's current trace.

    `capture` is given each concrete array that is met as an operand, and returns the traced array
    that stands for it.
    """

    def __init__(self, capture: Callable[[Any], Any]) -> None:
        self.capture = capture
        self.inputs: list[Input] = []
        location = user_location()
        self.module = ir.Module.create(location)
        self.function = ir.Operation.create(
            "func.func",
            attributes={
                "sym_name": string_attribute("main"),
                "function_type": parsed_attribute("() -> ()"),
            },
            regions=1,
            loc=location,
            ip=ir.InsertionPoint(self.module.body),
        ).operation
        self.root = Builder(self.module, self.function.regions[0].blocks.append())
        # Where ops go now.
        self.builder = self.root
        self.texts = Texts()
        self.windows = Windows()
        # The `python_numbers.Wrapped` of each int that has one, oldest first.
        self.wrapped_ints: dict[Any, Any] = {}
        self.has_loops = False
        self.has_functionalize = False
        # Whether the code must also serve sizes of 1, where only its layouts may then differ.
        self.allows_size_one = False
        # How often the ops have depended on whether they will be differentiated.
        self.derivative_questions = 0
        # The whole `storage.Array` that each `!dh.array` is, but for views.
        self.memories: dict[Value, Any] = {}
        # Whether a differentiated argument is kept in step with its aliases at each write, and
        # whether the trace has shown that it must be. See `parameters`.
        self.mirrors_writes = False
        self.needs_mirrors = False

    def __enter__(self) -> Self:
        _thread.traces.append(self)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _thread.traces.pop()
        self.builder.memo.clear()
        if error is not None and is_reported_by_library(error):
            locate(error)

    @contextmanager
    def building(self, builder: Builder) -> Iterator[None]:
        """Sends ops to another block. In an outer one, they come before the body being built."""
        previous, self.builder = self.builder, builder
        try:
            yield
        finally:
            self.builder = previous

    def add_input(self, name: str, shape: Shape, dtype: DType, strides: Strides) -> Input:
        """Appends an argument, which is a tensor until it is written."""
        handle = self.root.block.add_argument(shaped_type(shape, dtype), user_location())
        value = Value(self.root, handle)
        self.inputs.append(Input(len(self.inputs), name, shape, dtype, strides, value))
        for axis, size in enumerate(shape):
            if isinstance(size, SymbolicSize):
                (symbol,) = size.symbols()
                symbol.axis_of = symbol.axis_of or (self.inputs[-1], axis)
        return self.inputs[-1]

    def make_mutable(self, argument: Input) -> ir.Value:
        """Turns an argument into an array. Gives what it held on entry, which its uses now get."""
        handle = argument.value.handle
        argument.written = True
        read = ir.Operation.create(
            "dh.read",
            [handle.type],
            [handle],
            loc=user_location(),
            ip=ir.InsertionPoint.at_block_begin(self.root.block),
        )
        handle.replace_all_uses_with(read.result)
        read.operands[0] = handle
        ir.BlockArgument(handle).set_type(shaped_type(argument.shape, argument.dtype, mutable=True))
        return read.result


class _Thread(threading.local):
    def __init__(self) -> None:
        self.traces: list[Trace] = []


_thread = _Thread()


def is_tracing() -> bool:
    return bool(_thread.traces)


def close_traces() -> None:
    """An interrupt can come between a trace's start and its `with` block."""
    _thread.traces.clear()


def current_trace() -> Trace:
    traces = _thread.traces
    if not traces:
        raise escaped()
    return traces[-1]
