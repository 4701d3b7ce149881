"""`dh.Executable`."""

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from mlir import ir

from downhaul.errors import TraceError, locate
from downhaul.runtime import compiler
from downhaul.runtime.dispatcher import Dispatcher
from downhaul.tracing.capture.program import Program


class Executable(Dispatcher):
    """A compiled graph, made by `Graph.compile`.

    It is called like the traced function. A call for which the trace does not hold is an error.
    """

    __module__ = "downhaul"

    def __init__(self, module: ir.Operation, program: Program, name: str) -> None:
        super().__init__()
        self._module = module
        self._name = name
        self._add(compiler.compile_module(module, name), program)

    @cached_property
    def stages(self) -> Mapping[str, str]:
        """The text of each stage of the compilation, in order."""
        return MappingProxyType(compiler.compile_for_stages(self._module, self._name))

    def __repr__(self) -> str:
        return f"<Executable of {self._name}>"

    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exception | None:
        if (reason := self._mismatch(args, kwargs)) is None:
            return None
        return locate(TraceError(f"{self._name} was traced for other arguments: {reason}"))
