"""Starts the rewritten copy of a user's function, when the frame hook meets the function."""

from types import CellType, FunctionType
from typing import Any

from downhaul.tracing.capture import attributes
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.resuming import is_resumable, routine_of
from downhaul.tracing.capture.rewriting import rewritten
from downhaul.tracing.capture.scope import ATOMS, Scope


def enter(
    scope: Scope, function: FunctionType, parameters: tuple[Any, ...]
) -> tuple[FunctionType, tuple[Any, ...]]:
    """The copy, and its parameters. The interpreter has filled in the real defaults."""
    if is_resumable(function.__code__):
        return function, parameters
    closure = function.__closure__
    if id(function) not in scope.made_functions:
        source = scope.source_of(function) or _discover(scope, function, parameters)
        scope.copies.guard_globals(source)
        closure = _capture_closure(scope, source) if closure else None
        parameters = _capture_defaults(scope, source, list(parameters))
    parameters = tuple(map(scope.holders.stand_in, parameters))
    code = rewritten(function.__code__)
    if scope.journal is not None and (routine := routine_of(code)) and routine.catches:
        scope.doubts.append(f"a `try` in {code.co_name} would not see its errors")
    return FunctionType(code, function.__globals__, closure=closure), parameters


def _discover(scope: Scope, function: FunctionType, parameters: tuple[Any, ...]) -> Source:
    """A path to a function that C code found, such as the method for an operator."""
    if parameters:
        kind = attributes.class_of(parameters[0])
        # A lambda, or `__rmul__ = __mul__`, goes by another name than its own.
        for name in [x for base in kind.__mro__ for x, y in vars(base).items() if y is function]:
            attributes.find_in_class(scope, kind, name)
    if scope.source_of(function) is None:
        scope.capture(scope.guards.constant(function, function.__qualname__))
    source = scope.source_of(function)
    assert source is not None
    return source


def _capture_closure(scope: Scope, source: Source) -> tuple[CellType, ...]:
    cells = scope.guards.attribute(source, "__closure__")
    return tuple(
        scope.cell(scope.guards.item(cells, index, cells.value[index], name), name)
        for index, name in enumerate(source.value.__code__.co_freevars)
    )


def _capture_defaults(scope: Scope, source: Source, parameters: list[Any]) -> tuple[Any, ...]:
    function = source.value
    code = function.__code__
    defaults: list[tuple[int, str, int | str, Any]] = [
        (code.co_argcount - back, "__defaults__", -back, value)
        for back, value in enumerate(reversed(function.__defaults__ or ()), start=1)
    ]
    defaults += (
        (code.co_varnames.index(name), "__kwdefaults__", name, value)
        for name, value in (function.__kwdefaults__ or {}).items()
    )
    for position, holder, key, value in defaults:
        if parameters[position] is value:
            owner = scope.guards.attribute(source, holder)
            default = scope.guards.item(owner, key, value, code.co_varnames[position])
            # The caller may have passed this same number or string itself.
            if type(value) in ATOMS:
                scope.guards.same_value(default)
            else:
                parameters[position] = scope.capture(default)
    return tuple(parameters)
