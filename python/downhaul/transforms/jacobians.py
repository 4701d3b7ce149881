"""`dh.jacfwd`, `dh.jacrev` and `dh.hessian`: a vmap over the columns or rows of an identity."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from downhaul.numpy.carries import LeafType
from downhaul.tracing.primitives import iota, narrow, reshape
from downhaul.tracing.sizes import Size, describe, element_count, is_inexact
from downhaul.tracing.symbolic import same
from downhaul.tracing.tensor import Tensor, compare, convert
from downhaul.transforms import leaves
from downhaul.transforms.arguments import Argnums, Variables, check_holomorphic, to_argnums
from downhaul.transforms.batching import over_range
from downhaul.transforms.body import Body
from downhaul.transforms.forward import push_forward
from downhaul.transforms.tape import record
from downhaul.transforms.transformed import Transformed, transform
from downhaul.transforms.trees import Tree


def jacfwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fun`, column by column. It suits few inputs.

    The Jacobian is built as the result is, with a nest like the argument for each leaf. Each block
    has the axes of its result and then those of its argument.
    """
    options = _options("jacfwd", argnums, has_aux, holomorphic)
    return Transformed(transform("jacfwd", _by_columns, **options), fun)


def jacrev(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Like `dh.jacfwd`, but row by row. It suits few outputs."""
    options = _options("jacrev", argnums, has_aux, holomorphic)
    return Transformed(transform("jacrev", _by_rows, **options, allow_int=bool(allow_int)), fun)


def hessian(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function that gives the second derivatives of `fun`: `dh.jacfwd` of `dh.jacrev`."""
    options = _options("hessian", argnums, has_aux, holomorphic)
    rows = transform("jacrev", _by_rows, **options, allow_int=False, name="dh.hessian")
    columns = transform("jacfwd", _by_columns, **options, name="dh.hessian")
    return Transformed(columns, Transformed(rows, fun))


def _options(
    name: str, argnums: int | Sequence[int], has_aux: bool, holomorphic: bool
) -> dict[str, Any]:
    numbers = to_argnums(name, argnums)
    return {"argnums": numbers, "has_aux": bool(has_aux), "holomorphic": bool(holomorphic)}


class _Basis:
    """The unit vectors of the space that some leaves span together."""

    def __init__(self, kinds: Sequence[LeafType]) -> None:
        self._kinds = kinds
        sizes = (element_count(kind.shape) for kind in kinds)
        self._starts: list[Size] = list(accumulate(sizes, initial=0))
        self.size = self._starts.pop()

    def vector(self, index: Tensor) -> list[Tensor]:
        return [
            convert(
                compare("eq", _positions(kind), index if same(start, 0) else index - start),
                kind.dtype,
            )
            for kind, start in zip(self._kinds, self._starts, strict=True)
        ]

    def blocks(self, stacked: Tensor, axis: int) -> Iterator[Any]:
        """For each leaf, its part of an axis along all the vectors, in that leaf's shape."""
        for kind, start in zip(self._kinds, self._starts, strict=True):
            block = narrow(stacked, axis, start, element_count(kind.shape))
            shape = (*stacked.shape[:axis], *kind.shape, *stacked.shape[axis + 1 :])
            yield leaves.of_tensor(reshape(block, shape))


def _positions(kind: LeafType) -> Tensor:
    return reshape(iota(element_count(kind.shape)), kind.shape)


def _by_columns(
    *call: Any, argnums: Argnums, has_aux: bool, holomorphic: bool, name: str = "dh.jacfwd"
) -> Any:
    function, args, kwargs = call
    variables = Variables(name, function, args, kwargs, argnums)
    variables.refuse_integers()
    check_holomorphic(name, holomorphic, variables.paths, variables.kinds)
    basis = _Basis(variables.kinds)
    columns, aux = over_range(
        lambda index: push_forward(variables, basis.vector(index), has_aux)[1:], basis.size, -1
    )
    tree = Tree(columns, "the result")
    if holomorphic:
        kinds = [leaves.kind_of(leaf, name, path) for path, leaf in tree.named()]
        check_holomorphic(name, True, tree.paths, [k._replace(shape=k.shape[:-1]) for k in kinds])
    jacobian = tree.skeleton.build(
        variables.skeleton.build(basis.blocks(x, x.ndim - 1))
        for x in map(leaves.contents, tree.leaves)
    )
    return (jacobian, aux) if has_aux else jacobian


def _by_rows(
    *call: Any,
    argnums: Argnums,
    has_aux: bool,
    holomorphic: bool,
    allow_int: bool,
    name: str = "dh.jacrev",
) -> Any:
    function, args, kwargs = call
    variables = Variables(name, function, args, kwargs, argnums)
    if not allow_int:
        variables.refuse_integers()
    if holomorphic:
        check_holomorphic(name, True, variables.paths, variables.kinds)
    _, aux, tape = record(Body("vjp", {"has_aux": has_aux}), variables, has_aux)
    skeleton, paths, kinds = tape.outputs
    check_holomorphic(name, holomorphic, paths, kinds)
    for path, kind in zip(paths, kinds, strict=True):
        if not is_inexact(kind.dtype):
            raise TypeError(
                f"{name}: cannot differentiate {path}, which is {describe(kind.dtype, kind.shape)}"
            )
    basis = _Basis(kinds)
    rows, _ = over_range(
        lambda index: ([*map(leaves.of_tensor, tape.pull(basis.vector(index)))], None),
        basis.size,
        0,
    )
    by_input = [basis.blocks(leaves.contents(x), 0) for x in rows]
    jacobian = skeleton.build(variables.skeleton.build(map(next, by_input)) for _ in kinds)
    return (jacobian, aux) if has_aux else jacobian
