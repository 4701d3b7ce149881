"""Traced arrays: storage that can be written, and views of it with the strides of eager's."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

from downhaul._mlir import ir
from downhaul.errors import UnsupportedError
from downhaul.tracing import aliases, layout, primitives, views
from downhaul.tracing.builder import Builder, Value, escaped, shaped_type, user_location
from downhaul.tracing.layout import Order, Strides
from downhaul.tracing.sizes import (
    DType,
    Shape,
    Size,
    element_count,
    is_empty,
    is_static,
    real_dtype,
    same_shape,
)
from downhaul.tracing.symbolic import depends_on_data, same
from downhaul.tracing.tensor import Tensor, broadcast, emit, stretchable
from downhaul.tracing.trace import Input, current_trace, is_tracing
from downhaul.tracing.views import RuntimeIndex, Start, View

_ages = itertools.count()


class Storage:
    """The memory that an array shares with its views. It is a plain tensor until it is written."""

    __slots__ = (
        "age",
        "builder",
        "has_unknown_aliases",
        "initial",
        "input",
        "last_write",
        "newer",
        "older",
        "root",
        "unknown_layout",
        "watchers",
        "writes",
    )

    root: Array

    def __init__(self, initial: Tensor, argument: Input | None) -> None:
        self.initial = initial
        self.input = argument
        self.writes = 0
        self.last_write: tuple[Builder, ir.Location] | None = None
        # A body makes its storage anew each time that it runs.
        self.builder = initial.builder if argument or not is_tracing() else current_trace().builder
        # What `aliases` knows of it.
        self.age = next(_ages)
        self.older: list[aliases.Link] = []
        self.newer: list[aliases.Link] = []
        self.has_unknown_aliases = False
        self.unknown_layout = layout.Unknown.NOTHING
        # Each is told of the view that has just been read or, with True, written.
        self.watchers: tuple[Callable[[Array, bool], None], ...] = ()

    def allocate(self) -> Value:
        """Makes the `!dh.array`, with its axes in the order that they have in eager's memory."""
        trace, root = current_trace(), self.root
        if self.input is not None:
            self.initial.handle = trace.make_mutable(self.input)
            return self.input.value
        order = layout.memory_order(root.shape, root.strides)
        contents = primitives.transpose(self.initial, order)
        kind = shaped_type(contents.shape, root.dtype, mutable=True)
        memory = Value(trace.builder, trace.builder.create("dh.alloc", (contents,), kind))
        if contents is self.initial:
            return memory
        return views.transpose(contents.shape, layout.inverse(order)).of_array(memory, root.dtype)


class Array:
    """A storage, or a view of one. A view's op is made when it is first read or written.

    The first element lies at `offset`, plus index times stride for each of `runtime_offsets`.
    """

    __slots__ = (
        "_contents",
        "_contents_writes",
        "_handle",
        "_source",
        "_windows",
        "dtype",
        "offset",
        "runtime_offsets",
        "shape",
        "storage",
        "strides",
        "writeable",
    )

    def __init__(self, storage: Storage, shape: Shape, strides: Strides, writeable: bool) -> None:
        self.storage = storage
        self.shape = shape
        self.dtype: DType = storage.initial.dtype
        self.strides = strides
        self.writeable = writeable
        self.offset: Size = 0
        self.runtime_offsets: tuple[tuple[RuntimeIndex, Size], ...] = ()
        self._source: tuple[Array, View | None] | None = None
        # The `dh.strided` views on the way to this one, which alone can repeat written elements.
        self._windows: tuple[Array, ...] = ()
        self._handle: Value | None = None
        self._contents: Tensor | None = None
        self._contents_writes = 0
        storage.initial.builder.memo.setdefault(Array, []).append(self)

    @staticmethod
    def holding(contents: Tensor, order: Order | None = None) -> Array:
        """A new array, row-major unless an order is given."""
        return _root(contents, layout.dense_strides(contents.shape, order), None, True)

    @staticmethod
    def laid_out(contents: Tensor, strides: Strides, writeable: bool) -> Array:
        """A new array that behaves as one with these strides does, though it may be dense."""
        return _root(contents, strides, None, writeable)

    @staticmethod
    def input(name: str, shape: Shape, dtype: DType, strides: Strides, writeable: bool) -> Array:
        """A new argument of the current trace."""
        trace = current_trace()
        argument = trace.add_input(name, shape, dtype, strides)
        contents = Tensor(trace.root, argument.value.handle, shape, dtype)
        return _root(contents, strides, argument, writeable)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def read(self) -> Tensor:
        """What the array holds now."""
        for watcher in self.storage.watchers:
            watcher(self, False)
        writes = self.storage.writes
        if writes == 0:
            for array, source, view in self._views_since(Array._has_contents):
                assert source._contents is not None
                array._contents = view.of_tensor(source._contents) if view else source._contents
        elif writes != self._contents_writes or not _is_local(self._contents):
            self._contents = emit("dh.read", (self._mutable(),), self.shape, self.dtype)
            self._contents_writes = writes
        assert self._contents is not None
        return self._contents

    def write(self, contents: Tensor) -> None:
        """Overwrites the array with a tensor of its dtype that broadcasts to its shape."""
        self.check_writeable()
        self.store(contents)
        storage = self.storage
        if storage.older or storage.newer or storage.has_unknown_aliases:
            aliases.repeat_write(self)

    def store(self, contents: Tensor) -> None:
        """Writes to this storage alone, whatever else may be the same array."""
        if is_empty(self.shape):
            return
        root = self.storage.root
        if any(layout.may_repeat_elements(array.shape, array.strides) for array in (self, root)):
            raise UnsupportedError("cannot write to an array whose elements overlap in memory")
        if any(layout.may_repeat_elements(array.shape, array.strides) for array in self._windows):
            root.store(self._scattered(contents))
            return
        builder, location = self.storage.last_write = current_trace().builder, user_location()
        operands = broadcast(contents, self.shape), self._mutable()
        builder.create("dh.write", operands, None, location=location)
        while self.storage.writes == 0 and builder.parent and builder is not self.storage.builder:
            builder.is_stale = builder.is_loop
            builder = builder.parent
        self.storage.writes += 1
        if depends_on_data(*self.shape):
            # Keeps in sight that `x[mask] += y` writes back elements picked by that mask.
            self._contents = broadcast(contents, self.shape)
            self._contents_writes = self.storage.writes
        for watcher in self.storage.watchers:
            watcher(self, True)

    def _scattered(self, contents: Tensor) -> Tensor:
        """The storage after a write. A view that repeats elements cannot pass one on."""
        root = self.storage.root
        if self.dtype != root.dtype:
            raise UnsupportedError("cannot write to `real` or `imag` of overlapping windows")
        numbered = primitives.reshape(primitives.iota(element_count(root.shape)), root.shape)
        places = self.same_view_of(Array.holding(numbered)).read()
        update = broadcast(contents, self.shape)
        flat = primitives.scatter(primitives.flat(root.read()), [places], update)
        return primitives.reshape(flat, root.shape)

    def values(self) -> list[Value]:
        """The SSA values that have this array's layout."""
        initial = self.storage.initial if self is self.storage.root else None
        return [value for value in (initial, self._contents, self._handle) if value is not None]

    def check_writeable(self) -> None:
        if not current_trace().builder.is_within(self.storage.initial.builder):
            raise escaped()
        if not self.writeable:
            raise ValueError("assignment destination is read-only")

    def is_same_view(self, other: Array) -> bool:
        """Whether both are, position by position, the same elements."""
        return (
            self.storage is other.storage
            and self.dtype == other.dtype
            and same_shape((self.offset, *self.shape), (other.offset, *other.shape))
            and same_shape(self.strides, other.strides)
            and len(self.runtime_offsets) == len(other.runtime_offsets)
            and all(
                a is b and same(x, y)
                for (a, x), (b, y) in zip(self.runtime_offsets, other.runtime_offsets, strict=True)
            )
        )

    def is_whole(self) -> bool:
        return self.is_same_view(self.storage.root)

    def needs(self, builder: Builder) -> bool:
        """Whether its storage or one of its views' operands was made in this block."""
        return self.storage.builder is builder or self.has_operands_in(builder)

    def has_operands_in(self, builder: Builder) -> bool:
        steps = self._views_since(lambda a: a._source is None)
        return any(x.builder is builder for _, _, view in steps if view for x in view.operands)

    def same_view_of(self, whole: Array) -> Array:
        """The elements of `whole` that this array takes of its own storage, of the same shape."""
        result = whole
        for array, _, view in self._views_since(lambda a: a._source is None):
            result = result._view(view, array.strides)
            parts = self.storage.root.dtype.itemsize // array.dtype.itemsize
            inherited = tuple((index, parts * step) for index, step in whole.runtime_offsets)
            result.dtype = whole.dtype if parts == 1 else array.dtype
            result.offset = parts * whole.offset + array.offset
            result.runtime_offsets = inherited + array.runtime_offsets
        return result

    def views(self) -> list[tuple[Array, View | None]]:
        """The steps from its whole storage to it, each with the array that it gives."""
        return [(array, view) for array, _, view in self._views_since(lambda a: a._source is None)]

    def with_access(self, writeable: bool) -> Array:
        result = self._view(None, self.strides)
        result.writeable = writeable
        return result

    def with_strides(self, strides: Strides) -> Array:
        """They may differ from its own only where they are never used, as on an axis of size 1."""
        return self if same_shape(strides, self.strides) else self._view(None, strides)

    def transpose(self, permutation: Sequence[int]) -> Array:
        if list(permutation) == list(range(self.ndim)):
            return self
        strides = tuple(self.strides[axis] for axis in permutation)
        return self._view(views.transpose(self.shape, permutation), strides)

    def reshape(self, shape: Shape) -> Array:
        """A view if the strides allow one, and otherwise a row-major copy."""
        if same_shape(shape, self.shape):
            return self
        defers = current_trace().allows_size_one
        strides = layout.reshaped_strides(self.shape, self.strides, shape, guards=not defers)
        if strides is not None:
            return self._view(views.reshape(shape), strides)
        copy = Array.holding(primitives.reshape(self.read(), shape))

        def guard(_: Array, is_write: bool) -> None:
            if is_write and layout.reshaped_strides(self.shape, self.strides, shape) is not None:
                raise UnsupportedError("cannot write to a reshape that copies at only some sizes")

        if defers and not is_static(self.shape + shape):
            self.storage.watchers += (guard,)
            copy.storage.watchers += (guard,)
        return copy

    def reshaped_view(self, shape: Shape, strides: Strides) -> Array:
        """A view that is known to exist, with these strides."""
        return self._view(None if same_shape(shape, self.shape) else views.reshape(shape), strides)

    def broadcast(self, shape: Shape) -> Array:
        source = self
        if (stated := stretchable(self.shape, shape)) is not self.shape:
            source = self._view(views.reshape(stated), self.strides)
        view = None if same_shape(shape, stated) else views.broadcast(shape)
        result = source._view(view, layout.broadcast_strides(stated, self.strides, len(shape)))
        result.writeable = False
        return result

    def slice(self, starts: Sequence[Start], shape: Shape, steps: Sequence[int]) -> Array:
        if same_shape(shape, self.shape) and all(step == 1 for step in steps):
            return self
        strides = tuple(stride * step for stride, step in zip(self.strides, steps, strict=True))
        result = self._view(views.sliced(starts, shape, steps), strides)
        for start, stride in zip(starts, self.strides, strict=True):
            if isinstance(start, RuntimeIndex):
                result.runtime_offsets += ((start, stride),)
            else:
                result.offset += start * stride
        return result

    def diagonal(self) -> Array:
        """The main diagonal of the last two axes, which have one size."""
        return self._view(views.diagonal(self.shape), (*self.strides[:-2], sum(self.strides[-2:])))

    def part(self, name: str) -> Array:
        """The "real" or "imag" parts of complex elements. Its strides and offsets count parts."""
        result = self._view(views.part(name, self.shape), tuple(2 * each for each in self.strides))
        result.dtype = real_dtype(self.dtype)
        result.offset = 2 * self.offset + int(name == "imag")
        result.runtime_offsets = tuple((index, 2 * step) for index, step in self.runtime_offsets)
        return result

    def strided(self, offset: int, shape: Shape, strides: Strides) -> Array:
        """Any view of a whole storage that is a vector."""
        result = self._view(views.strided(offset, shape, strides), strides)
        result.offset = offset
        return result

    def windows(self, shape: Shape, axes: Sequence[int]) -> Array:
        """A read-only view of static sizes, whose axes each move along one of these `axes`."""
        return self.stepping(shape, [(axis, 1) for axis in axes]).with_access(False)

    def stepping(self, shape: Shape, moves: Sequence[tuple[int, int]]) -> Array:
        """A view of static sizes, whose axes each move along one of this array's, by a step."""

        def moved(strides: Strides) -> Strides:
            return tuple(strides[axis] * step for axis, step in moves)

        # A size such as `n * m` stays symbolic even after it has been pinned.
        sizes = tuple(map(operator.index, self.shape))
        flat = self._view(views.reshape((element_count(sizes),)), (1,))
        view = views.strided(0, shape, moved(layout.dense_strides(sizes)))
        return flat._view(view, moved(self.strides))

    def _view(self, view: View | None, strides: Strides) -> Array:
        result = Array(self.storage, view.shape if view else self.shape, strides, self.writeable)
        result.dtype = self.dtype
        result.offset = self.offset
        result.runtime_offsets = self.runtime_offsets
        result._source = (self, view)
        result._windows = self._windows
        if view and view.name == "dh.strided":
            result._windows += (result,)
        return result

    def _mutable(self) -> Value:
        root = self.storage.root
        if root._handle is None:
            with current_trace().building(self.storage.builder):
                root._handle = self.storage.allocate()
            current_trace().memories[root._handle] = root
        # A body takes its own views, so that it is passed each storage once.
        for array, source, view in self._views_since(lambda a: a is root or _is_local(a._handle)):
            assert source._handle is not None
            array._handle = view.of_array(source._handle, array.dtype) if view else source._handle
        assert self._handle is not None
        return self._handle

    def _has_contents(self) -> bool:
        return self._source is None or _is_local(self._contents)

    def _views_since(
        self, is_made: Callable[[Array], bool]
    ) -> list[tuple[Array, Array, View | None]]:
        """The steps to this array from its nearest source that is already made."""
        steps = []
        array = self
        while not is_made(array):
            assert array._source is not None
            steps.append((array, *array._source))
            array = array._source[0]
        return steps[::-1]


def _is_local(value: Value | None) -> bool:
    return value is not None and value.builder is current_trace().builder


def _root(contents: Tensor, strides: Strides, argument: Input | None, writeable: bool) -> Array:
    storage = Storage(contents, argument)
    storage.root = Array(storage, contents.shape, strides, writeable)
    storage.root._contents = contents
    return storage.root
