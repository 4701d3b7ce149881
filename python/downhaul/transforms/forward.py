"""Forward mode: `dh.jvp`."""

from collections.abc import Callable, Sequence
from typing import Any

from downhaul.locating import locate
from downhaul.tracing.sizes import is_inexact
from downhaul.tracing.tensor import Tensor, emit, full
from downhaul.transforms import leaves
from downhaul.transforms.arguments import Variables, split_aux
from downhaul.transforms.body import Body
from downhaul.transforms.transformed import Transformed, entry_point, transform
from downhaul.transforms.trees import Tree


@entry_point
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative in the direction of `tangents`.

    With `has_aux`, `fun` returns a pair, whose second item comes third and is not differentiated.
    """
    for name, given in (("primals", primals), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            message = f"dh.jvp: {name} must be a tuple or list, not {given.__class__.__name__}"
            raise locate(TypeError(message))
    applied = transform("jvp", _apply, has_aux=bool(has_aux))
    result: tuple[Any, ...] = Transformed(applied, fun)(*primals, tangents=tuple(tangents))
    return result


def _apply(
    function: Callable[..., Any], primals: Sequence[Any], kwargs: dict[str, Any], has_aux: bool
) -> tuple[Any, ...]:
    variables = Variables("dh.jvp", function, primals, {}, tuple(range(len(primals))))
    variables.refuse_integers()
    given = variables.skeleton.matching("dh.jvp", kwargs["tangents"], "tangents")
    tangents = [
        leaves.fitting(leaf, "dh.jvp", path, kind.dtype, kind.shape, owner)
        for (path, leaf), kind, owner in zip(given, variables.kinds, variables.paths, strict=True)
    ]
    return push_forward(variables, tangents, has_aux)[: 3 if has_aux else 2]


def push_forward(
    variables: Variables, tangents: Sequence[Tensor], has_aux: bool
) -> tuple[Any, Any, Any]:
    """The result, its tangent and the aux."""
    primals, body = variables.contents(), Body("jvp", {"has_aux": has_aux})
    with body.region.entered():
        duals = [
            emit("dh.dual", pair, pair[0].shape, pair[0].dtype)
            for pair in zip(primals, tangents, strict=True)
        ]
        returned, parameters = variables.call(duals)
        result, aux = split_aux(variables.name, returned, has_aux)
        tree = Tree(result, "the result")
        kinds = [leaves.kind_of(leaf, variables.name, path) for path, leaf in tree.named()]
        derivatives = [body.give(_tangent(leaves.contents(leaf))) for leaf in tree.leaves]
        values = body.give_nest((result, aux))
        body.give_writes(parameters)
    body.end("dh.jvp")
    result, aux = values()
    pairs = zip(kinds, derivatives, strict=True)
    return result, tree.skeleton.build(leaves.derivative(kind, x()) for kind, x in pairs), aux


def _tangent(y: Tensor) -> Tensor:
    if not is_inexact(y.dtype):
        return full(y.shape, 0, y.dtype)
    return emit("dh.tangent", (y,), y.shape, y.dtype)
