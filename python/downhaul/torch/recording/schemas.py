"""What an op's schema says: which arguments it writes, its functional form, how it is called."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

# The types of an op's results say all that these do.
_OF_RESULTS = frozenset(
    ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")
)


class Argument(NamedTuple):
    name: str
    # Without `Optional` and `List`: "Tensor", "SymInt", "ScalarType", "number" and so on.
    kind: str
    default: Any
    is_keyword: bool
    is_written: bool
    is_out: bool


@cache
def arguments(op: OpOverload) -> tuple[Argument, ...]:
    return tuple(
        Argument(
            each.name,
            str(each.real_type).rpartition("[")[2].rstrip("]"),
            each.default_value,
            each.kwarg_only,
            each.is_write,
            each.is_out,
        )
        for each in op._schema.arguments
    )


def by_name(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All the arguments of a call, in the schema's order."""
    return {
        each.name: args[index] if index < len(args) else kwargs.get(each.name, _default(each))
        for index, each in enumerate(arguments(op))
    }


def _default(argument: Argument) -> Any:
    """A schema gives a dtype or a memory format by its number."""
    if argument.default is None:
        return None
    if argument.kind == "ScalarType":
        return torch.int64
    return torch.contiguous_format if argument.kind == "MemoryFormat" else argument.default


@cache
def written(op: OpOverload) -> tuple[str, ...]:
    """The arguments that take the results of an in-place or `out=` variant."""
    outs = tuple(each.name for each in arguments(op) if each.is_out)
    is_in_place = op._opname.endswith("_") and arguments(op)[0].is_written
    return outs or ((arguments(op)[0].name,) if is_in_place else ())


@cache
def functional(op: OpOverload) -> OpOverload | None:
    """The op that returns what an in-place or `out=` variant writes."""

    def signature(each: OpOverload) -> list[str]:
        return [
            str(x.type) for x in each._schema.arguments if not (x.is_out or x.name in _OF_RESULTS)
        ]

    name = op._opname
    if name.startswith("__i"):
        name = "__" + name.removeprefix("__i")
    elif name.endswith("_"):
        name = name.removesuffix("_")
    for candidate in (name, f"{name}_functional"):
        packet = getattr(getattr(torch.ops, op.namespace), candidate, None)
        for each in (getattr(packet, x) for x in (packet.overloads() if packet else ())):
            if not written(each) and signature(each) == signature(op):
                return each
    return None


@cache
def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch defines it, and its derivative, by other ops."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    has_kernel = torch._C._dispatch_has_kernel(op.name())
    return bool(has_kernel and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


@cache
def passed(
    op: OpOverload, decomposition: Callable[..., Any]
) -> tuple[tuple[Argument, ...], tuple[Argument, ...], tuple[Argument, ...]]:
    """The arguments that a decomposition takes by position and by name, and those that it lacks."""
    _, *parameters = inspect.signature(decomposition).parameters.values()
    kinds = {each.kind for each in parameters}
    positional = [each for each in arguments(op) if not each.is_keyword]
    count = sum(each.kind < each.VAR_POSITIONAL for each in parameters)
    by_position = positional if inspect.Parameter.VAR_POSITIONAL in kinds else positional[:count]
    names = {each.name for each in parameters[min(count, len(by_position)) :]}
    others = [each for each in arguments(op)[len(by_position) :] if not each.is_out]
    takes_all = inspect.Parameter.VAR_KEYWORD in kinds
    named = [each for each in others if takes_all or each.name in names]
    lacked = [each for each in others if each not in named and each.name not in _OF_RESULTS]
    return tuple(by_position), tuple(named), tuple(lacked)
