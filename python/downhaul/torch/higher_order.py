"""Functions of functions, on traced tensors: custom derivatives, checkpoints and branches."""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from downhaul.errors import UnsupportedError
from downhaul.torch.recording import dispatch
from downhaul.tracing import derivatives, layout, levels, primitives, regions
from downhaul.tracing.regions import Region
from downhaul.tracing.sizes import BOOL, is_complex, same_shape
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, conjugate, convert, full


def custom_derivative(
    forward: Callable[..., tuple[Sequence[Any], Any]],
    backward: Callable[[Any, Sequence[Any]], Sequence[Any]],
    args: Sequence[Any],
    non_differentiable: Collection[int] = (),
    dirty: Collection[int] = (),
) -> list[Any]:
    """As an `autograd.Function`. `forward(*args)` gives the outputs and what it saves.

    `backward(saved, cotangents)` gets a cotangent for each output, and gives a gradient or None for
    each argument. `dirty` are the positions of outputs that are arguments, written in place.
    """
    recorder = dispatch.current()
    variables = {k: recorder.read(x) for k, x in enumerate(args) if _is_variable(x)}
    with torch.no_grad():
        returned, saved = forward(*args)
        outputs = [y.detach() if _requires_grad(y) else y for y in returned]
        values = {
            k: recorder.read(y)
            for k, y in enumerate(outputs)
            if variables and _is_inexact(y) and k not in non_differentiable
        }
    if not values:
        return outputs if variables else list(returned)
    if len(levels.differentiating()) > 1:
        raise UnsupportedError("an autograd.Function can be differentiated only once")

    reached = set(variables)

    def rule(cotangents: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(values, map(_conjugated, cotangents), strict=True))
        with torch.no_grad(), levels.inside_rule():
            fakes = [
                recorder.fake_like(y, given[k]) if k in given else _zeros_like(y)
                for k, y in enumerate(outputs)
            ]
            gradients = backward(saved, fakes)
            reached.difference_update(k for k in variables if gradients[k] is None)
            return [_gradient(gradients[k], args[k], x) for k, x in variables.items()]

    contents = list(values.values())
    if derivatives.is_wanted():
        contents = derivatives.with_backward(contents, list(variables.values()), rule)
    sources = _sources([args[k] for k in reached or variables])
    made = [_result(outputs[k], y, sources) for k, y in zip(values, contents, strict=True)]
    for position, tensor in zip(values, made, strict=True):
        outputs[position] = returned[position].copy_(tensor) if position in dirty else tensor
    return outputs


def checkpoint(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function, which the backward pass runs again instead of keeping its values."""
    if not derivatives.is_wanted() or not torch.is_grad_enabled():
        return function(*args, **kwargs)
    recorder, region = dispatch.current(), Region()
    with region.entered():
        returned = function(*args, **kwargs)
        leaves = dict.fromkeys(filter(torch.is_tensor, tree_leaves(returned)))
        made = [x for x in leaves if recorder.array_of(x).needs(region.builder)]
        contents = _ended(region, [recorder.array_of(x).read() for x in made], "a checkpoint")
    results = regions.attach("dh.checkpoint", (), [region], contents)
    for tensor, result in zip(made, results, strict=True):
        old, sources = recorder.binding(tensor), recorder.enter(tensor)
        order = layout.memory_order(old.array.shape, old.array.strides)
        recorder.bind(tensor, Array.holding(result, order), sources)
    return returned


def cond(
    predicate: Any, on_true: Callable[..., Any], on_false: Callable[..., Any], args: Sequence[Any]
) -> Any:
    """As `torch.cond`."""
    recorder = dispatch.current()
    if isinstance(predicate, torch.SymBool):
        predicate = torch.scalar_tensor(predicate, dtype=torch.bool, device=recorder.device)
    if not isinstance(predicate, torch.Tensor):
        return (on_true if predicate else on_false)(*args)
    condition = primitives.reshape(convert(recorder.read(predicate), BOOL), ())
    branches, contents, given = (Region(), Region()), [], []
    for region, function in zip(branches, (on_true, on_false), strict=True):
        with region.entered():
            leaves, nest = tree_flatten(function(*args))
            if not all(map(torch.is_tensor, leaves)):
                raise UnsupportedError("the branches of torch.cond must give only tensors")
            contents.append(_ended(region, [*map(recorder.read, leaves)], "torch.cond"))
            given.append(leaves)
    if not all(same_shape(x.shape, y.shape) for x, y in zip(*contents, strict=True)):
        raise UnsupportedError("the branches of torch.cond must give the same shapes")
    results = regions.attach("dh.if", [condition], branches, contents[0])
    pairs = zip(zip(*given, strict=True), results, strict=True)
    return tree_unflatten([_result(both[0], y, _sources(both)) for both, y in pairs], nest)


def _ended(region: Region, contents: list[Tensor], name: str) -> list[Tensor]:
    if any(depends_on_data(*x.shape) for x in contents):
        raise UnsupportedError(f"{name} cannot give a tensor whose size depends on data")
    region.end(contents)
    return contents


def _requires_grad(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _is_variable(value: Any) -> bool:
    return _requires_grad(value) and torch.is_grad_enabled()


def _is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _zeros_like(value: Any) -> torch.Tensor | None:
    return torch.zeros_like(value) if isinstance(value, torch.Tensor) else None


def _conjugated(x: Tensor) -> Tensor:
    """PyTorch's complex cotangents are the conjugates of the dialect's."""
    return conjugate(x) if is_complex(x.dtype) else x


def _gradient(given: torch.Tensor | None, argument: torch.Tensor, like: Tensor) -> Tensor:
    """Autograd sums and converts what does not have its argument's type."""
    if given is None:
        return full(like.shape, 0, like.dtype)
    given = given.sum_to_size(argument.shape)
    given = given if argument.is_complex() or not given.is_complex() else given.real
    return _conjugated(convert(dispatch.current().read(given), like.dtype))


def _sources(tensors: Sequence[torch.Tensor]) -> int:
    return reduce(or_, map(dispatch.current().enter, tensors))


def _result(like: torch.Tensor, contents: Tensor, sources: int) -> torch.Tensor:
    recorder = dispatch.current()
    with recorder.paused():
        tensor = torch.empty_like(like)
    tensor = recorder.with_history(tensor) if sources else tensor
    recorder.fill(tensor, contents, sources)
    return tensor
