"""The functions that rewritten bytecode calls. Their parameters are the instruction's operands."""

import operator
import sys
from types import CellType, FunctionType, ModuleType
from typing import Any, NoReturn

from downhaul._native import MISSING
from downhaul.errors import TraceError, UnsupportedError
from downhaul.tracing.capture import attributes, bodies, places, printing
from downhaul.tracing.capture.calls import call
from downhaul.tracing.capture.containers import Container, plain
from downhaul.tracing.capture.identities import Identity
from downhaul.tracing.capture.places import UNBOUND, Maybe
from downhaul.tracing.capture.scope import current_scope

__all__ = ["call"]

# In a class pattern, these match the subject itself rather than its attributes.
_SELF_MATCHING = (bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)

# What a trace may meet and a call would not.
_NOT_EAGERS = (TraceError, UnsupportedError, MemoryError, RecursionError, KeyboardInterrupt)

_PLAIN = frozenset({bool, int, float, str, type(None), tuple, list, dict, set, range})


class Candidate:
    """The iterator of a loop that may be kept, until it is known to be unrolling."""

    is_unrolling = False


class Unreachable(BaseException):
    """Compiled code will have raised by now, whichever way its branches go."""


def call_unpacked(_: object, function: Any, args: Any, kwargs: Any = None) -> Any:
    return call(function, *check_iteration(args), **(kwargs or {}))


def load_global(name: str) -> Any:
    frame, scope = sys._getframe(1), current_scope()
    for variables in (frame.f_globals, frame.f_builtins):
        if (value := scope.copies.namespace(variables).get(name, MISSING)) is not MISSING:
            return value
    raise NameError(f"name '{name}' is not defined", name=name)


def store_global(value: Any, name: str) -> None:
    current_scope().copies.namespace(sys._getframe(1).f_globals)[name] = value


def delete_global(name: str) -> None:
    if current_scope().copies.namespace(sys._getframe(1).f_globals).pop(name, MISSING) is MISSING:
        raise NameError(f"name '{name}' is not defined", name=name)


def load_attribute(owner: Any, name: str) -> Any:
    return attributes.load(current_scope(), owner, name)


def load_super_attribute(make_super: Any, kind: type, owner: Any, name: str) -> Any:
    return attributes.load(current_scope(), make_super(kind, owner), name)


def store_attribute(value: Any, owner: Any, name: str) -> None:
    attributes.store(current_scope(), owner, name, value)


def delete_attribute(owner: Any, name: str) -> None:
    attributes.store(current_scope(), owner, name, MISSING)


def import_from(module: ModuleType, name: str) -> Any:
    try:
        return load_attribute(module, name)
    except AttributeError:
        raise ImportError(f"cannot import name '{name}' from '{module.__name__}'") from None


def match_class(subject: Any, kind: type, keywords: tuple[str, ...], count: int) -> Any:
    """The values that a class pattern's parts must match, or None."""
    if not isinstance(subject, kind):
        return None
    values, names = [], getattr(kind, "__match_args__", None)
    if names is None and count == 1 and issubclass(kind, _SELF_MATCHING):
        values, count = [subject], 0
    if count > len(names or ()):
        raise TypeError(f"{kind.__name__}() accepts fewer than {count} positional sub-patterns")
    try:
        values += (load_attribute(subject, name) for name in (*(names or ())[:count], *keywords))
    except AttributeError:
        return None
    return tuple(values)


def are_identical(left: Any, right: Any) -> Any:
    scope = current_scope()
    if left is not right and (decided := scope.flow.identity(left, right)) is not None:
        return decided
    if left is not right and attributes.class_of(left) is attributes.class_of(right):
        bodies.check_distinct(scope, left, right)
    first, second = scope.source_of(left), scope.source_of(right)
    if left is right or first is None or second is None:
        return left is right
    identical = scope.guards.computed(
        f"({first.name} is {second.name})", operator.is_, first, second
    )
    return bool(scope.guards.same_value(identical))


def in_place_operand(value: Any) -> Any:
    """Python would let a stand-in's `__radd__` turn `a_list += captured` into a new list."""
    return plain(value)


def check_cell_store(value: Any, cell: CellType, name: str) -> None:
    if cell == CellType() or cell.cell_contents is not value:
        note_cell_store(cell, name)


def note_cell_store(cell: CellType, name: str) -> None:
    bodies.note(
        current_scope(), places.of_cell(cell, name), f"assign to the outer variable `{name}`"
    )


def check_item_store(value: Any, container: Any, key: Any) -> None:
    scope = current_scope()
    is_plain = not issubclass(type(container), Container)
    if (
        (scope.outside is not None or scope.frozen)
        and is_plain
        and not bodies.holds(container, key, value)
    ):
        bodies.check_change(scope, container)


def check_change(container: Any) -> None:
    bodies.check_change(current_scope(), container)


def check_iteration(iterable: Any) -> Any:
    bodies.check_iteration(current_scope(), iterable)
    return iterable


def is_traced(condition: Any) -> bool:
    return type(condition) not in _PLAIN and current_scope().flow.is_traced(condition)


def negation(value: Any) -> Any:
    return current_scope().flow.negation(value) if is_traced(value) else not value


def contains(item: Any, container: Any) -> Any:
    printing.note_reading(item, container)
    if type(item) is Identity and (
        type(container) is frozenset or current_scope().source_of(container)
    ):
        item = item.number()
    is_plain = type(item) is str or (type(item) in _PLAIN and type(container) in _PLAIN)
    decided = None if is_plain else current_scope().flow.contains(item, container)
    return item in check_iteration(container) if decided is None else decided


def bound(value: Any, name: str) -> Any:
    if value is not UNBOUND and type(value) is not Maybe:
        return value
    message = f"cannot access local variable '{name}' where it is not associated with a value"
    if type(value) is Maybe:
        return current_scope().flow.bound(value, message)
    raise UnboundLocalError(message)


def for_loop(function: Any) -> Any:
    return current_scope().flow.for_loop(function)


def loop_iterable(iterable: Any) -> Any:
    frame = sys._getframe(1)
    site = frame.f_code.co_filename, frame.f_lineno
    return current_scope().flow.iterable(check_iteration(iterable), site)


def may_be_kept(iterator: Any) -> bool:
    is_open = issubclass(type(iterator), Candidate) and not iterator.is_unrolling
    return is_open and current_scope().flow.may_be_kept(iterator)


def hand_over(*operands: Any) -> Any:
    *stop, closure, routine = operands
    return current_scope().flow.finish(routine, sys._getframe(1).f_globals, closure, *stop)


def refuse_yield(*value: Any) -> NoReturn:
    raise UnsupportedError("a generator cannot yield or return under a traced condition")


def with_exit(method: Any) -> bodies.Exit:
    return bodies.Exit(current_scope(), method)


def made_function(function: FunctionType) -> FunctionType:
    current_scope().made_functions[id(function)] = function
    return function


def caught(error: BaseException) -> BaseException:
    """Eager would not have raised this, so whatever a handler goes on to compute is wrong."""
    if isinstance(error, _NOT_EAGERS):
        scope = current_scope()
        scope.swallowed = scope.swallowed or error
    return error


def build_class(*args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedError("a class cannot be defined inside a compiled function")
