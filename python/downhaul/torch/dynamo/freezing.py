"""`options={"freeze": True}`: what depends only on weights is computed once."""

from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Any

import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from downhaul.aot import Compiler
from downhaul.runtime.passes import run_passes
from downhaul.torch.calling import parts
from downhaul.torch.calling.runners import Runner, Tensors, compiled
from downhaul.torch.dynamo import walker
from downhaul.tracing.capture.tracer import TracedCall

# The rank of a result that has a batch axis, and so its channels second.
_CONVOLUTIONS = {torch.conv1d: 3, torch.conv2d: 4, torch.conv3d: 5}

_version = attrgetter("_version")


def is_weight(node: fx.Node) -> bool:
    """Whether it is a module's parameter or buffer."""
    if node.op != "placeholder":
        return bool(node.op == "get_attr")
    is_static = bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))
    return is_static or isinstance(node.meta.get("example_value"), torch.nn.Parameter)


class Frozen(Runner):
    """Dynamo uses one graph for all modules of a class, so each keeps what its weights give."""

    def __init__(
        self, traced: TracedCall, name: str, compile_graph: Compiler, weights: Collection[int]
    ) -> None:
        super().__init__(traced, name)
        self._compile_graph = compile_graph
        self._frozen = weights
        self._weights: list[int] = []
        self._computed = WeakIdKeyDictionary()

    def _compile(self, inputs: Tensors) -> None:
        options = parts.option("arguments", self._frozen)
        if self._device is None and self._compile_graph is parts.compile_part:
            options += " pack=true"
        passes = f"{parts.SIMPLIFY},dh-hoist-frozen{{{options}}}"
        whole = run_passes(parts.functional(self._traced).operation, passes)
        main, *once = parts.functions(whole)
        for module in once:
            self._weights = parts.shared_arguments(module.operation)
            graph = parts.as_graph(module, f"the weights of {self._name}", self._device)
            self._once = compiled(self._compile_graph, graph, [inputs[i] for i in self._weights])
        graph = parts.as_graph(main, self._name, self._device)
        self._main = compiled(self._compile_graph, graph, [*inputs, *self._hoisted(inputs)])

    def _run(self, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            return self._main(*inputs, *self._hoisted(inputs))

    def _hoisted(self, inputs: Tensors) -> Tensors:
        weights = [inputs[index] for index in self._weights]
        if not weights:
            return ()
        counted = (weight for weight in weights if not weight.is_inference())
        state = [*map(torch.Tensor.data_ptr, weights), *map(_version, counted)]
        known = self._computed.get(weights[0])
        if known is None or known[0] != state:
            known = self._computed[weights[0]] = state, self._once(*weights)
        hoisted: Tensors = known[1]
        return hoisted


def fold_batch_norms(module: fx.GraphModule) -> None:
    """Has each convolution whose result is only normalised, by fixed statistics, do that itself."""
    for norm in filter(_is_fixed_norm, walker.operations(module)):
        source, *weights, _, _, epsilon = norm.args
        if (
            source.target in _CONVOLUTIONS
            and len(source.users) == 1
            and len(source.args) == 7
            and all(each is None or is_weight(each) for each in (*source.args[1:3], *weights))
            and all(_is_fixed_norm(user) for each in weights if each for user in each.users)
            and (not isinstance(epsilon, fx.Node) or epsilon.op == "placeholder")
            and _rank(source) == _CONVOLUTIONS[source.target]
        ):
            source.args = (source.target, (*weights, epsilon), *source.args)
            source.target = _normalised_convolution
            norm.replace_all_uses_with(source)
            module.graph.erase_node(norm)


def _rank(node: fx.Node) -> int | None:
    return getattr(node.meta.get("example_value"), "ndim", None)


def _is_fixed_norm(node: fx.Node) -> bool:
    is_norm = node.target is torch.nn.functional.batch_norm and len(node.args) == 8
    return is_norm and node.args[5] is False and None not in node.args[1:3]


def _normalised_convolution(
    convolve: Callable[..., torch.Tensor],
    norm: tuple[Any, ...],
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    *options: Any,
) -> torch.Tensor:
    mean, variance, gain, shift, epsilon = norm
    wide = torch.promote_types(weight.dtype, torch.float32)
    scale = torch.rsqrt(variance.to(wide) + epsilon)
    scale = scale if gain is None else scale * gain
    offset = (-mean.to(wide) if bias is None else bias - mean.to(wide)) * scale
    offset = offset if shift is None else offset + shift
    scaled = weight * scale.view(-1, *[1] * (weight.ndim - 1))
    return convolve(x, scaled.to(weight.dtype), offset.to(weight.dtype), *options)
