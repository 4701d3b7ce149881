"""`dh.Program`."""

from __future__ import annotations

import difflib
import inspect
import keyword
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from downhaul._mlir import ir
from downhaul.errors import Error
from downhaul.export import constants, modules, nests, parameters, signatures
from downhaul.export.calling import Caller, Code
from downhaul.export.description import Computed, Description, Form, Function, Leaf
from downhaul.locating import hide_library_frames, locate
from downhaul.numpy.specs import ArraySpec, with_placeholders
from downhaul.runtime import compiler, passes
from downhaul.runtime.graph import Graph
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call
from downhaul.tracing.capture.wrappers import Fixture
from downhaul.tracing.trace import is_tracing

type NDArray = np.ndarray[Any, Any]


class PathError(Error, ValueError):
    """No submodule has a path."""


def unknown_path(problem: str, path: str, known: Collection[str]) -> PathError:
    nearest = difflib.get_close_matches(path, known, 3, 0)
    hint = f"the nearest are {', '.join(map(repr, nearest))}" if known else "there are none"
    return locate(PathError(f"{problem} {path!r}; {hint}"))


class Program(Fixture):
    """A function with its weights that needs none of its source. `dh.export` and `dh.load` give it.

    It is called like the original, and compiled when it is.
    """

    __module__ = "downhaul"

    def __init__(
        self, module: ir.Module, description: Description, weights: dict[str, NDArray]
    ) -> None:
        self._module = module
        self._description = description
        self._weights = weights
        self._functions = {each.symbol: each for each in description.functions}
        self._entries = [self._functions[symbol] for symbol in description.entries]
        self._call = Caller(Code(module, self._functions, weights), self._entries)
        self.__name__ = self.__qualname__ = self._entries[0].name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            function, leaves = self._call((args, kwargs))
            return nests.build(function.returned, iter(leaves))
        except Exception as error:
            if not is_tracing():
                hide_library_frames(locate(error) if isinstance(error, Error) else error)
            raise

    def __repr__(self) -> str:
        return f"<Program {self.__name__}{signatures.written(self._entries[0])}>"

    def __reduce__(self) -> tuple[Callable[[bytes], Program], tuple[bytes]]:
        from downhaul.export import files  # which imports this module

        return files.from_bytes, (files.to_bytes(self),)

    def __copy__(self) -> Program:
        """Only its weights can change, and a shallow copy shares those."""
        return self

    @property
    def signature(self) -> str:
        """Its arguments and results. It has a line for each case that was traced apart."""
        return "\n".join(dict.fromkeys(map(signatures.written, self._entries)))

    @property
    def constraints(self) -> tuple[str, ...]:
        """What its first case needs of sizes and numbers, such as `x.shape[1] <= 1024`."""
        return signatures.conditions(self._entries[0])

    @property
    def weights(self) -> Mapping[str, NDArray]:
        """Its parameters, buffers and other captured arrays, by name."""
        return MappingProxyType(self._weights)

    @property
    def submodules(self) -> tuple[str, ...]:
        """The paths of the boundaries that it has kept."""
        calls = (call for each in self._description.functions for call in each.calls)
        return tuple(dict.fromkeys(call.path for call in calls))

    @cached_property
    def graph(self) -> Graph:
        """Its code, in which each call of a boundary is a `dh.composite`."""
        args, kwargs = self._example()
        function = self._entries[0]
        names = [each.name for each in function.parameters if each.is_positional][: len(args)]
        traced = compiler.trace(Call(self, args, kwargs, _AsExported(function), names=names))
        return Graph(traced.module.module.operation, traced, self.__name__)

    @property
    def __signature__(self) -> inspect.Signature:
        kind, listed = inspect.Parameter, []
        for each in self._entries[0].parameters:
            if each.name.isidentifier() and not keyword.iskeyword(each.name):
                place = kind.POSITIONAL_OR_KEYWORD if each.is_positional else kind.KEYWORD_ONLY
                listed.append(kind(each.name, place))
        return inspect.Signature(listed)

    def submodule(self, path: str) -> Program:
        """The program of a preserved boundary. It shares this one's weights."""
        entries = [each.symbol for each in self._callees(path)]
        functions = modules.reachable(self._functions, entries)
        inner = {call.path for function in functions for call in function.calls} - {path}
        others = [x for x in self._description.alternatives if self._functions[x].name in inner]
        functions += modules.reachable(self._functions, others)
        used = {each.weight for function in functions for each in function.inputs}
        weights = {n: x for n, x in self._weights.items() if n in used or n.startswith(f"{path}.")}
        buffers = self._description.buffers
        return assemble([self._module], functions, entries, others, weights, buffers)

    def replace(self, path: str, f: Callable[..., Any]) -> Program:
        """A new program, which calls the function, module or program `f` in place of a boundary."""
        from downhaul.export.replacing import replace  # which imports this module

        try:
            return replace(self, path, f)
        except Exception as error:
            hide_library_frames(error)
            raise

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that `dh.load` reads, with the weights as they are now."""
        from downhaul.export import files  # which imports this module

        files.save(self, path)

    def save_library(
        self, path: str | os.PathLike[str], *, target: str = "cpu", arch: str | None = None
    ) -> None:
        """Writes a shared library with the weights in it, and its C header."""
        from downhaul.libraries.programs import save_program  # which imports this module

        save_program(self, path, target, arch)

    def _callees(self, path: str) -> list[Function]:
        """The function for each call of a boundary, and then its alternatives."""
        calls = (call for each in self._description.functions for call in each.calls)
        if found := [self._functions[call.function] for call in calls if call.path == path]:
            others = (self._functions[each] for each in self._description.alternatives)
            return found + [each for each in others if each.name == path]
        raise unknown_path("the program has not preserved", str(path), self.submodules)

    def _example(self, leaves: Sequence[Any] | None = None) -> parameters.Arguments:
        """A call with these leaves, or else with stand-ins for those of the example."""
        function = self._entries[0]
        if leaves is None:
            numbers = map(constants.value_of, function.example_numbers)
            leaves = [
                next(numbers) if leaf.form is Form.NUMBER else _placeholder(leaf, shape)
                for leaf, shape in zip(function.arguments, function.example_shapes, strict=True)
            ]
        return parameters.build(function.parameters, leaves)


def assemble(
    sources: Sequence[ir.Module],
    functions: Sequence[Function],
    entries: Sequence[str],
    alternatives: Sequence[str],
    weights: dict[str, NDArray],
    buffers: Sequence[str],
) -> Program:
    with compiler.lock:
        module = modules.extracted(sources, functions)
    passes.verify(module.operation, f"exporting {functions[0].name}")
    kept = tuple(name for name in buffers if name in weights)
    description = Description(tuple(functions), tuple(entries), kept, tuple(alternatives))
    return Program(module, description, weights)


class _AsExported(SizePolicy):
    """Makes those sizes symbolic that are so in a function."""

    def __init__(self, function: Function) -> None:
        super().__init__(False)
        self._axes = {
            (leaf.name, axis)
            for leaf in function.arguments
            for axis, extent in enumerate(leaf.shape)
            if isinstance(extent, Computed)
        }

    def is_symbolic_axis(self, key: Hashable, size: int) -> bool:
        assert isinstance(key, tuple)
        (name, _), _, axis = key
        return (name, axis) in self._axes


def _placeholder(leaf: Leaf, shape: tuple[int, ...]) -> Any:
    dtype = constants.dtype_of(leaf.dtype)
    if leaf.form is Form.ARRAY:
        return with_placeholders(ArraySpec(shape, dtype))
    return dtype.type(0) if leaf.form is Form.SCALAR else dtype.type(0).item()
