"""All that one trace has reached outside itself, and what stands in for each such value."""

from __future__ import annotations

import enum
import functools
import logging
import operator
import re
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from downhaul import _native
from downhaul._native import MISSING
from downhaul.tracing.builder import escaped
from downhaul.tracing.capture import libraries, replacements
from downhaul.tracing.capture.containers import (
    CONTAINERS,
    CapturedDict,
    CapturedNamespace,
    Change,
    Container,
)
from downhaul.tracing.capture.copies import Copies
from downhaul.tracing.capture.front_end import FrontEnd, Leaves
from downhaul.tracing.capture.holders import Holders
from downhaul.tracing.capture.identities import Identity, as_plain_number
from downhaul.tracing.capture.inputs import Inputs, Overlaps
from downhaul.tracing.capture.numbers import Integer, Number, expression, is_number
from downhaul.tracing.capture.opaque import Opaque
from downhaul.tracing.capture.program import MAX_NESTING, Guards, Phase, Source, too_deep
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.wrappers import Fixture, Wrapper
from downhaul.tracing.number import RuntimeNumber

if TYPE_CHECKING:
    from downhaul.flow.session import Flow
    from downhaul.tracing.capture.bodies import Exit
    from downhaul.tracing.capture.places import Place

# Guarded by value.
ATOMS = frozenset({type(None), type(MISSING), bool, int, float, str, bytes})
# Immutable, and told apart by their `repr`.
_LITERALS = (complex, range, Fraction, Decimal, PurePath, date, timedelta, type(sys.version_info))
# Guarded by identity: they are immutable, or their state is captured apart or shows in no result.
_FIXTURES = (
    *(type, ModuleType, CodeType, enum.Enum, re.Pattern, type(...), type(NotImplemented)),
    *(operator.attrgetter, operator.itemgetter, logging.Logger, Fixture),
)
_HOST_NUMBERS = (Number, int, float, complex, Fraction, Decimal, np.number, np.bool_)
_LRU_CACHE = type(functools.cache(len))
_PARTIALS = (functools.partial, functools.partialmethod)
_MADE_OF_PARTS = (MethodType, *_PARTIALS, _LRU_CACHE, _native.Dispatcher, Wrapper)
# A container's stand-in would not call a subclass's own version of these.
_CONTAINER_METHODS = (
    *("__getitem__", "__missing__", "__contains__"),
    *("__iter__", "__len__", "__bool__", "__eq__"),
)


class Scope:
    flow: Flow

    def __init__(
        self,
        front_end: FrontEnd,
        size_policy: SizePolicy,
        overlaps: Overlaps,
        call: Callable[..., Any],
    ) -> None:
        self.front_end = front_end
        self.size_policy = size_policy
        # Calls a function as rewritten code does.
        self.call = call
        self.guards = Guards()
        self.prologue = Phase()
        self.inputs = Inputs(self, overlaps)
        self.holders = Holders(self)
        self.copies = Copies(self)
        # The `id` that has been given for each value, by its own.
        self.identities: dict[int, Identity] = {}
        # Stores to the slots of objects and to classes, by the owner's id and the name: the value,
        # and how to replay the store.
        self.stores: dict[tuple[int, str], tuple[Any, Change]] = {}
        # Functions that the trace itself made, by id.
        self.made_functions: dict[int, FunctionType] = {}
        # A failure of tracing that the user's code caught.
        self.swallowed: BaseException | None = None
        # While the body of a loop or branch is traced, the trace's own older objects, by id.
        self.outside: dict[int, Any] | None = None
        # While that body is Python's own, what each place that it has changed held before.
        self.journal: dict[Place, Any] | None = None
        # The objects that must not change any more, by id. See `flow.patterns`.
        self.frozen: dict[int, Any] = {}
        # The object behind each `__dict__` that the user's code has read, by the dict's id.
        self.dict_owners: dict[int, Any] = {}
        # Reasons why a kept loop might not do just what the unrolled one does.
        self.doubts: list[str] = []
        self.open_exits: list[Exit] = []
        # What is called in place of some of the user's objects, by their ids.
        self.intercepted: dict[int, Callable[..., Any]] = {}
        self._stand_ins: dict[int, tuple[Source, Any]] = {}
        self._sources: dict[int, tuple[Source, Any]] = {}
        self._numbers: dict[Source, Number] = {}
        self._objects: list[Source] = []
        self._functions: dict[CodeType, list[Source]] = {}
        self._mutables: list[tuple[Source, Callable[[], Iterator[Change]]]] = []
        self._size_names: Counter[str] = Counter()
        self._depth = 0

    def capture(self, source: Source) -> Any:
        """Guards a value that the trace reaches, and gives what the trace is to use instead."""
        value, kind = source.value, type(source.value)
        self.guards.same_type(source)
        if value is None or value is MISSING:
            return value
        if _may_vary(source):
            return self.front_end.number(self.number(source))
        if kind in ATOMS:
            return self.guards.same_value(source)
        if id(value) in self._stand_ins:
            return self._reach_again(source)
        if self._depth >= MAX_NESTING:
            raise too_deep()
        self._depth += 1
        try:
            return self._capture_object(source)
        finally:
            self._depth -= 1

    def remember[T](self, source: Source, stand_in: T) -> T:
        """Makes every path to this object give this stand-in."""
        self._stand_ins[id(source.value)] = (source, stand_in)
        return self.stands_for(source, stand_in)

    def stands_for[T](self, source: Source, stand_in: T) -> T:
        self._sources.setdefault(id(stand_in), (source, stand_in))
        return stand_in

    def source_of(self, stand_in: object) -> Source | None:
        if is_number(stand_in):
            return stand_in.source
        return self._sources[id(stand_in)][0] if id(stand_in) in self._sources else None

    def is_constant(self, value: Any) -> bool:
        """Whether the same object will do for every call."""
        kind = type(value)
        if kind in ATOMS or kind is object or issubclass(kind, _LITERALS + _FIXTURES):
            return True
        if value is sys.stdout or value is sys.stderr:
            return True
        if kind is BuiltinFunctionType:
            return libraries.is_unbound(value) or isinstance(value.__self__, type)
        if kind is FunctionType:
            return not libraries.is_user_function(value)
        if issubclass(kind, _MADE_OF_PARTS):
            return False
        is_descriptor = hasattr(kind, "__get__") and not libraries.is_user_class(kind)
        return is_descriptor or kind.__module__ == "typing" or self.front_end.is_constant(value)

    def is_host_number(self, value: object) -> bool:
        """Whether this is a number that the call path can compute with."""
        return issubclass(type(value), _HOST_NUMBERS) and type(value) is not Identity

    def number_tensors(self) -> list[Any]:
        """The inputs of the compiled code that are Python's numbers."""
        return [number.tensor for number in self._numbers.values() if number.tensor]

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Applies a pure function to numbers, now and at each call."""
        numbers = [operand for operand in operands if is_number(operand)]
        if all(number.is_specialized for number in numbers):
            return function(*(x.source.value if is_number(x) else x for x in operands))
        sources = [x.source if is_number(x) else self.guards.constant(x) for x in operands]
        name = expression(function, [x.name or repr(x.value) for x in sources])
        result = self.guards.computed(name, function, *sources)
        return self.number(result) if _may_vary(result) else self.capture(result)

    def as_key(self, key: Any) -> Any:
        """A key for a real dict. The trace then holds only for this key."""
        if type(key := as_plain_number(key)) in ATOMS:
            return key
        if issubclass(type(key), RuntimeNumber):
            return key.specialize()
        if self.front_end.traced(key):
            return self.front_end.specialize(key)
        if issubclass(type(key), tuple):
            return tuple.__new__(type(key), map(self.as_key, key))
        if source := self.source_of(key):
            self.guards.same_value(source)
        return key

    def size_key(self, source: Source) -> tuple[str, int]:
        """Identifies an array or int from one trace to the next. Names alone may repeat."""
        self._size_names[source.name] += 1
        return source.name, self._size_names[source.name]

    def members(self, source: Source) -> tuple[Any, ...]:
        """The keys of a dict or the elements of a set, in order."""
        listed = self.guards.computed(f"the keys of {source.name}", tuple, source)
        members: tuple[Any, ...] = self.guards.same_value(listed)
        for member in members:
            if type(member) not in ATOMS:
                self.capture(self.guards.constant(member, f"a key of {source.name}"))
        return members

    def namespace(self, source: Source, prefix: str) -> CapturedDict:
        """The stand-in for the `__dict__` of a module or object."""
        namespace: CapturedDict = (
            self._reach_again(source)
            if id(source.value) in self._stand_ins
            else self._add_container(source, CapturedDict(self, source, dict, prefix))
        )
        return namespace

    def module_namespace(self, variables: dict[str, Any]) -> CapturedDict:
        return self.namespace(self.guards.constant(variables, "globals()"), "")

    def cell(self, source: Source, name: str) -> CellType:
        """A new cell that holds the stand-in for what a real one holds."""
        if id(source.value) in self._stand_ins:
            known: CellType = self._reach_again(source)
            return known
        original = self.capture(self.guards.attribute(source, "cell_contents", name))
        cell = CellType() if original is MISSING else CellType(original)

        def changes() -> Iterator[Change]:
            contents = MISSING if cell == CellType() else cell.cell_contents
            if contents is MISSING and original is not MISSING:
                yield delattr, cell, "cell_contents"
            elif contents is not original:
                yield setattr, cell, "cell_contents", contents

        self._mutables.append((source, changes))
        return self.remember(source, cell)

    def pending_changes(self) -> list[Change]:
        changes = [change for _, change in self.stores.values()]
        return changes + [change for _, changes_of in self._mutables for change in changes_of()]

    def changes(self) -> list[Change]:
        """The stores to replay. Guards that objects which the trace took as two are not one."""
        changes = self.pending_changes()
        apart = self._objects + [source for source, _ in self._mutables if changes]
        apart += (each for twins in self._functions.values() if len(twins) > 1 for each in twins)
        apart += (each.source for each in self.identities.values() if each.source)
        if len(apart := [*dict.fromkeys(apart)]) > 1:
            name = "that the objects reached by different paths differ"
            self.guards.same_value(self.guards.computed(name, _native.distinct, *apart))
        return changes

    def number(self, source: Source) -> Number:
        if source not in self._numbers:
            self.guards.same_type(source)
            self._numbers[source] = (Integer if type(source.value) is int else Number)(self, source)
        return self._numbers[source]

    def _reach_again(self, source: Source) -> Any:
        first, stand_in = self._stand_ins[id(source.value)]
        if first is not source:
            name = f"({source.name} is {first.name})"
            self.guards.same_value(self.guards.computed(name, operator.is_, source, first))
        return stand_in

    def _capture_object(self, source: Source) -> Any:
        value, kind = source.value, type(source.value)
        if (stand_in := self.front_end.stand_in(self, source)) is not MISSING:
            return stand_in
        if issubclass(kind, _LITERALS) or _is_copied_dtype(value):
            self.guards.same_value(self.guards.computed(source.name, repr, source))
            return value
        if self.is_constant(value):
            self.guards.same_value(source)
            self.holders.note(value)
            return value
        if (stand_in := self._rebuild(source)) is not MISSING:
            return self.stands_for(source, stand_in)
        if kind is FunctionType:
            self.copies.guard_code(source)
            self._functions.setdefault(value.__code__, []).append(source)
            return self.remember(source, value)
        if kind is set:
            return self._capture_set(source)

        base = libraries.layout_base(kind)
        if base is object:
            self._objects.append(source)
            self.holders.note(kind)
            is_namespace = kind in libraries.NAMESPACES
            return self.remember(source, CapturedNamespace(self, kind) if is_namespace else value)
        if base in CONTAINERS and all(
            getattr(kind, name, None) is getattr(base, name, None) for name in _CONTAINER_METHODS
        ):
            return self._add_container(source, CONTAINERS[base](self, source, base))
        if value in replacements.of_functions:
            return self.guards.same_value(source)
        reason = f"{source.name} is a {kind.__name__}, whose state cannot be traced"
        return self.remember(source, Opaque(kind, reason))

    def _rebuild(self, source: Source) -> Any:
        """An immutable value made again from the stand-ins of its parts, or `MISSING`."""
        value, kind = source.value, type(source.value)

        def part(name: str) -> Any:
            return self.capture(self.guards.attribute(source, name))

        if issubclass(kind, tuple) and (kind is tuple or hasattr(kind, "_make")):
            self.guards.same_value(self.guards.computed(f"len({source.name})", len, source))
            fields = [f"{source.name}.{field}" for field in getattr(kind, "_fields", ())]
            items = [
                self.capture(self.guards.item(source, index, item, fields[index] if fields else ""))
                for index, item in enumerate(value)
            ]
            return tuple.__new__(kind, items)
        if kind is frozenset:
            return frozenset(self.members(source))
        if kind is slice:
            return slice(part("start"), part("stop"), part("step"))
        if kind is MethodType:
            return MethodType(part("__func__"), part("__self__"))
        if kind is BuiltinFunctionType:
            return getattr(part("__self__"), part("__name__"))
        if kind in _PARTIALS:
            return kind(part("func"), *part("args"), **part("keywords"))
        if issubclass(kind, _native.Dispatcher) and hasattr(value, "__wrapped__"):
            return part("__wrapped__")
        if issubclass(kind, Wrapper):
            return kind._of(*part("_parts"))
        if kind is weakref.ref:
            referent = self.capture(self.guards.computed(f"{source.name}()", operator.call, source))
            return lambda: referent
        if kind is _LRU_CACHE:
            # The real cache would come to hold traced values.
            return functools.lru_cache(**value.cache_parameters())(part("__wrapped__"))
        return MISSING

    def _capture_set(self, source: Source) -> set[Any]:
        original = frozenset(self.members(source))
        copy = source.value.copy()

        def changes() -> Iterator[Change]:
            if copy != original:
                yield set.difference_update, copy, tuple(original - copy)
                yield set.update, copy, tuple(copy - original)

        self._mutables.append((source, changes))
        return self.remember(source, copy)

    def _add_container[T: Container](self, source: Source, container: T) -> T:
        self._mutables.append((source, container.changes))
        return self.remember(source, container)


def _is_copied_dtype(value: Any) -> bool:
    """One that is unpickled is a new object each time."""
    is_numeric = issubclass(type(value), np.dtype) and value.kind in "biufc"
    return is_numeric and not value.isbuiltin and value.metadata is None


def _may_vary(source: Source) -> bool:
    return type(source.value) in (int, float, complex) and not source.static


class _Thread(threading.local):
    scope: Scope | None = None


thread = _Thread()


def current_scope() -> Scope:
    if thread.scope is None:
        raise escaped()
    return thread.scope


def foreign_leaves() -> Leaves | None:
    """How to treat the arrays of the front end that is tracing, unless they are NumPy's."""
    return current_scope().front_end.leaves
