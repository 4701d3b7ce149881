"""How the call path makes tensors of what compiled code gives, as views where eager's are."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from downhaul.errors import UnsupportedError
from downhaul.runtime.metadata import metadata
from downhaul.torch.calling import tensors
from downhaul.torch.calling.lifetimes import SavingOps
from downhaul.tracing import derivatives, layout
from downhaul.tracing.capture.front_end import Traced
from downhaul.tracing.capture.outputs import Builder, Outputs
from downhaul.tracing.capture.program import Slots, Source
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.results import Notes, Placement, TracedModule
from downhaul.tracing.sizes import DType, Shape, is_complex, is_static, same_shape
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data, same
from downhaul.tracing.trace import Input

if TYPE_CHECKING:
    from downhaul.torch.calling.arguments import Argument
    from downhaul.torch.frontend import TorchFrontEnd


class TensorCall(NamedTuple):
    """What autograd needs to know of a traced call."""

    # For each input: the slot of the user's tensor, unless it is a number; and whether that
    # requires grad.
    originals: tuple[int | None, ...]
    requires_grad: tuple[bool, ...]
    # For each input that is written, and each block, a bit for each input in its new history.
    write_sources: tuple[int, ...]
    block_sources: tuple[int, ...]
    # For each block with such a history, and then each input, what `SavingOps` finds in it.
    saving_ops: tuple[int, ...]

    @property
    def needs_autograd(self) -> bool:
        return any(self.block_sources) or any(self.write_sources)


class TensorOutputs(Outputs):
    """The epilogue begins with a step for each block, which makes a tensor of it."""

    def __init__(self, front_end: TorchFrontEnd, scope: Scope, returned: Any) -> None:
        super().__init__(scope, returned)
        self._recorder = front_end.recorder
        self._arguments = front_end.arguments
        self._inputs: tuple[Input, ...] = ()
        self._block_sources: dict[int | None, int] = defaultdict(int)
        self._variables = sum(
            1 << each.array.storage.input.index
            for each in self._arguments
            if each.requires_grad and each.array.storage.input
        )
        self._sources = [self._sources_of(each) for each in self.traced]
        self._write_sources = {x: x.new_sources & self._variables for x in self._arguments}
        self._refuse_new_leaves()
        self._histories = SavingOps(each.grad_fn for each in self._arguments)
        # By block, or by argument.
        self._saving_ops: dict[int | Argument | None, int] = defaultdict(int)
        for each in filter(self._write_sources.get, self._arguments):
            self._saving_ops[each] = self._saving_ops_of(each.fake)

    def arrays(self) -> list[Array]:
        return [each.array for each in self.traced]

    def place(self, module: TracedModule) -> None:
        steps, self._inputs = self._array_steps, module.inputs
        self._blocks = [Source() for _ in module.blocks]
        blocks = [steps.call(tensors.as_tensor, block) for block in self._blocks]
        if written := [each.source for each in self._arguments if each.array.storage.writes]:
            steps.call(tensors.note_writes, *written)
        results = list(zip(self.traced, module.results, self._sources, strict=True))
        for traced, placement, sources in results:
            self._block_sources[placement.block] |= sources
            if sources:
                self._saving_ops[placement.block] |= self._saving_ops_of(traced.value)
        unclaimed: dict[int | None, tuple[Shape, DType]] = dict(enumerate(module.blocks))
        for traced, placement, sources in results:
            block, start, is_live = placement.block, 0, bool(sources)
            if block is None:
                argument, start = self._argument(placement.input)
                assert argument is not None
                base, dtype, device = argument.stored(steps), argument.array.dtype, None
                is_tracked = argument.fake.requires_grad
            else:
                base, dtype = blocks[block], module.blocks[block][1]
                device, is_tracked = self._device(), bool(self._block_sources[block])
            if is_tracked and not is_live:
                base = steps.call(torch.Tensor.detach, base)
            if is_complex(dtype) and not is_complex(placement.dtype):
                base = steps.call(torch.view_as_real, base)
            whole = unclaimed.pop(block) if _covers(placement, unclaimed.get(block)) else None
            source = self._viewed(base, start, placement, whole, blocks)
            for conversion in self._finishing(traced, is_live, device):
                source = steps.call(conversion, source)
            self._made.append(source)

    def details(self, slots: Slots) -> TensorCall:
        arguments = [self._argument(each.index)[0] for each in self._inputs]
        blocks = [block for block in range(len(self._blocks)) if self._block_sources[block]]
        rewritten = [each for each in arguments if each and self._write_sources[each]]
        with_history: list[int | Argument] = [*blocks, *rewritten]
        return TensorCall(
            tuple(slots[each.source] if each else None for each in arguments),
            tuple(bool(each and each.requires_grad) for each in arguments),
            tuple(self._write_sources[each] if each else 0 for each in arguments),
            tuple(self._block_sources[block] for block in range(len(self._blocks))),
            tuple(self._saving_ops[each] for each in with_history),
        )

    def notes(self) -> Notes:
        arrays = self._recorder.notes()
        inputs = {
            each.array.storage.input.index: {
                **arrays[each.array],
                "requires_grad": each.requires_grad,
            }
            for each in self._arguments
            if each.array.storage.input
        }
        results = {
            k: self._described(x.value) for k, x in enumerate(self.traced) if not x.is_number
        }
        return Notes(arrays, inputs, results, derivatives.is_wanted())

    def _described(self, fake: torch.Tensor) -> dict[str, Any]:
        binding = self._recorder.binding(fake)
        array, notes = binding.array, {**binding.notes, "requires_grad": fake.requires_grad}
        return metadata(array.shape, array.dtype, array.strides, notes)._asdict()

    def _sources_of(self, traced: Traced) -> int:
        if traced.is_number:
            return 0
        with torch.enable_grad():
            return self._recorder.enter(traced.value) & self._variables

    def _saving_ops_of(self, fake: torch.Tensor) -> int:
        # A view makes its history anew if its base has been written.
        with self._recorder.paused():
            return self._histories.behind(fake)

    def _refuse_new_leaves(self) -> None:
        wanted = [x.value for x in self.traced if not x.is_number and x.value.requires_grad]
        leaves = [each for each in wanted if each.is_leaf and not each._is_view()]
        if leaves and len(leaves) < len(wanted):
            raise UnsupportedError(
                "a new tensor that requires grad cannot be returned with values that may be "
                "computed from it; make it outside the function and pass it in"
            )

    def _argument(self, index: int | None) -> tuple[Argument | None, int]:
        """The tensor behind an input, and how many elements after its first the input starts."""
        assert index is not None
        source, start = self._scope.inputs.addresses[index]
        found = self._arguments.behind(source)
        return found, start // self._inputs[index].dtype.itemsize

    def _device(self) -> torch.device:
        """Where the blocks are."""
        index = self._scope.inputs.on_device.device
        return torch.device("cpu") if index is None else torch.device("cuda", index)

    def _viewed(
        self,
        base: Source,
        start: int,
        placement: Placement,
        whole: tuple[Shape, DType] | None,
        blocks: list[Source],
    ) -> Source:
        steps, shape, strides = self._array_steps, placement.shape, placement.strides
        if whole is not None:
            order = layout.memory_order(shape, strides)
            is_exact = same_shape(strides, layout.dense_strides(shape, order))
            if is_exact or not is_static(shape):
                if list(order) == sorted(order):
                    return base
                return steps.call(torch.permute, base, steps.constant(layout.inverse(order)))
        further = [] if placement.offset_block is None else [blocks[placement.offset_block]]
        if depends_on_data(placement.offset, *shape, *strides):
            return steps.call(tensors.strided_by, base, steps.constant(start), *further)
        wanted = start + placement.offset, shape, strides
        if is_static((wanted[0], *shape, *strides)):
            described = steps.constant(wanted)
        else:
            described = Builder(self._scope, steps, self._add_traced).build(wanted)
        return steps.call(tensors.strided, base, described, *further)

    def _finishing(
        self, traced: Traced, is_live: bool, device: torch.device | None
    ) -> Iterator[Callable[[Any], Any]]:
        if traced.is_number:
            yield torch.Tensor.item
            return
        yield from traced.conversions
        fake = traced.value
        if fake.is_conj():
            yield torch.conj
        if fake.is_neg():
            yield torch._neg_view
        if device not in (None, fake.device):
            yield operator.methodcaller("to", fake.device)
        if fake.requires_grad and not is_live:
            yield torch.Tensor.requires_grad_


def _covers(placement: Placement, block: tuple[Shape, DType] | None) -> bool:
    """Whether a result is a whole block, with its axes in some order."""
    if block is None or block[1] != placement.dtype or not same(placement.offset, 0):
        return False
    shape, strides = placement.shape, placement.strides
    order = layout.memory_order(shape, strides)
    return (
        same_shape(block[0], tuple(shape[axis] for axis in order))
        and layout.is_always_dense(shape, strides, order)
        and (placement.offset_block is None or depends_on_data(*shape))
    )
