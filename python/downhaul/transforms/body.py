"""The region of a transform: what passes into it and out of it, and the writes to its arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from downhaul._mlir import ir
from downhaul.numpy.array import TracedNumber
from downhaul.tracing import layout, regions
from downhaul.tracing.builder import Value, shaped_type
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.data_sizes import data_size
from downhaul.tracing.levels import Frame, Level
from downhaul.tracing.regions import Region
from downhaul.tracing.sizes import Size
from downhaul.tracing.storage import Array, Storage
from downhaul.tracing.symbolic import SymbolicSize, depends_on_data, same, simplified
from downhaul.tracing.tensor import Tensor, size_tensor
from downhaul.tracing.trace import current_trace
from downhaul.transforms import leaves
from downhaul.transforms.parameters import Parameter, watching
from downhaul.transforms.trees import Tree

# Gives a value from outside the body, once the body has ended.
type Later[T] = Callable[[], T]


class Body:
    def __init__(self, kind: str, options: dict[str, Any]) -> None:
        self.frame = Frame(Level(kind, options))
        self.region = Region()
        self.builder = self.region.builder
        self.builder.frame = self.frame
        self._yielded: list[Value] = []
        self._results: list[Value] = []
        self._sizes: list[tuple[Size, Later[Size]]] = []
        self._storages: dict[Storage, Later[Array]] = {}
        self._write_backs: list[tuple[Array, Later[Tensor]]] = []

    def give_value(self, value: Value) -> Later[Value]:
        position = len(self._yielded)
        self._yielded.append(value)
        return lambda: self._results[position]

    def give(self, x: Tensor) -> Later[Tensor]:
        result, shape = self.give_value(x), [self.give_size(size) for size in x.shape]
        return cache(
            lambda: Tensor(
                result().builder, result().handle, tuple(size() for size in shape), x.dtype
            )
        )

    def give_size(self, size: Size) -> Later[Size]:
        size = simplified(size)
        if not isinstance(size, SymbolicSize) or not any(
            each.is_data and each.number.as_tensor().builder.is_within(self.builder)
            for each in size.symbols()
        ):
            return lambda: size
        for known, outer in self._sizes:
            if same(known, size):
                return outer
        count = self.give(size_tensor(size))
        self._sizes.append((size, lambda: data_size(TracedNumber(count()))))
        return self._sizes[-1][1]

    def give_nest(self, nest: Any) -> Later[Any]:
        """As it is: what is from outside stays itself, and arrays still share their memory."""
        scope = current_scope()
        tree = Tree(nest, is_leaf=lambda part: scope.source_of(part) is not None)
        given = {id(leaf): cache(self._give_leaf(leaf)) for leaf in tree.leaves}
        return lambda: tree.skeleton.build(given[id(leaf)]() for leaf in tree.leaves)

    def give_writes(
        self, parameters: Sequence[Parameter], through: Callable[[Tensor], Tensor] = lambda x: x
    ) -> None:
        """Has `end` write to each argument what the function left in its parameter."""
        self._write_backs += [
            (each.outer, self.give(through(each.inner.read())))
            for each in parameters
            if each.is_written
        ]

    def written_outside(self) -> Iterator[tuple[Value, Array, ir.Location]]:
        """The memory from outside that the body wrote, its array, and the last write's place."""
        for memory in list(self.builder.captures):
            array = current_trace().memories.get(memory)
            last = array and array.storage.last_write
            if array and last and last[0].is_within(self.builder):
                yield memory, array, last[1]

    def end(
        self,
        name: str,
        operands: Sequence[Value] = (),
        attributes: dict[str, ir.Attribute] | None = None,
    ) -> None:
        self.builder.create("dh.yield", self._yielded, None)
        types = [
            shaped_type(x.shape, x.dtype) if isinstance(x, Tensor) else x.handle.type
            for x in self._yielded
        ]
        self._results = regions.attach_op(name, operands, [self.region], types, attributes)
        for outer, contents in self._write_backs:
            outer.write(contents())

    def _give_leaf(self, leaf: Any) -> Later[Any]:
        if not leaves.is_traced(leaf):
            return lambda: leaf
        kind, array = leaves.type_of(leaf), leaves.array_of(leaf)
        if kind is None or (array and not array.needs(self.builder)):
            return lambda: leaf
        if array and self._keeps_views(array):
            root = self._give_storage(array.storage)
            return lambda: leaves.of_array(_with_access(array.same_view_of(root()), array))
        contents = leaves.contents(leaf)
        if not array and self.builder.parent and self.builder.parent.is_within(contents.builder):
            return lambda: leaf
        given = self.give(contents)
        return lambda: kind.holding(given())

    def _keeps_views(self, array: Array) -> bool:
        root = array.storage.root
        order = layout.memory_order(root.shape, root.strides)
        return (
            array.storage.builder is self.builder
            and not array.has_operands_in(self.builder)
            and not depends_on_data(*root.shape)
            and layout.is_always_dense(root.shape, root.strides, order)
        )

    def _give_storage(self, storage: Storage) -> Later[Array]:
        if storage not in self._storages:
            root = storage.root
            contents, order = self.give(root.read()), layout.memory_order(root.shape, root.strides)
            self._storages[storage] = cache(lambda: Array.holding(contents(), order))
        return self._storages[storage]


def _with_access(array: Array, like: Array) -> Array:
    return array if array.writeable == like.writeable else array.with_access(like.writeable)


@contextmanager
def noting_uses(parameters: Sequence[Parameter]) -> Iterator[None]:
    """Tells each parameter of the other ways in which the function uses its argument's storage."""
    with ExitStack() as stack:
        for each in parameters:
            stack.enter_context(watching(each.outer, each.note_use))
        yield
    by_storage: dict[Storage, list[Parameter]] = {}
    for each in parameters:
        by_storage.setdefault(each.outer.storage, []).append(each)
    for each in (each for each in parameters if each.is_written):
        for other in by_storage[each.outer.storage]:
            if other is not each:
                other.note_use(each.outer, True)


def call_with(
    parameters: Sequence[Parameter], function: Callable[[], Any]
) -> tuple[Any, Sequence[Parameter]]:
    """Calls a function of unmapped parameters. Also gives those that are still to write back."""
    trace = current_trace()
    if trace.mirrors_writes:
        with ExitStack() as stack:
            for each in parameters:
                stack.enter_context(each.mirrored())
            return function(), ()
    with noting_uses(parameters):
        result = function()
    trace.needs_mirrors |= any(each.has_conflict() for each in parameters)
    return result, parameters
