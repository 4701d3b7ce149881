"""What `DOWNHAUL_CHECK` needs to know of tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from downhaul.checking.library import Elements, Library
from downhaul.checking.state import Reached, Setting
from downhaul.torch.calling import tensors
from downhaul.torch.calling.results import TensorCall
from downhaul.torch.values.encoded import Encoded
from downhaul.tracing.sizes import describe


class TorchLibrary(Library):
    def __init__(self, call: TensorCall, has_history: bool) -> None:
        self._writes_history = any(call.write_sources)
        # An `Executable` gives none, whatever eager does.
        self._compares_history = has_history or not call.needs_autograd

    def obstacle(self, reached: Reached) -> str | None:
        if self._writes_history:
            return "it gives an outer tensor a new history, which cannot be taken back"
        is_hooked = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        if is_hooked and torch.is_grad_enabled():
            return "it runs under hooks on saved tensors, such as a checkpoint's"
        return None

    def elements(self, value: Any) -> Elements | None:
        if not isinstance(value, torch.Tensor):
            return super().elements(value)
        plain = value.detach()
        is_plain = plain.layout is torch.strided and not plain.is_quantized and plain.is_cpu
        memory = tensors.as_host_array(plain) if is_plain else None
        plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
        values = tensors.as_host_array(plain.resolve_conj().resolve_neg().cpu())
        assert values is not None
        kind = f"a tensor of {describe(values.dtype, values.shape)}"
        if value.requires_grad and self._compares_history:
            kind += " that requires grad"
        return Elements(kind, values, memory)

    def copy_of_traced(self, value: Any) -> Any:
        is_tensor = issubclass(type(value), torch.Tensor) and not isinstance(value, Encoded)
        return value.detach().clone() if is_tensor else None

    def settings(self, reached: Reached) -> Iterator[Setting]:
        yield Setting("grad mode", torch.is_grad_enabled, torch._C._set_grad_enabled)
        yield Setting("the generator", torch.get_rng_state, torch.set_rng_state, is_compared=False)
        counted = tuple(x for x in _tensors(reached).values() if not x.is_inference())
        yield Setting(
            "the versions",
            lambda: tuple(x._version for x in counted),
            partial(torch._C._autograd._unsafe_set_version_counter, counted),
            is_compared=False,
        )

    def gradients(self, results: Sequence[Any], reached: Reached) -> Iterator[tuple[str, Any]]:
        """Those of a random sum of the results. No hook or `.grad` of the inputs notices."""
        outputs = [x for x in results if isinstance(x, torch.Tensor) and x.grad_fn]
        inputs = {name: x for name, x in _tensors(reached).items() if x.requires_grad}
        if not (outputs and inputs and self._compares_history):
            return
        generator = torch.Generator().manual_seed(0)
        weights = [
            torch.randn(x.shape, generator=generator, dtype=x.dtype, device="cpu") for x in outputs
        ]
        with ExitStack() as stack, torch.enable_grad():
            for each in inputs.values():
                if hooks := each._backward_hooks:
                    stack.callback(hooks.update, hooks.copy())
                    hooks.clear()
                if each.retains_grad:
                    stack.callback(setattr, each, "grad", each.grad)
                    each.grad = None
            found = torch.autograd.grad(
                outputs, [*inputs.values()], weights, retain_graph=True, materialize_grads=True
            )
        for name, gradient in zip(inputs, found, strict=True):
            elements = self.elements(gradient)
            assert elements is not None
            yield f"the gradient of {name}", elements.values

    def own_stream(self) -> bytes:
        return bytes(torch.get_rng_state().tolist())

    def reseed(self, seed: int) -> None:
        # Far from the seeds that people choose, one of which the call itself may start from.
        torch.default_generator.manual_seed(0x5EED0000 + seed)

    def run_filled[T](self, byte: int, function: Callable[[], T]) -> T:
        """PyTorch has one filling, NaN or the largest integer. The other run gets what is there."""
        was_on = torch.are_deterministic_algorithms_enabled()
        only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
        torch._C._set_deterministic_algorithms(was_on or byte == 0xFF, warn_only=True)
        try:
            return function()
        finally:
            torch._C._set_deterministic_algorithms(was_on, warn_only=only_warns)


def _tensors(reached: Reached) -> dict[str, torch.Tensor]:
    """Each once, by the first of its names."""
    first = {id(x): (name, x) for name, x in reversed(reached) if isinstance(x, torch.Tensor)}
    return dict(reversed(first.values()))
