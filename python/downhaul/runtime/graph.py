"""`dh.trace` and the graph that it gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from downhaul import _native
from downhaul._mlir import ir
from downhaul.errors import OUR_FAULT, UnsupportedError
from downhaul.locating import hide_library_frames
from downhaul.numpy.specs import with_placeholders
from downhaul.runtime import compiler, cuda, metadata, python_passes
from downhaul.runtime.executable import Executable
from downhaul.runtime.jit import Jitted
from downhaul.runtime.metadata import TensorMetadata
from downhaul.runtime.passes import run_passes
from downhaul.runtime.pickling import Unpicklable
from downhaul.runtime.signature import main_function
from downhaul.runtime.target import Target
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call, TracedCall
from downhaul.tracing.results import Placement
from downhaul.tracing.trace import Input, is_tracing


class Node(NamedTuple):
    """An input, output or op. An op that gives no array has no `meta`."""

    name: str
    location: str
    meta: TensorMetadata | None


class Graph(Unpicklable):
    """A traced call, made by `dh.trace`. `str` gives its MLIR."""

    __module__ = "downhaul"
    _refusal = "a Graph; pickle dh.jit(f), or the Program that dh.export gives"

    def __init__(self, module: ir.Operation, traced: TracedCall, name: str) -> None:
        self._module = module
        self._traced = traced
        self._name = name

    def __str__(self) -> str:
        return compiler.to_text(self._module)

    def __repr__(self) -> str:
        return f"<Graph of {self._name}>"

    def _repr_svg_(self) -> str:
        """The picture that a notebook shows."""
        from downhaul.explanation import drawing, records  # which few programs need

        return drawing.graph_as_svg(records.nodes_of(self._module))

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        """The arrays and run-time numbers that the function reads, named by their paths."""
        traced = self._traced.module
        return tuple(
            Node(
                each.name,
                _native.value_line(each.value.handle),
                _metadata(each, traced.notes.inputs.get(each.index)),
            )
            for each in traced.inputs
        )

    @cached_property
    def outputs(self) -> tuple[Node, ...]:
        """The new arrays and scalars that the function returns, then those that it stores."""
        traced = self._traced.module
        *_, returned = main_function(traced.module.operation).regions[0].blocks[0]
        return tuple(
            Node(
                f"result{index}",
                _native.value_line(returned.operands[index]),
                _metadata(each, traced.notes.results.get(index)),
            )
            for index, each in enumerate(traced.results)
        )

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The ops, in order."""
        with compiler.lock:
            ops = metadata.operations(self._module)
            described = metadata.of_operations(self._traced.module, self._module)
            return tuple(
                Node(op.name, _native.operation_line(op), meta)
                for op, meta in zip(ops, described, strict=True)
            )

    def table(self) -> str:
        """The inputs, ops and outputs with their metadata, a line each."""
        rows: list[tuple[str, ...]] = [("name", "shape", "dtype", "strides", "format", "location")]
        rows += map(_cells, (*self.inputs, *self.nodes, *self.outputs))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def run_passes(
        self, passes: str | python_passes.Pass, *more: str | python_passes.Pass
    ) -> Graph:
        """A new graph, after passes named as in `"dh-functionalize,dh-cse"`, or written in Python
        as functions that change a module in place."""
        if isinstance(passes, str):
            blame = "If the graph was ready for those passes, this is a bug in Downhaul."
            graph = self._after(passes, blame)
        elif callable(passes):
            graph = Graph(python_passes.run(passes, self._module), self._traced, self._name)
        else:
            raise TypeError(f"a pass is a name or a function, not a {type(passes).__name__}")
        return graph.run_passes(*more) if more else graph

    def compile(self, target: str = "cpu", arch: str | None = None) -> Executable:
        """Compiles the graph. `arch` is a level such as "x86-64-v3" or a chip such as "sm_90",
        which this machine need not have. By default it is this machine's CPU or GPU."""
        resolved = Target.resolve(target, arch, self._traced.program.device)
        if not resolved.is_cuda:
            cuda.check_on_host(self._traced.program)
        return Executable(self._module, self._traced, self._name, resolved)

    def _after(self, passes: str, blame: str = OUR_FAULT) -> Graph:
        return Graph(run_passes(self._module, passes, blame).operation, self._traced, self._name)


def trace(f: Callable[..., Any], /, *args: Any, dynamic: bool = False, **kwargs: Any) -> Graph:
    """Traces `f(*args, **kwargs)` without running it: no array or object changes.

    An `ArraySpec` may take the place of an array argument.
    """
    compiler.check_dynamic(dynamic)
    if not callable(f):
        raise TypeError(f"dh.trace needs a callable, not a {type(f).__name__}")
    if is_tracing():
        raise UnsupportedError("dh.trace cannot be called inside a compiled function")
    static = f._static if isinstance(f, Jitted) else ()
    try:
        args, kwargs = with_placeholders((args, kwargs))
        traced = compiler.trace(Call(f, args, kwargs, SizePolicy(dynamic), static))
    except Exception as error:
        hide_library_frames(error)
        raise
    graph = Graph(traced.module.module.operation, traced, compiler.name_of(f))
    is_marked = traced.module.has_functionalize
    return graph._after("dh-functionalize{only-marked}") if is_marked else graph


def _metadata(value: Input | Placement, notes: Mapping[str, Any] | None) -> TensorMetadata:
    return metadata.metadata(value.shape, value.dtype, value.strides, notes)


def _cells(node: Node) -> tuple[str, ...]:
    if (meta := node.meta) is None:
        return node.name, "", "", "", "", os.path.basename(node.location)
    return (
        node.name,
        str(meta.shape).replace("-1", "?"),
        meta.dtype.name,
        "?" if meta.stride is None else str(meta.stride),
        meta.memory_format or "",
        os.path.basename(node.location),
    )
