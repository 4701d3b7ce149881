"""`dh.Executable`."""

import os
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from downhaul import _native, checking
from downhaul._mlir import ir
from downhaul.errors import DeviceError, TraceError, UnsupportedError
from downhaul.libraries.saving import Case, save_library
from downhaul.locating import locate
from downhaul.runtime import compiler
from downhaul.runtime.dispatcher import Dispatcher
from downhaul.runtime.pickling import Unpicklable
from downhaul.runtime.target import Target
from downhaul.tracing.capture.tracer import TracedCall


class Executable(Dispatcher, Unpicklable):
    """A compiled graph, made by `Graph.compile`.

    It is called like the traced function. A call for which the trace does not hold is an error.
    """

    __module__ = "downhaul"
    _refusal = "an Executable; pickle dh.jit(f), or the Program that dh.export gives"

    def __init__(self, module: ir.Operation, traced: TracedCall, name: str, target: Target) -> None:
        super().__init__()
        self._module = module
        self._name = name
        self._traced = traced
        self._target = target
        self._code = compiler.compile_module(module, name, target)
        self._obstacle = _native.explain_missing_cpu_features(self._code.cpu_features)
        if not self._obstacle:
            self._add(*checking.entry(self._code, traced.program, traced, target))

    @cached_property
    def stages(self) -> Mapping[str, str]:
        """The text of each stage of the compilation, in order."""
        return MappingProxyType(compiler.compile_for_stages(self._module, self._name, self._target))

    def save_library(self, path: str | os.PathLike[str]) -> None:
        """Writes a shared library that needs neither Python nor LLVM, and its C header beside it.

        What the function has captured goes into the library as it is now.
        """
        if self._traced.details:
            problem = "a graph of PyTorch code cannot be saved as a library; use dh.export"
            raise locate(UnsupportedError(problem))
        save_library(path, [Case(self._code, self._traced)], self._name, self._target)

    def __repr__(self) -> str:
        return f"<Executable of {self._name}>"

    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exception | None:
        if self._obstacle:
            return locate(DeviceError(f"{self._name} cannot run here: {self._obstacle}"))
        if (reason := self._mismatch(args, kwargs)) is None:
            return None
        return locate(TraceError(f"{self._name} was traced for other arguments: {reason}"))
