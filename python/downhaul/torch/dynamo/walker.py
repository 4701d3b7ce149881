"""Runs the nodes of Dynamo's graph on traced tensors, each at the user's line."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from downhaul.errors import UnsupportedError
from downhaul.locating import call_at, is_user_file
from downhaul.torch import higher_order
from downhaul.torch.dynamo import blocks
from downhaul.torch.recording import fake_ops

type Values = dict[fx.Node, Any]

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')


def run(module: fx.GraphModule, /, *args: Any) -> Any:
    """Traces the body of a higher-order op."""
    values = dict(zip(placeholders(module), args, strict=True))
    trace_nodes(operations(module), values)
    return resolve(returned(module), values)


def placeholders(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def operations(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.op.startswith("call_")]


def returned(module: fx.GraphModule) -> Any:
    return module.graph.output_node().args[0]


def resolve(nest: Any, values: Values) -> Any:
    """With values in place of nodes, and plain containers in place of FX's immutable ones."""
    match nest:
        case fx.Node():
            return _attribute(nest) if nest.op == "get_attr" else values[nest]
        case list():
            return [resolve(each, values) for each in nest]
        case dict():
            return {key: resolve(each, values) for key, each in nest.items()}
        case slice():
            return slice(*resolve((nest.start, nest.stop, nest.step), values))
        case tuple():
            return getattr(nest, "_make", tuple)(resolve(each, values) for each in nest)
    return nest


def run_node(node: fx.Node, values: Values) -> Any:
    """As PyTorch would."""
    args, kwargs = resolve((node.args, node.kwargs), values)
    function = _function(node)
    if (
        isinstance(function, HigherOrderOperator)
        and _HIGHER_ORDER.get(function.name()) is _checkpoint
    ):
        # The op itself would draw other random numbers when it runs again.
        return checkpoint(*args, use_reentrant=False)
    return function(*args, **kwargs)


def trace_nodes(nodes: Sequence[fx.Node], values: Values) -> None:
    walk(nodes, values, trace_node)


def walk(nodes: Sequence[fx.Node], values: Values, step: Callable[[fx.Node, Values], Any]) -> None:
    """Adds their values. After an exception, the first node without one is that which failed."""
    try:
        for node in nodes:
            values[node] = step(node, values)
    except BaseException:
        for node in blocks.missed_ends(nodes, values):
            run_node(node, values)
        raise


def trace_node(node: fx.Node, values: Values) -> Any:
    args, kwargs = resolve((node.args, node.kwargs), values)
    function = fake_ops.as_in_eager(_function(node))
    if isinstance(function, HigherOrderOperator):
        function = _HIGHER_ORDER.get(function.name(), partial(_refuse, function.name()))
        if function is _register_hook and len(node.args[0].users) > 1:
            function = partial(_refuse, "register_hook, on a tensor that has been used,")
    place = place_of(node)
    return call_at(*place, function, *args, **kwargs) if place else function(*args, **kwargs)


def place_of(node: fx.Node) -> tuple[str, int, str] | None:
    """The user's file, line and function."""
    return _innermost(node.meta.get("stack_trace") or "")


@cache
def _innermost(stack: str) -> tuple[str, int, str] | None:
    frames = [(file, int(line), name) for file, line, name in _FRAME.findall(stack)]
    own = [each for each in frames if is_user_file(each[0])] or frames
    return own[-1] if own else None


def _attribute(node: fx.Node) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


def _function(node: fx.Node) -> Any:
    if node.op == "call_method":
        return lambda owner, /, *args, **kwargs: getattr(owner, node.target)(*args, **kwargs)
    return _attribute(node) if node.op == "call_module" else node.target


def _refuse(name: str, /, *args: Any, **kwargs: Any) -> Any:
    raise UnsupportedError(f"the higher-order op {name} is not supported")


def _apply_function(
    forward: fx.GraphModule,
    backward: fx.GraphModule,
    *args: Any,
    non_differentiable_idx: Sequence[int],
    dirty_idx: Sequence[int] = (),
    **_: Any,
) -> Any:
    is_single = not isinstance(returned(forward)[0], tuple | list)

    def run_forward(*args: Any) -> tuple[Sequence[Any], Any]:
        outputs, saved = run(forward, *args)
        return [outputs] if is_single else outputs, saved

    def run_backward(saved: Any, cotangents: Sequence[Any]) -> Sequence[Any]:
        gradients = run(backward, *cotangents, *saved)
        return gradients if isinstance(gradients, tuple | list) else [gradients]

    outputs = higher_order.custom_derivative(
        run_forward, run_backward, args, non_differentiable_idx, dirty_idx
    )
    return outputs[0] if is_single else tuple(outputs)


def _register_hook(tensor: torch.Tensor, hook: fx.GraphModule, *captured: Any) -> Any:
    if tensor._is_view() or tensor._version:
        _refuse("register_hook, on a view or a tensor that has been written,")

    def backward(_: None, cotangents: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        changed = [x for x in tree_leaves(run(hook, *cotangents, *captured)) if x is not None]
        return changed or cotangents

    return higher_order.custom_derivative(lambda x: ([x], None), backward, [tensor])[0]


def _checkpoint(body: fx.GraphModule, *args: Any, **_: Any) -> Any:
    return higher_order.checkpoint(partial(run, body), *args)


def _cond(
    predicate: Any, on_true: fx.GraphModule, on_false: fx.GraphModule, operands: Sequence[Any]
) -> Any:
    return higher_order.cond(predicate, partial(run, on_true), partial(run, on_false), operands)


def _invoke(body: fx.GraphModule, identifier: str, *args: Any) -> Any:
    return run(body, *args)


_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "autograd_function_apply": _apply_function,
    "cond": _cond,
    "invoke_subgraph": _invoke,
    "register_hook": _register_hook,
    "tag_activation_checkpoint": _checkpoint,
    "wrap": run,
    "wrap_activation_checkpoint": _checkpoint,
}
