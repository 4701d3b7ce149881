"""Fake tensors that stand for traced arrays."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from downhaul.errors import UnsupportedError
from downhaul.torch.calling import tensors
from downhaul.torch.values.bindings import ANY_SOURCE, Binding, Memory
from downhaul.torch.values.dtypes import from_torch, to_torch
from downhaul.torch.values.encoded import Encoded
from downhaul.torch.values.symbols import Symbols, data_size
from downhaul.tracing import layout, levels, primitives
from downhaul.tracing.builder import escaped
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.sizes import Shape, Size, is_empty, is_static
from downhaul.tracing.storage import Array, Storage
from downhaul.tracing.tensor import Tensor, broadcast, convert


class _WithHistory(torch.autograd.Function):  # type: ignore[misc]
    """Makes a tensor that requires grad and is no leaf, so that it may be written."""

    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, like: list[torch.Tensor]) -> torch.Tensor:
        return like[0].detach()


class Fakes:
    """Those of one trace. `adopt` gives the fake for a real tensor that an op is given."""

    def __init__(self, scope: Scope, adopt: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.scope = scope
        self.symbols = Symbols()
        self.fake_mode = FakeTensorMode(shape_env=self.symbols.environment, static_shapes=True)
        # The device of a tensor that no op made, such as a gradient.
        self.device = torch.device("cpu")
        # The inputs that require grad.
        self.differentiable: set[Storage] = set()
        # Is told of each tensor whose storage offset matters.
        self.guard_offset: Callable[[torch.Tensor], None] = lambda tensor: None
        self.exits = ExitStack()
        self.is_paused = False
        self.is_in_op = False
        self.literals: dict[Array, torch.Tensor] = {}
        self._bound: list[tuple[torch.Tensor, Binding]] = []
        self._adopt = adopt
        self._memories: dict[Storage, Memory] = {}
        self._random_state: Source | None = None
        self._takes_symbols = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Ops only run on fakes here, and are not recorded."""
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def unbind(self) -> None:
        """Autograd's references to fakes close cycles that the garbage collector cannot see."""
        while self._bound:
            vars(self._bound.pop()[0]).pop("_downhaul", None)

    def on_real_tensors(self) -> AbstractContextManager[None]:
        return _disable_current_modes()  # type: ignore[no-any-return]

    def own(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor, or the fake that stands for it if it is real."""
        if not hasattr(tensor, "fake_mode"):
            if isinstance(tensor, Encoded):
                raise UnsupportedError(f"a {tensor.kind} tensor cannot be used here")
            return self._adopt(tensor)
        if tensor.fake_mode is not self.fake_mode:
            raise escaped()
        return tensor

    def binding(self, tensor: torch.Tensor) -> Binding:
        binding: Binding = self.own(tensor)._downhaul
        return binding

    def array_of(self, tensor: torch.Tensor) -> Array:
        return self.binding(tensor).array

    def known_values(self, tensor: torch.Tensor) -> Any:
        """As a list, if it is an argument or a literal that has not been written."""
        array, source = self.array_of(tensor), self.scope.source_of(tensor)
        real = source.value if source else self.literals.get(array)
        with self.on_real_tensors():
            return None if real is None or array.storage.writes else real.tolist()

    def notes(self) -> dict[Array, dict[str, Any]]:
        """What the metadata of each array is to say besides its layout."""
        notes: dict[Array, dict[str, Any]] = {}
        for tensor, binding in self._bound:
            own = {"requires_grad": tensor.requires_grad}
            notes.setdefault(binding.array, own).update(binding.notes)
        return notes

    def shape_of(self, tensor: torch.Tensor) -> Shape:
        return self.symbols.shape_of(tensor)

    def enter(self, tensor: torch.Tensor) -> int:
        """The sources of the derivatives that flow into what the user computes from it now."""
        binding = self.binding(tensor)
        if binding.enter(tensor) and binding.array.storage in self.differentiable:
            levels.differentiate_function()
        return binding.sources

    def read(self, tensor: torch.Tensor) -> Tensor:
        """What it holds, which is a constant to derivatives if it is one to autograd."""
        if not self.is_in_op:
            self.enter(tensor)
        return self.binding(tensor).read(tensor)

    def write(self, tensor: torch.Tensor, contents: Tensor) -> None:
        """Overwrites it unseen by autograd."""
        self.binding(tensor).write(tensor, contents, 0)

    def bind(self, tensor: torch.Tensor, array: Array, sources: int) -> None:
        """Makes a fake stand for an array. With no `sources`, that has no derivatives."""
        binding = Binding(array, self._memories.setdefault(array.storage, Memory()))
        if sources:
            binding.history = binding.memory.history or binding.history
            binding.track(sources)
        binding.is_live = bool(sources)
        self._attach(tensor, binding)

    def bind_view(self, tensor: torch.Tensor, source: Binding, array: Array, detach: bool) -> None:
        if not tensor._has_symbolic_sizes_strides and array.storage is source.array.storage:
            array = array.with_strides(tensor.stride())
        self._memories[array.storage] = source.memory
        self._attach(tensor, source.view(array, detach))

    def fill(self, tensor: torch.Tensor, contents: Tensor | None, sources: int) -> None:
        """Gives a new fake its memory, and that these contents if there are any."""
        dtype = from_torch(tensor.dtype)
        if contents is not None and contents.ndim == tensor.ndim:
            for size, value in zip(tensor.shape, contents.shape, strict=True):
                self.symbols.learn(size, value)
        shape = self.shape_of(tensor)
        contents = primitives.empty(shape, dtype) if contents is None else contents
        if not is_empty(shape) or contents.ndim == len(shape):
            contents = _fitted(convert(contents, dtype), shape)
        else:
            contents = primitives.empty(shape, dtype)
        self.bind(tensor, self._laid_out(tensor, contents), sources)

    def tensor_of(self, array: Array, requires_grad: bool = False) -> torch.Tensor:
        """A new fake for an array."""
        shape, strides = (self.sizes_to_torch(each) for each in (array.shape, array.strides))
        tensor = self.new(shape, strides, to_torch(array.dtype), self.device)
        tensor = self.with_history(tensor) if requires_grad else tensor
        self.bind(tensor, array, ANY_SOURCE if requires_grad else 0)
        return tensor

    def fake_like(
        self, example: torch.Tensor, contents: Tensor, requires_grad: bool = False
    ) -> torch.Tensor:
        """A new fake with the type and memory order of another."""
        with self.paused():
            tensor = torch.empty_like(example)
        tensor = self.with_history(tensor) if requires_grad else tensor
        self.fill(tensor, contents, ANY_SOURCE if requires_grad else 0)
        return tensor

    def new(self, shape: Any, strides: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
        with self.paused():
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def with_history(self, tensor: torch.Tensor) -> torch.Tensor:
        if not (tensor.is_floating_point() or tensor.is_complex()):
            return tensor
        with self.paused(), torch.enable_grad():
            return _WithHistory.apply(torch.empty((), requires_grad=True), [tensor])

    def sizes_to_torch(self, sizes: Shape) -> list[Any]:
        return [size if type(size) is int else self.to_torch(size) for size in sizes]

    def to_torch(self, number: Any) -> Any:
        # Many of the composite ops in C++ cannot take symbolic sizes.
        if not self._takes_symbols and not self.is_in_op:
            self._takes_symbols = True
            self.exits.enter_context(enable_python_dispatcher())
        return self.symbols.to_torch(number)

    def data_size(self, count: Tensor) -> Size:
        return data_size(count)

    def random_bits(self, shape: Shape, name: str) -> Tensor:
        levels.batches_of_draw(name)
        for frame in levels.frames():
            frame.draws = True
        self.use_random_state()
        return primitives.random_bits(shape)

    def use_random_state(self) -> None:
        self._random_state = self._random_state or self.scope.prologue.call(tensors.random_state)
        self.scope.inputs.draw_from(self._random_state)

    def _attach(self, tensor: torch.Tensor, binding: Binding) -> None:
        tensor._downhaul = binding
        self._bound.append((tensor, binding))

    def _laid_out(self, tensor: torch.Tensor, contents: Tensor) -> Array:
        shape = contents.shape
        if tensor._has_symbolic_sizes_strides or not is_static(shape):
            return Array.holding(contents, self.symbols.order_of(tensor))
        strides = tensor.stride()
        order = layout.memory_order(shape, strides)
        if layout.is_always_dense(shape, strides, order):
            return Array.laid_out(contents, strides, True)
        if layout.may_repeat_elements(shape, strides):
            return Array.holding(contents, order)
        extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        array = Array.holding(primitives.empty((extent,), contents.dtype)).strided(
            0, shape, strides
        )
        array.write(contents)
        return array


def _fitted(x: Tensor, shape: Shape) -> Tensor:
    """A tensor of rank 0 counts as a vector in PyTorch, so some results have an axis too many."""
    return primitives.reshape(x, shape) if x.ndim > len(shape) else broadcast(x, shape)
