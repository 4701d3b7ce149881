"""Traces `dh.while_loop`, `dh.fori_loop` and `dh.scan`.

How a value must be carried shows only in what the body returns. So the body is traced on a guess,
and again for as long as it proves the guess wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from downhaul.errors import TraceError, UnsupportedError
from downhaul.numpy import carries
from downhaul.numpy.array import Traced, TracedArray, TracedNumber
from downhaul.numpy.carries import LeafType
from downhaul.numpy.index_forms import note_range
from downhaul.numpy.operands import number_type, to_array, to_size, to_tensor
from downhaul.tracing import aliases, nests, primitives, regions, size_values, unknown_layouts
from downhaul.tracing.builder import Value
from downhaul.tracing.capture.bodies import run_body
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.layout import Order, Unknown
from downhaul.tracing.loans import Loans, can_lend, give_back
from downhaul.tracing.python_numbers import MOST_TRIPS
from downhaul.tracing.regions import Region
from downhaul.tracing.sizes import BOOL, INT64, is_integer
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import SymbolicSize, is_surely_less
from downhaul.tracing.tensor import Tensor, scalar
from downhaul.tracing.trace import current_trace

_CHANGES = "{} going into the body, but {} coming out"


@dataclass
class _Carry:
    """A leaf that changes from trip to trip."""

    index: int
    name: str
    initial: Any
    type: LeafType
    # The outer arrays that it may be. For each, a bool is carried that says whether it is.
    candidates: list[Array] = field(default_factory=list)
    # Likewise the earlier carries that it may be, by their indices.
    twins: list[int] = field(default_factory=list)
    has_unknown_aliases: bool = False
    unknown_layout: Unknown = Unknown.NOTHING
    is_retyped: bool = False
    # What the latest trace of the body showed.
    final_order: Order = ()
    final_unknown_layout: Unknown = Unknown.NOTHING
    ends_as_outer: bool = False

    def __post_init__(self) -> None:
        if type(self.initial) is TracedArray:
            self.unknown_layout = unknown_layouts.lost_by(self.initial._array, self.type.order)

    def entering(self) -> list[Tensor]:
        is_array = type(self.initial) is TracedArray
        flags = [is_array and self.initial._array.is_same_view(each) for each in self.candidates]
        flags += [False] * len(self.twins)
        return [to_tensor(self.initial, self.type.dtype), *(scalar(flag, BOOL) for flag in flags)]

    def revise_layout(self, end: Array) -> bool:
        """Whether less is known of it than was thought, given what a trip ends with."""
        before = self.unknown_layout
        self.unknown_layout = max(before, unknown_layouts.lost_by(end, self.type.order))
        self.final_unknown_layout = unknown_layouts.lost_by(end, self.final_order)
        return self.unknown_layout > before

    def add_leaf(
        self, tensors: list[Tensor], kind: LeafType, made: dict[int, Any]
    ) -> list[tuple[Array, Tensor]]:
        """Takes this carry's tensors from the front of the list, and adds its leaf to `made`.

        Gives the outer arrays that it may be, and when.
        """
        leaf = made[self.index] = kind.holding(tensors.pop(0))
        outer = [(each, tensors.pop(0)) for each in self.candidates]
        for twin in self.twins:
            aliases.link(leaf._array, made[twin]._array, tensors.pop(0))
        if kind.kind is TracedArray:
            leaf._array.storage.has_unknown_aliases = self.has_unknown_aliases
            leaf._array.storage.unknown_layout = self.unknown_layout
        return outer if kind.kind is TracedArray else []


class Loop:
    """`messages` tell of a change to each leaf, with a `{}` for its old and its new type."""

    def __init__(self, name: str, init: Any, messages: Sequence[str] = ()) -> None:
        self._messages = messages
        self._name = name
        self._init = init
        self._leaves = list(nests.named_leaves(init))
        self._carries = [
            _Carry(index, path, leaf, found, [to_array(leaf)] if found.kind is TracedArray else [])
            for index, (path, leaf) in enumerate(self._leaves)
            if (found := carries.type_of(leaf))
        ]
        # None until it is known which outer arrays are lent.
        self._lent: list[Array] | None = None

    def run(
        self,
        step: Callable[[Any], tuple[Any, list[Tensor]]],
        count: Value | None,
        leading: list[Tensor],
        surely_runs: bool = False,
        trips: int | None = None,
    ) -> Any:
        """`step` gives the next carry, and the next values of `leading`, which come first."""
        while True:
            region, loans = Region(is_loop=True), Loans(self._lent or ())
            entering = [tensor for carry in self._carries for tensor in carry.entering()]
            with region.entered():
                tensors = [region.carry(tensor) for tensor in leading + entering][len(leading) :]
                passed = self._passed(tensors, loans)
                with loans.watched():
                    returned, yielded = step(nests.rebuilt(self._init, passed))
                message = f"{self._name}: the carry is {_CHANGES}"
                given = carries.leaves_like(message, self._init, returned)
                if self._revise_types(passed, given) or region.builder.is_stale:
                    continue
                leaving = self._leaving(region, given, loans)
                if loans.is_broken:
                    self._lent = []
                elif leaving is not None and not self._starts_lending(passed):
                    region.end(yielded + leaving)
                    break

        name, operands = ("dh.for", [count]) if count else ("dh.while", [])
        tensors = regions.attach(name, operands, [region], leading + entering)[len(leading) :]
        ends = {} if trips is None else self._permuted(passed, given, trips)
        return nests.rebuilt(self._init, self._results(tensors, surely_runs, ends))

    def _passed(self, tensors: list[Tensor], loans: Loans) -> list[Any]:
        made: dict[int, Any] = {}
        for carry in self._carries:
            for outer, holds in carry.add_leaf(tensors, carry.type, made):
                if not loans.hold(made[carry.index]._array, outer, holds):
                    aliases.link(made[carry.index]._array, outer, holds)
        return self._with(made)

    def _starts_lending(self, passed: list[Any]) -> bool:
        if self._lent is not None:
            return False
        arrays = [carry for carry in self._carries if carry.type.kind is TracedArray]
        outer = [each for carry in arrays for each in carry.candidates]
        self._lent = []
        if any(passed[carry.index]._is_written() for carry in arrays):
            for carry in arrays:
                initial = to_array(carry.initial)
                is_shared = sum(initial.is_same_view(to_array(x.initial)) for x in arrays) > 1
                self._lent += [initial] * (not is_shared and can_lend(initial, outer))
        return bool(self._lent)

    def _permuted(self, passed: list[Any], given: list[Any], trips: int) -> dict[int, Any]:
        """The initial arrays that carries end as, where each trip only passes them round."""
        arrays = [carry.index for carry in self._carries if carry.type.kind is TracedArray]
        sources = {i: j for i in arrays for j in arrays if carries.is_same(given[i], passed[j])}
        ends = {}
        for index in sources:
            cycle = [index]
            while cycle[-1] in sources and sources[cycle[-1]] not in cycle:
                cycle.append(sources[cycle[-1]])
            if sources.get(cycle[-1]) == index:
                ends[index] = self._leaves[cycle[trips % len(cycle)]][1]
        return ends

    def _results(self, tensors: list[Tensor], surely_runs: bool, ends: dict[int, Any]) -> list[Any]:
        made: dict[int, Any] = {}
        for carry in self._carries:
            found = carry.add_leaf(tensors, carry.type._replace(order=carry.final_order), made)
            if carry.type.kind is TracedArray and surely_runs:
                made[carry.index]._array.storage.unknown_layout = carry.final_unknown_layout
            for outer, holds in found if carry.ends_as_outer or not surely_runs else ():
                if any(map(outer.is_same_view, self._lent or ())):
                    give_back(outer, made[carry.index]._array, holds)
                if carry.index not in ends or any(carry.index in x.twins for x in self._carries):
                    aliases.link(made[carry.index]._array, outer, holds)
        return self._with(made | ends)

    def _with(self, carried: dict[int, Any]) -> list[Any]:
        return [carried.get(index, leaf) for index, (_, leaf) in enumerate(self._leaves)]

    def _revise_types(self, passed: list[Any], given: list[Any]) -> bool:
        """Whether anything is now to be passed in another way."""
        by_index = {carry.index: carry for carry in self._carries}
        is_revised = False
        for index, ((path, initial), new) in enumerate(zip(self._leaves, given, strict=True)):
            carry = by_index.get(index)
            if carries.is_same(new, passed[index]) or carries.is_same(new, initial):
                # What the body hands back is the initial object all along, and needs no carrying.
                is_revised |= by_index.pop(index, None) is not None
                continue
            found = carries.type_of(new)
            common = carries.common_type(carry.type, found) if carry else None
            if carry is None or found is None or common is None:
                message = f"{self._name}: the carry{path} is {_CHANGES}"
                message = self._messages[index] if self._messages else message
                raise carries.mismatch(message, passed[index], new)
            if found.kind is TracedArray and not carry.is_retyped:
                common = common._replace(kind=TracedArray)
            carry.final_order = found.order
            if (common.kind, common.dtype) != (carry.type.kind, carry.type.dtype):
                if carry.type.kind is TracedArray and passed[index]._is_written():
                    raise UnsupportedError(
                        f"{self._name}: the body writes to the carry{path}, but returns a scalar"
                    )
                carry.type, carry.candidates, carry.is_retyped = common, [], True
                is_revised = True
        self._carries = list(by_index.values())
        for carry in self._carries if is_revised else ():
            carry.twins = []
        if is_revised and self._lent:
            self._lent = None
        return is_revised

    def _leaving(self, region: Region, given: list[Any], loans: Loans) -> list[Tensor] | None:
        """What the body yields, or None if it shows that a carry has more aliases than it had."""
        arrays = [carry for carry in self._carries if carry.type.kind is TracedArray]
        ends = [to_array(given[each.index]) for each in arrays]
        origins = aliases.Origins(region.builder, ends)
        loans.end_trip(origins, ends)
        flags: dict[int, list[Tensor]] = {}
        is_revised = False
        for position, carry in enumerate(arrays):
            outer = [array for array, _ in origins.conditions[position]]
            new = [array for array in outer if not any(map(array.is_same_view, carry.candidates))]
            is_revised |= bool(new) or origins.is_unknown[position] > carry.has_unknown_aliases
            carry.candidates += new
            twins = {arrays[each].index: x for each, x in origins.twins[position].items()}
            is_revised |= not twins.keys() <= {*carry.twins}
            carry.twins = sorted({*carry.twins, *twins})
            carry.has_unknown_aliases |= origins.is_unknown[position]
            is_revised |= carry.revise_layout(ends[position])
            carry.ends_as_outer = bool(outer)
            flags[carry.index] = [origins.condition(position, each) for each in carry.candidates]
            flags[carry.index] += [twins.get(each) or scalar(False, BOOL) for each in carry.twins]
        if is_revised:
            return None
        return [
            tensor
            for each in self._carries
            for tensor in (
                to_tensor(given[each.index], each.type.dtype),
                *flags.get(each.index, ()),
            )
        ]


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init: Any) -> Any:
    scope = current_scope()

    def step(carry: Any) -> tuple[Any, list[Tensor]]:
        carry = run_body(scope, body_fun, own=[carry])
        return carry, [carries.truth("dh.while_loop", run_body(scope, cond_fun, carry))]

    # Comparing Python numbers would guard whether there is a first trip.
    traced = (
        TracedNumber(to_array(leaf).read()) if number_type(leaf) else leaf
        for leaf in nests.leaves(init)
    )
    starts = run_body(scope, cond_fun, nests.rebuilt(init, traced))
    if not isinstance(starts, Traced) and not starts:
        return init
    return Loop("dh.while_loop", init).run(step, None, [carries.truth("dh.while_loop", starts)])


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init: Any) -> Any:
    if type(lower) is int and type(upper) is int and upper <= lower:
        return init
    scope = current_scope()
    return _count(
        "dh.fori_loop", lower, upper, lambda *own: run_body(scope, body_fun, own=own), init
    )


def _count(
    name: str,
    lower: Any,
    upper: Any,
    body: Callable[[Any, Any], Any],
    init: Any,
    reverse: bool = False,
) -> Any:
    for bound in (lower, upper):
        found = carries.type_of(bound)
        if not found or found.shape or not (is_integer(found.dtype) or type(bound) is bool):
            raise TypeError(f"{name}: {bound!r} cannot be interpreted as an integer")
    first, end = to_tensor(lower, INT64), to_tensor(upper, INT64)
    are_sizes = all(type(bound) in (int, SymbolicSize) for bound in (lower, upper))

    def step(carry: Any) -> tuple[Any, list[Tensor]]:
        index = end - 1 - regions.trip() if reverse else first + regions.trip()
        if are_sizes or (type(lower) is int and not reverse):
            index.bounds = lower, (upper - 1 if are_sizes else lower + MOST_TRIPS)
        note_range(index, lower, upper, 1)
        return body(TracedNumber(index), carry), []

    count = size_values.to_size(end - first)
    return Loop(name, init).run(step, count, [], are_sizes and is_surely_less(lower, upper))


def row_of(xs: Any, index: Any) -> Any:
    return nests.rebuilt(xs, (None if x is None else x[index] for x in nests.leaves(xs)))


def scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any, length: Any, reverse: bool
) -> tuple[Any, Any]:
    scope, trace, count = current_scope(), current_trace(), to_size(length)
    around, ys = trace.builder, None
    is_idle = type(count) is int and count == 0
    if is_idle:
        # The body is traced all the same, to learn the types of the ys, and needs a row for that.
        xs = nests.rebuilt(
            xs,
            (None if x is None else _stack_of(1, x.shape[1:], x.dtype) for x in nests.leaves(xs)),
        )

    def body(index: Any, carry: Any) -> Any:
        nonlocal ys
        pair = run_body(scope, f, own=[carry, row_of(xs, index)])
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TraceError(f"dh.scan: the body must give (carry, y), not {nests.outline(pair)}")
        stacks: list[TracedArray | None] = []
        for path, y in nests.named_leaves(pair[1]):
            if (found := carries.type_of(y)) is None and y is not None:
                raise TraceError(f"dh.scan: cannot stack y{path}, which is {y!r}")
            with trace.building(around):
                stack = _stack_of(count, found.shape, found.dtype) if found else None
            if stack is not None and not is_idle:
                # Nothing has read it, so that this first write need not make the body stale.
                stack._array.storage.writes = 1
                stack[index] = y
            stacks.append(stack)
        ys = nests.rebuilt(pair[1], stacks)
        return pair[0]

    carry = _count("dh.scan", 0, count, body, init, reverse)
    return init if is_idle else carry, ys


def _stack_of(count: Any, shape: Any, dtype: Any) -> TracedArray:
    return TracedArray(Array.holding(primitives.empty((count, *shape), dtype)))
