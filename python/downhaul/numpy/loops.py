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
from downhaul.tracing import aliases, nests, primitives, regions, size_values
from downhaul.tracing.builder import Value
from downhaul.tracing.capture.bodies import run_body
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.layout import Order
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
    has_unknown_aliases: bool = False
    is_retyped: bool = False
    # What the latest trace of the body showed.
    final_order: Order = ()
    ends_as_outer: bool = False

    def entering(self) -> list[Tensor]:
        is_array = type(self.initial) is TracedArray
        flags = [is_array and self.initial._array.is_same_view(each) for each in self.candidates]
        return [to_tensor(self.initial, self.type.dtype), *(scalar(flag, BOOL) for flag in flags)]

    def leaf(self, tensors: list[Tensor], kind: LeafType, is_linked: bool = True) -> Any:
        """Takes this carry's tensors from the front of the list."""
        leaf = kind.holding(tensors.pop(0))
        flags = [tensors.pop(0) for _ in self.candidates]
        if kind.kind is TracedArray and is_linked:
            for candidate, flag in zip(self.candidates, flags, strict=True):
                aliases.link(leaf._array, candidate, flag)
        if kind.kind is TracedArray:
            leaf._array.storage.has_unknown_aliases = self.has_unknown_aliases
        return leaf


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

    def run(
        self,
        step: Callable[[Any], tuple[Any, list[Tensor]]],
        count: Value | None,
        leading: list[Tensor],
        surely_runs: bool = False,
    ) -> Any:
        """`step` gives the next carry, and the next values of `leading`, which come first."""
        while True:
            region = Region(is_loop=True)
            entering = [tensor for carry in self._carries for tensor in carry.entering()]
            with region.entered():
                tensors = [region.carry(tensor) for tensor in leading + entering][len(leading) :]
                passed = self._with([carry.leaf(tensors, carry.type) for carry in self._carries])
                returned, yielded = step(nests.rebuilt(self._init, passed))
                message = f"{self._name}: the carry is {_CHANGES}"
                given = carries.leaves_like(message, self._init, returned)
                if self._revise_types(passed, given) or region.builder.is_stale:
                    continue
                if (leaving := self._leaving(region, given)) is not None:
                    region.end(yielded + leaving)
                    break

        name, operands = ("dh.for", [count]) if count else ("dh.while", [])
        tensors = regions.attach(name, operands, [region], leading + entering)[len(leading) :]
        results = self._with(
            [
                carry.leaf(
                    tensors,
                    carry.type._replace(order=carry.final_order),
                    is_linked=carry.ends_as_outer or not surely_runs,
                )
                for carry in self._carries
            ]
        )
        return nests.rebuilt(self._init, results)

    def _with(self, carried: list[Any]) -> list[Any]:
        leaves = [leaf for _, leaf in self._leaves]
        for carry, leaf in zip(self._carries, carried, strict=True):
            leaves[carry.index] = leaf
        return leaves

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
        return is_revised

    def _leaving(self, region: Region, given: list[Any]) -> list[Tensor] | None:
        """What the body yields, or None if it shows that a carry has more aliases than it had."""
        arrays = [carry for carry in self._carries if carry.type.kind is TracedArray]
        origins = aliases.Origins(region.builder, [to_array(given[each.index]) for each in arrays])
        flags: dict[int, list[Tensor]] = {}
        is_revised = False
        for position, carry in enumerate(arrays):
            outer = [array for array, _ in origins.conditions[position]]
            new = [array for array in outer if not any(map(array.is_same_view, carry.candidates))]
            is_revised |= bool(new) or origins.is_unknown[position] > carry.has_unknown_aliases
            carry.candidates += new
            carry.has_unknown_aliases |= origins.is_unknown[position]
            carry.ends_as_outer = bool(outer)
            flags[carry.index] = [origins.condition(position, each) for each in carry.candidates]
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
        index.bounds = (lower, upper - 1) if are_sizes else None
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
