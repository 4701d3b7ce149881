"""Matches the arguments of a call with the parameters of the function that was exported."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from downhaul import _native
from downhaul.export import constants, nests
from downhaul.export.description import Kind, Nest, Parameter
from downhaul.export.nests import MismatchError, Parts

type Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def take_apart(
    function: Callable[..., Any], arguments: Arguments, parts: Parts
) -> tuple[Parameter, ...]:
    """The parameters of a function, as one call fills them. Their leaves go to `parts`."""
    args, kwargs = arguments
    declared = _native.run_unredirected(lambda: _declared(function))
    positional = [each.name for each in declared.values() if each.kind < each.VAR_POSITIONAL]
    positional += (f"args[{index}]" for index in range(len(args) - len(positional)))
    given = dict(zip(positional, args, strict=False))
    if twice := given.keys() & kwargs.keys():
        raise TypeError(f"the argument {twice.pop()!r} is given both by position and by keyword")
    given |= kwargs
    usual, parameters = _defaults(declared), []
    for name in dict.fromkeys([*positional, *declared, *kwargs]):
        if name in given:
            nest, is_keyword = parts.add(given[name], name), name in kwargs
            is_optional = name in usual and nest == usual[name].nest
            parameters.append(Parameter(name, name in positional, nest, is_optional, is_keyword))
        elif name in usual:
            parameters.append(usual[name])
    return tuple(parameters)


def defaults(function: Callable[..., Any]) -> dict[str, Parameter]:
    """The parameters that have defaults, as they are where a call leaves them out."""
    return _defaults(_declared(function))


def match(parameters: Sequence[Parameter], arguments: Arguments) -> list[Any]:
    """The leaves of a call."""
    args, kwargs = arguments
    positional = [each.name for each in parameters if each.is_positional]
    if len(args) > len(positional):
        raise MismatchError(f"it takes {len(positional)} positional arguments, not {len(args)}")
    given = dict(zip(positional, args, strict=False))
    if kwargs and (twice := given.keys() & kwargs.keys()):
        raise MismatchError(f"{twice.pop()} is given both by position and by keyword")
    given |= kwargs
    leaves: list[Any] = []
    for each in parameters:
        if each.name in given:
            leaves += nests.match(each.nest, given.pop(each.name), each.name)
        elif not each.is_optional:
            raise MismatchError(f"the argument {each.name} is missing")
    if given:
        raise MismatchError(f"it was exported without the argument {next(iter(given))}")
    return leaves


def build(
    parameters: Sequence[Parameter], leaves: Sequence[Any], originals: Sequence[Any] | None = None
) -> Arguments:
    """A call like the example, with other leaves."""
    remaining, classes = iter(leaves), None if originals is None else iter(originals)
    values = [
        (each, nests.build(each.nest, remaining, classes, is_argument=True))
        for each in parameters
        if not each.is_omitted
    ]
    args = tuple(value for each, value in values if not each.is_keyword)
    return args, {each.name: value for each, value in values if each.is_keyword}


def written(parameters: Sequence[Parameter], leaves: Iterator[str]) -> str:
    """Those that the example passed."""
    passed = (each for each in parameters if not each.is_omitted)
    return ", ".join(f"{each.name}: {nests.written(each.nest, leaves)}" for each in passed)


def _defaults(declared: dict[str, inspect.Parameter]) -> dict[str, Parameter]:
    found = {}
    for name, each in declared.items():
        if each.default is not each.empty:
            constant = constants.constant_of(each.default) or constants.UNKNOWN
            nest, is_positional = (
                Nest(Kind.CONSTANT, constant=constant),
                each.kind < each.VAR_POSITIONAL,
            )
            found[name] = Parameter(name, is_positional, nest, is_optional=True, is_omitted=True)
    return found


def _declared(function: Any) -> dict[str, inspect.Parameter]:
    """Without `*args` and `**kwargs`. A module's are those of its `forward`."""
    is_module = hasattr(type(function), "named_modules")
    # Some functions written in C have no signature.
    with suppress(TypeError, ValueError):
        found = inspect.signature(function.forward if is_module else function).parameters
        return {n: x for n, x in found.items() if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
    return {}
