"""`dh.trace` and the graph that it gives."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from mlir import ir
from mlir.passmanager import PassManager

from downhaul import _native
from downhaul.errors import Error, UnsupportedError, hide_library_frames
from downhaul.runtime import compiler
from downhaul.runtime.executable import Executable
from downhaul.runtime.jit import Jitted
from downhaul.runtime.signature import main_function, shape_and_dtype
from downhaul.tracing.builder import context
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call, TracedCall, static_sizes
from downhaul.tracing.layout import is_always_dense
from downhaul.tracing.sizes import is_static
from downhaul.tracing.trace import is_tracing


class TensorMetadata(NamedTuple):
    """What eager would report of a value. A symbolic size is -1.

    Strides count elements, and are None where they are unknown or symbolic.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    requires_grad: bool
    stride: tuple[int, ...] | None
    memory_format: str | None
    is_quantized: bool
    qparams: dict[str, Any]


class Node(NamedTuple):
    """An input, output or op. An op that gives no array has no `meta`."""

    name: str
    location: str
    meta: TensorMetadata | None


class Graph:
    """A traced call, made by `dh.trace`. `str` gives its MLIR."""

    __module__ = "downhaul"

    def __init__(self, module: ir.Operation, traced: TracedCall, name: str) -> None:
        self._module = module
        self._traced = traced
        self._name = name

    def __str__(self) -> str:
        return compiler.to_text(self._module)

    def __repr__(self) -> str:
        return f"<Graph of {self._name}>"

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        """The arrays and run-time numbers that the function reads, named by their paths."""
        return tuple(
            Node(each.name, _native.value_line(each.value.handle), _metadata(each))
            for each in self._traced.module.inputs
        )

    @cached_property
    def outputs(self) -> tuple[Node, ...]:
        """The new arrays and scalars that the function returns, then those that it stores."""
        traced = self._traced.module
        *_, returned = main_function(traced.module.operation).regions[0].blocks[0]
        return tuple(
            Node(f"result{index}", _native.value_line(returned.operands[index]), _metadata(each))
            for index, each in enumerate(traced.results)
        )

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The ops, in order."""
        *ops, _ = (op.operation for op in main_function(self._module).regions[0].blocks[0])
        return tuple(Node(op.name, _native.operation_line(op), _result_metadata(op)) for op in ops)

    def run_passes(self, passes: str) -> Graph:
        """A new graph, after passes named as in `"dh-functionalize,dh-cse"`."""
        with compiler.lock:
            manager = PassManager("builtin.module", context())
            manager.add(passes)
            module = self._module.clone(ip=False).operation
            try:
                manager.run(module)
            except ir.MLIRError as error:
                raise Error(f"{passes}: {error}") from None
        return Graph(module, self._traced, self._name)

    def compile(self, target: str = "cpu", arch: str | None = None) -> Executable:
        """Compiles the graph for this machine."""
        compiler.check_target(target)
        if arch is not None:
            raise UnsupportedError(
                f"arch={arch!r} is not supported: code is for this machine's CPU"
            )
        return Executable(self._module, self._traced.program, self._name)


def trace(f: Callable[..., Any], /, *args: Any, dynamic: bool = False, **kwargs: Any) -> Graph:
    """Traces `f(*args, **kwargs)` without running it: no array or object changes."""
    compiler.check_dynamic(dynamic)
    if not callable(f):
        raise TypeError(f"dh.trace needs a callable, not a {type(f).__name__}")
    if is_tracing():
        raise UnsupportedError("dh.trace cannot be called inside a compiled function")
    static = f._static if isinstance(f, Jitted) else ()
    try:
        traced = compiler.trace(Call(f, args, kwargs, SizePolicy(dynamic), static))
    except Exception as error:
        hide_library_frames(error)
        raise
    return Graph(traced.module.module.operation, traced, compiler.name_of(f))


def _metadata(value: Any) -> TensorMetadata:
    memory_format = "contiguous" if is_always_dense(value.shape, value.strides) else None
    strides = value.strides if is_static(value.strides) else None
    shape = static_sizes(value.shape)
    return TensorMetadata(shape, value.dtype, False, strides, memory_format, False, {})


def _result_metadata(op: ir.Operation) -> TensorMetadata | None:
    described = shape_and_dtype(op.result.type) if len(op.results) == 1 else None
    return TensorMetadata(*described, False, None, None, False, {}) if described else None
