"""The arguments with respect to which a function is differentiated."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from downhaul.locating import locate
from downhaul.numpy.carries import LeafType
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.capture.tracer import positional_names
from downhaul.tracing.sizes import describe, is_complex, is_inexact
from downhaul.tracing.tensor import Tensor
from downhaul.transforms import leaves
from downhaul.transforms.body import call_with
from downhaul.transforms.parameters import Parameter
from downhaul.transforms.trees import Skeleton, Tree

type Argnums = int | tuple[int, ...]


def to_argnums(name: str, argnums: int | Sequence[int]) -> Argnums:
    if type(argnums) is int:
        return argnums
    try:
        if isinstance(argnums, Sequence):
            return tuple(map(operator.index, argnums))
        return operator.index(argnums)
    except TypeError:
        message = f"dh.{name}: the positions of arguments must be ints, not {argnums!r}"
        raise locate(TypeError(message)) from None


def to_positions(name: str, argnums: Argnums, count: int) -> list[int]:
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    for number in numbers:
        if not -count <= number < count:
            raise TypeError(
                f"{name}: argument {number} is named, but the call has {count} positional arguments"
            )
    positions = [number % count for number in numbers]
    if len(set(positions)) != len(positions):
        raise ValueError(f"{name}: {argnums} names an argument twice")
    return positions


class Variables:
    """The leaves of some of a call's arguments. Only the inexact ones can vary."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Argnums,
    ) -> None:
        self.name = name
        self._function, self._args, self._kwargs = function, args, kwargs
        self._positions = to_positions(name, argnums, len(args))
        names = positional_names(function, len(args))
        self._trees = [Tree(args[position], names[position]) for position in self._positions]
        self.leaves = [leaf for tree in self._trees for leaf in tree.leaves]
        self.paths = [path for tree in self._trees for path in tree.paths]
        skeletons = tuple(tree.skeleton for tree in self._trees)
        self.skeleton = Skeleton.of_tuple(skeletons) if isinstance(argnums, tuple) else skeletons[0]
        self.kinds = [
            leaves.kind_of(leaf, name, path)
            for path, leaf in zip(self.paths, self.leaves, strict=True)
        ]

    def refuse_integers(self) -> None:
        for path, kind in zip(self.paths, self.kinds, strict=True):
            if not is_inexact(kind.dtype):
                raise TypeError(
                    f"{self.name}: cannot differentiate with respect to {path}, which is "
                    f"{describe(kind.dtype, kind.shape)}; it must have a float or complex dtype"
                )

    def inexact(self) -> list[int]:
        return [index for index, kind in enumerate(self.kinds) if is_inexact(kind.dtype)]

    def contents(self) -> list[Tensor]:
        return [leaves.contents(self.leaves[index]) for index in self.inexact()]

    def call(self, marked: Sequence[Tensor]) -> tuple[Any, Sequence[Parameter]]:
        """Calls the function with these in place of `contents()`. See `call_with`."""
        with leaves.differentiating():
            return self._call(marked)

    def _call(self, marked: Sequence[Tensor]) -> tuple[Any, Sequence[Parameter]]:
        passed, parameters = list(self.leaves), []
        for index, x in zip(self.inexact(), marked, strict=True):
            if outer := leaves.array_of(passed[index]):
                parameters.append(Parameter(self.paths[index], outer, x))
                passed[index] = leaves.of_array(parameters[-1].inner)
            else:
                passed[index] = self.kinds[index].holding(x)
        args, remaining = list(self._args), iter(passed)
        for position, tree in zip(self._positions, self._trees, strict=True):
            args[position] = tree.skeleton.build(remaining)
        scope = current_scope()
        return call_with(parameters, lambda: scope.call(self._function, *args, **self._kwargs))


def check_holomorphic(
    name: str, holomorphic: bool, paths: Sequence[str], kinds: Sequence[LeafType]
) -> None:
    """All are complex if the function is said to be holomorphic, and otherwise none is."""
    for path, kind in zip(paths, kinds, strict=True):
        if is_complex(kind.dtype) != holomorphic:
            need = "needs complex values" if holomorphic else "is needed for complex values"
            raise TypeError(
                f"{name}: holomorphic=True {need}, and {path} is {describe(kind.dtype, kind.shape)}"
            )


def split_aux(name: str, returned: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return returned, None
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            f"{name}: with has_aux=True the function must return a pair (result, aux), "
            f"not {Tree(returned).skeleton}"
        )
    return returned[0], returned[1]
