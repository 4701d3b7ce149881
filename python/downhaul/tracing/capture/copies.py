"""Guards that hold for all copies of a function, where they would otherwise hold for one.

Each time that cloudpickle loads a function, that has new code and new globals of its own.
"""

from __future__ import annotations

import sys
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from downhaul.tracing.capture.containers import CapturedDict
from downhaul.tracing.capture.program import Source

if TYPE_CHECKING:
    from downhaul.tracing.capture.scope import Scope


class Copies:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        # Whether the function is an argument of the call. If not, no copy can take its place.
        self.are_expected = False
        # The stand-ins for the globals that are reached through their functions, by id.
        self._namespaces: dict[int, CapturedDict] = {}

    def guard_code(self, function: Source) -> None:
        guards = self._scope.guards
        seen = guards.attribute(function, "__code__")
        if self._may_be_copy(function.value):
            name = f"the code of {function.name} being the same"
            seen = guards.computed(name, _is_same_code, seen, guards.constant(seen.value))
        guards.same_value(seen)

    def guard_globals(self, function: Source) -> None:
        guards = self._scope.guards
        seen = guards.attribute(function, "__globals__")
        if self._may_be_copy(function.value):
            self._namespaces[id(seen.value)] = self._scope.namespace(seen, "")
            seen = guards.attribute(function, "__builtins__")
        guards.same_value(seen)

    def namespace(self, variables: dict[str, Any]) -> CapturedDict:
        """The stand-in for the globals or the builtins of a running function."""
        known = self._namespaces.get(id(variables))
        return self._scope.module_namespace(variables) if known is None else known

    def _may_be_copy(self, function: FunctionType) -> bool:
        if not self.are_expected:
            return False
        module = sys.modules.get(str(function.__globals__.get("__name__")))
        return getattr(module, "__dict__", None) is not function.__globals__


def _is_same_code(code: CodeType, other: CodeType) -> bool:
    return code is other or (code == other and code.co_filename == other.co_filename)
