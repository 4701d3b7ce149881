"""The arrays and scalars that the compiled code takes, and how they overlap in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from downhaul import _native
from downhaul._native import StepKind
from downhaul.errors import UnsupportedError
from downhaul.tracing.capture.devices import DeviceArrays
from downhaul.tracing.capture.numbers import Integer
from downhaul.tracing.capture.program import Slots, Source, Transfer
from downhaul.tracing.layout import Order, Strides, dense_strides, is_always_dense, memory_order
from downhaul.tracing.sizes import INT64, DType, describe
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import symbol
from downhaul.tracing.trace import Input, current_trace

if TYPE_CHECKING:
    from downhaul.tracing.capture.scope import Scope

type NDArray = np.ndarray[Any, Any]


class Member(NamedTuple):
    """Where an array lies in the flat base that it shares with those it overlaps, in elements."""

    group: int
    base_size: int
    offset: int


# The arrays that are views of a base, by the order in which the trace reaches them.
type Overlaps = dict[int, Member]


class Inputs:
    """Which arrays are written is known only after tracing. So a function is first traced as if no
    two overlapped, and traced again, with `overlaps`, if a written one does.
    """

    def __init__(self, scope: Scope, overlaps: Overlaps) -> None:
        self._scope = scope
        self._guards = scope.guards
        self._overlaps = overlaps
        self._bases: dict[int, Array] = {}
        self._arrays: list[tuple[Source, Array]] = []
        # For each argument of the compiled function, a source and an offset in bytes from its data.
        self.addresses: list[tuple[Source, int]] = []
        # What follows them if there are draws, as --dh-functionalize appends an argument then.
        self.random_state: list[tuple[Source, int]] = []
        self.draw_count = 0
        self.on_device = DeviceArrays(scope.guards)

    def add_random_state(self, state: NDArray) -> None:
        """For one draw."""
        self.draw_from(self._guards.constant(state, "the random state"))

    def draw_from(self, state: Source) -> None:
        if any(source is not state for source, _ in self.random_state):
            raise UnsupportedError(
                "a pullback that repeats draws from dh.random cannot be compiled together with "
                "other draws; call dh.vjp inside the compiled function"
            )
        self.random_state = [(state, 0)]
        is_counted = self.draw_count >= 0 and current_trace().builder is current_trace().root
        self.draw_count = self.draw_count + 1 if is_counted else -1

    def add_scalar(self, source: Source, dtype: DType) -> Array:
        self.addresses.append((source, 0))
        return Array.input(source.name, (), dtype, (), writeable=False)

    def add_private(self, source: Source) -> Array:
        """An array that nothing else can overlap."""
        real = source.value
        self.addresses.append((source, 0))
        return Array.input(
            source.name, real.shape, real.dtype, _strides(real), real.flags.writeable
        )

    def add_array(self, source: Source, axes: list[int] | None = None) -> Array:
        """The size policy chooses the symbolic `axes`, unless they are given."""
        real = source.value
        member = self._overlaps.get(len(self._arrays))
        if member is None and axes is None:
            axes = self._symbolic_axes(source)
        if member is None and axes:
            array = self._add_symbolic(source, axes)
        elif member is None:
            self._guard_layout(source)
            array = self.add_private(source)
        else:
            self._guard_layout(source)
            if member.group not in self._bases:
                self.addresses.append((source, -member.offset * real.itemsize))
                self._bases[member.group] = Array.input(
                    f"{source.name}.base", (member.base_size,), real.dtype, (1,), writeable=True
                )
            array = self._bases[member.group].strided(member.offset, real.shape, _strides(real))
            array = array.with_access(real.flags.writeable)
        self._arrays.append((source, array))
        return array

    def guard_overlaps(self) -> Overlaps:
        """Guards how written arrays overlap others, and gives what a trace must assume of that."""
        # Overlapping arrays have fixed sizes, at which a write may turn out to be empty.
        is_written = [
            array.storage.writes > 0 or index in self._overlaps
            for index, (_, array) in enumerate(self._arrays)
        ]
        order = sorted(range(len(self._arrays)), key=lambda index: not is_written[index])
        if len(order) < 2 or not any(is_written):
            return {}
        sources = [self._arrays[index][0] for index in order]
        count = self._guards.constant(sum(is_written[index] for index in order))
        name = "the overlap of written arrays with others"
        found = self._guards.computed(name, _native.overlaps, count, *sources)
        groups: dict[int, list[int]] = {}
        for member, leader, _ in self._guards.same_value(found):
            groups.setdefault(order[leader], []).append(order[member])
        return {
            index: member
            for group in groups.values()
            for index, member in self._place(group).items()
        }

    def base_of(self, array: Array) -> Source | None:
        """The source of the argument that an array is a view of."""
        argument = array.storage.input
        return self.addresses[argument.index][0] if argument else None

    def transfers(self, arguments: Sequence[Input], slots: Slots) -> Iterator[Transfer]:
        bases = (base.storage.input for base in self._bases.values())
        parts: dict[int, list[int]] = {base.index: [] for base in bases if base}
        for source, array in self._arrays:
            if array.writeable and array.storage.input and array.storage.input.index in parts:
                parts[array.storage.input.index].append(slots[source])
        for each in arguments:
            size = int(each.shape[0]) if each.index in parts else 0
            yield Transfer(each.dtype, each.written, size, tuple(parts.get(each.index, ())))
        if self.random_state:
            yield Transfer(INT64, self.draw_count < 0)

    def _guard_layout(self, source: Source) -> None:
        real = source.value
        condition = f"{_described(source, real.shape)}, strides {_strides(real)}"
        self._guards.guard(StepKind.GUARD_LAYOUT, source, _native.layout_key(real), condition)

    def _symbolic_axes(self, source: Source) -> list[int]:
        real, key = source.value, self._scope.size_key(source)
        axes = [
            axis
            for axis, size in enumerate(real.shape)
            if self._scope.size_policy.is_symbolic_axis((key, real.ndim, axis), size)
        ]
        return axes if real.flags.c_contiguous or real.flags.f_contiguous else []

    def _add_symbolic(self, source: Source, axes: list[int]) -> Array:
        real, guards, order = source.value, self._guards, _dense_order(source.value)
        pattern, layout = self._pattern(source, axes, order)
        shown = tuple("?" if axis in axes else size for axis, size in enumerate(real.shape))
        condition = f"{_described(source, shown)}, {layout}"
        guards.guard(StepKind.GUARD_VALUE, pattern, pattern.value, condition)

        def number(attribute: str, axis: int) -> Integer:
            numbers = guards.attribute(source, attribute)
            return Integer(self._scope, guards.item(numbers, axis, numbers.value[axis]))

        shape = tuple(
            symbol(number("shape", axis)) if axis in axes else size
            for axis, size in enumerate(real.shape)
        )
        if order is None:
            strides = tuple(
                stride if stride in (0, 1) else symbol(number("strides", axis) // real.itemsize)
                for axis, stride in enumerate(_strides(real))
            )
        else:
            strides = dense_strides(shape, order)
        self.addresses.append((source, 0))
        return Array.input(source.name, shape, real.dtype, strides, real.flags.writeable)

    def _pattern(self, source: Source, axes: list[int], order: Order | None) -> tuple[Source, str]:
        """All that code for these symbolic axes assumes of an array, and its layout in words."""
        flags, guards = source.value.flags, self._guards
        if order is None:
            pattern = guards.computed(source.name, strided_pattern, source, guards.constant(axes))
            return pattern, "with strides of 0 and 1 on the same axes"
        is_column_major = flags.f_contiguous and not flags.c_contiguous
        layout = f"{'F' if is_column_major else 'C'}-contiguous"
        if not (flags.c_contiguous or flags.f_contiguous):
            source = guards.computed(source.name, transposed, source, guards.constant(order))
            axes, layout = [*map(order.index, axes)], f"dense with its axes in the order {order}"
        form = guards.constant((is_column_major, sum(1 << axis for axis in axes)))
        return guards.computed(source.name, _native.dense_pattern, source, form), layout

    def _place(self, group: list[int]) -> Overlaps:
        sources = [self._arrays[index][0] for index in group]
        dtype = sources[0].value.dtype
        begins, firsts, ends = zip(*(_native.extent(each.value) for each in sources), strict=True)
        begin, end = min(begins), max(ends)
        members = {}
        for index, source, first in zip(group, sources, firsts, strict=True):
            if (first - begin) % dtype.itemsize and source.value.dtype == dtype:
                raise UnsupportedError(f"{source.name} overlaps another array by half an element")
            if source.value.dtype != dtype:
                raise UnsupportedError(
                    f"{sources[0].name} ({dtype}) and {source.name} ({source.value.dtype}) overlap "
                    "in memory with different dtypes, and one of them is written"
                )
            offset = (first - begin) // dtype.itemsize
            members[index] = Member(min(group), (end - begin) // dtype.itemsize, offset)
        return members


def _dense_order(real: NDArray) -> Order | None:
    order = tuple(memory_order(real.shape, _strides(real)))
    return order if is_always_dense(real.shape, _strides(real), order) else None


def transposed(array: NDArray, order: Order) -> NDArray | None:
    """Also for an array on a device. None if it has another rank."""
    if array.ndim != len(order):
        return None
    shape, strides = (tuple(each[axis] for axis in order) for each in (array.shape, array.strides))
    return _native.view(array, (0, shape, strides, array.flags.writeable, array.dtype))


def strided_pattern(array: NDArray, symbolic_axes: list[int]) -> tuple[Any, ...]:
    sizes = (-1 if axis in symbolic_axes else size for axis, size in enumerate(array.shape))
    steps = (min(stride, 2) for stride in _strides(array))
    return array.dtype.num, array.flags.writeable, array.flags.aligned, *sizes, *steps


def _described(source: Source, shape: tuple[Any, ...]) -> str:
    access = "" if source.value.flags.writeable else ", read-only"
    place = "" if source.value.flags.aligned else ", unaligned"
    return f"{source.name} is {describe(source.value.dtype, shape)}{access}{place}"


def _strides(real: NDArray) -> Strides:
    return tuple(stride // real.itemsize for stride in real.strides)
