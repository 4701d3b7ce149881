"""The body of a loop or branch is traced once, however often it runs. So it may change a Python
object that was there before it only where `places` can undo that, and a body of `dh.cond` or its
kin not at all."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodDescriptorType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from downhaul.errors import UnsupportedError
from downhaul.tracing.capture import places
from downhaul.tracing.capture.wrappers import Wrapper

if TYPE_CHECKING:
    from downhaul.tracing.capture.scope import Scope

_MUTABLE = (list, dict, set, deque, bytearray)
# What tracing works with. Each fake tensor refers to PyTorch's caches, which may be huge.
_MACHINERY = ("downhaul.", "torch.fx.experimental.", "torch._subclasses.fake_tensor.FakeTensorMode")
_IN_PLACE = ("iadd", "iand", "iconcat", "imul", "ior", "isub", "ixor", "setitem", "delitem")
# Methods and library functions that change their first argument.
CHANGING = frozenset(
    {
        *("add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert"),
        *("move_to_end", "pop", "popitem", "popleft", "remove", "reverse", "rotate", "setdefault"),
        *("sort", "subtract", "update", "difference_update", "intersection_update"),
        *("symmetric_difference_update", "heapify", "heappop", "heappush", "heappushpop"),
        *("heapreplace", "insort_left", "insort_right", *_IN_PLACE),
        *(f"__{name}__" for name in _IN_PLACE),
    }
)


def refusal(scope: Scope, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"cannot {what} {where(scope)}, as it would be done just once; carry or return the value, "
        "or write it into an array"
    )


def where(scope: Scope) -> str:
    if scope.journal is None:
        return "inside dh.cond, dh.while_loop, dh.fori_loop or dh.scan"
    return "in a compiled loop or under a traced condition"


class Exit:
    """Stands for the `__exit__` of a `with`, which only the body that has entered it may call."""

    def __init__(self, scope: Scope, method: Any) -> None:
        self._scope, self._method, self._body = scope, method, scope.outside
        manager = getattr(method, "__self__", None)
        self.may_suppress = type(manager) is suppress
        if self.may_suppress and scope.journal is not None:
            scope.doubts.append("`suppress` would not see its errors")
        self._has_effect = type(manager) is not np.errstate
        scope.open_exits.append(self)

    def __call__(self, /, *details: Any) -> Any:
        if self._scope.outside is self._body:
            self._scope.open_exits.remove(self)
            return self._method(*details)
        if self._has_effect and (details[0] is None or self.may_suppress):
            raise UnsupportedError(
                "cannot leave a `with` block on a traced condition; let the block end first"
            )
        return False

    def close(self) -> None:
        """For one that a traced branch has left open."""
        if not self._has_effect:
            self._method(None, None, None)


def run_body(scope: Scope, function: Callable[..., Any], *args: Any, own: Any = ()) -> Any:
    """Calls a body with `args`, which are outside it, and then with `own`, which are not."""
    around = scope.outside, scope.journal
    scope.outside = reachable(scope, [function, args, *scope.pending_changes()])
    scope.journal = None
    try:
        return scope.call(function, *args, *own)
    except Exception as error:
        # Eager raises it only if it gets here, so no handler around the body may see it.
        scope.swallowed = scope.swallowed or error
        raise
    finally:
        scope.outside, scope.journal = around


def reachable(scope: Scope, roots: Iterable[Any]) -> dict[int, Any]:
    """What the trace itself has made, and a body can get at."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(value) in found or issubclass(kind, type | ModuleType | CodeType):
            continue
        found[id(value)] = value
        if issubclass(kind, Wrapper):
            pending += vars(value).get("_parts", ())
        name = f"{kind.__module__}.{kind.__name__}"
        is_ours = name.startswith(_MACHINERY) and kind is not places.Maybe
        if is_ours or kind is GeneratorType or scope.source_of(value):
            continue
        if kind is FunctionType:
            pending += value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
        else:
            pending += gc.get_referents(value)
    return found


def is_outside(scope: Scope, value: Any) -> bool:
    """Whether a body is being traced, and this object was there before it."""
    if scope.outside is None:
        return False
    return id(value) in scope.outside or scope.source_of(value) is not None


def holds(container: Any, key: Any, value: Any) -> bool:
    """Whether a store changes nothing, as that of `state["x"] += 1` does not for an array."""
    if issubclass(type(container), dict):
        return key in container and container[key] is value
    is_there = (
        type(container) is list and type(key) is int and -len(container) <= key < len(container)
    )
    return is_there and container[key] is value


def note(scope: Scope, place: places.Place, what: str = "") -> None:
    """To be called before a place is changed."""
    check_thawed(scope, place.owner)
    if not is_outside(scope, place.owner):
        return
    if scope.journal is None:
        raise refusal(scope, what or f"change {place.name}")
    if place not in scope.journal:
        scope.journal[place] = place.get()


def check_thawed(scope: Scope, owner: Any) -> None:
    if id(owner) in scope.frozen:
        raise UnsupportedError(
            f"cannot change this {owner.__class__.__name__}: after a compiled loop or a branch on "
            "a traced value, only the run knows which variables share it; make a new one"
        )


def check_distinct(scope: Scope, left: Any, right: Any) -> None:
    """A frozen object may stand for another on some runs."""
    # While a loop's body is traced, only its stand-ins are frozen yet.
    frozen = [id(each) in scope.frozen for each in (left, right)]
    if all(frozen) or (any(frozen) and is_outside(scope, right if frozen[0] else left)):
        raise UnsupportedError(
            f"cannot tell whether this {left.__class__.__name__} is the other: after a compiled "
            "loop or a branch on a traced value, only the run knows which variables share it"
        )


def check_change(scope: Scope, container: Any) -> None:
    if (owner := scope.dict_owners.get(id(container))) is not None:
        check_thawed(scope, owner)
        if is_outside(scope, owner):
            raise refusal(scope, f"change the `__dict__` of an outer {type(owner).__name__}")
    is_watched = is_outside(scope, container) or id(container) in scope.frozen
    if not is_watched or not isinstance(container, _MUTABLE):
        return
    kind = container.__class__.__name__
    if issubclass(type(container), list | dict | deque):
        name = places.variable_of(container) or f"a {kind}"
        note(scope, places.of_contents(container, name, container), f"change an outer {kind}")
    elif scope.journal is None or type(container) is container.__class__:
        check_thawed(scope, container)
        raise refusal(scope, f"change an outer {kind}")


def check_iteration(scope: Scope, iterable: Any) -> None:
    if is_outside(scope, iterable) and hasattr(type(iterable), "__next__"):
        raise refusal(scope, "advance an outer iterator")


def check_library_call(scope: Scope, function: Any, args: tuple[Any, ...]) -> None:
    if scope.outside is None and not scope.frozen:
        return
    kind = type(function)
    if kind in (BuiltinMethodType, MethodWrapperType) and type(function.__self__) is not ModuleType:
        args = (function.__self__, *args)
    elif kind not in (BuiltinMethodType, FunctionType, MethodDescriptorType, WrapperDescriptorType):
        function = None
    for argument in args:
        check_iteration(scope, argument)
    if args and function and function.__name__ in CHANGING:
        check_change(scope, args[0])
        is_captured = scope.outside is not None and type(args[0]) is not args[0].__class__
        if is_captured and function.__name__.startswith(("heap", "insort")):
            raise refusal(scope, "change an outer list")
