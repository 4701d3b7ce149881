"""Builds ops with regions: branches and loops, whose bodies may use any value from around them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from downhaul._mlir import ir
from downhaul.errors import UnsupportedError
from downhaul.tracing.builder import Builder, Value, parsed_type, shaped_type, user_location
from downhaul.tracing.sizes import INT64
from downhaul.tracing.tensor import Tensor, emit
from downhaul.tracing.trace import current_trace

MAX_NESTING = 32


class Region:
    """A body under construction. One that is never attached to an op leaves no trace."""

    def __init__(self, is_loop: bool = False) -> None:
        parent = current_trace().builder
        if parent.depth >= MAX_NESTING:
            raise UnsupportedError(
                f"transforms, branches and loops are nested more than {MAX_NESTING} deep"
            )
        holder = ir.Operation.create("dh.composite", regions=1, loc=user_location(), ip=False)
        self.builder = Builder(holder, holder.regions[0].blocks.append(), parent, is_loop)
        self._carried: list[tuple[Tensor, Tensor]] = []

    @contextmanager
    def entered(self) -> Iterator[None]:
        self.builder.is_open = True
        try:
            with current_trace().building(self.builder):
                yield
        finally:
            self.builder.is_open = False

    def carry(self, initial: Tensor) -> Tensor:
        """A value that is `initial` on a loop's first trip, and then what the last one yielded."""
        handle = self.builder.block.add_argument(initial.handle.type, user_location())
        self._carried.append((initial, Tensor(self.builder, handle, initial.shape, initial.dtype)))
        return self._carried[-1][1]

    def end(self, yielded: Sequence[Tensor]) -> None:
        self.builder.create("dh.yield", yielded, None)

    def _take_arguments(self, inputs: Sequence[Value]) -> None:
        """Makes the block's arguments these inputs from around it, and then what is carried."""
        block, location = self.builder.block, user_location()
        provisional = len(block.arguments)
        wanted = [(value, self.builder.captures.get(value)) for value in inputs]
        for value, old in wanted + [(initial, own.handle) for initial, own in self._carried]:
            new = block.add_argument(value.handle.type, location)
            if old is not None:
                old.replace_all_uses_with(new)
        for index in reversed(range(provisional)):
            block.erase_argument(index)


def attach(
    name: str, operands: Sequence[Value], regions: Sequence[Region], like: Sequence[Tensor]
) -> list[Tensor]:
    """Appends an op that has these ended regions, and results of the types of `like`."""
    types = [shaped_type(x.shape, x.dtype) for x in like]
    return as_tensors(attach_op(name, operands, regions, types), like)


def attach_op(
    name: str,
    operands: Sequence[Value],
    regions: Sequence[Region],
    types: list[ir.Type],
    attributes: dict[str, ir.Attribute] | None = None,
) -> list[Value]:
    builder = current_trace().builder
    inputs = list({value: None for region in regions for value in region.builder.captures})
    carried = [initial for region in regions for initial, _ in region._carried]
    all_operands = [*operands, *inputs, *carried]
    op = builder.create_with_regions(name, all_operands, types, len(regions), attributes)
    for region, target in zip(regions, op.regions, strict=True):
        region._take_arguments(inputs)
        region.builder.block.append_to(target)
    current_trace().has_loops |= any(region.builder.is_loop for region in regions)
    return [Value(builder, result) for result in op.results]


def as_tensors(values: Sequence[Value], like: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(values, like, strict=True)
    return [Tensor(value.builder, value.handle, x.shape, x.dtype) for value, x in pairs]


def trip() -> Tensor:
    """How many trips of the counted loop that is being built came before this one."""
    builder = current_trace().builder
    number = Value(builder, builder.create("dh.trip", (), parsed_type("index")))
    return emit("dh.from_size", (number,), (), INT64)


def when(condition: Tensor, effect: Callable[[], None]) -> None:
    """Runs `effect`, which writes to arrays, only if the condition holds."""
    branches = Region(), Region()
    with branches[0].entered():
        effect()
    for branch in branches:
        branch.end(())
    attach("dh.if", [condition], branches, ())


def repeat(count: Value, effect: Callable[[Tensor], None]) -> None:
    """Runs `effect`, which is given the trip's number and writes to arrays, `count` times."""
    region = None
    while region is None or region.builder.is_stale:
        region = Region(is_loop=True)
        with region.entered():
            effect(trip())
    region.end(())
    attach("dh.for", [count], [region], ())
