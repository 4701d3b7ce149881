"""Traces `dh.cond`."""

from collections.abc import Callable
from typing import Any

from downhaul.numpy import carries
from downhaul.numpy.array import Traced, TracedArray
from downhaul.numpy.carries import LeafType
from downhaul.numpy.operands import to_array, to_tensor
from downhaul.tracing import aliases, nests, regions, unknown_layouts
from downhaul.tracing.capture.bodies import run_body
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.regions import Region
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor

_DIFFER = "{} if the condition holds, but {} if not"


def cond(
    pred: Any,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    operands: tuple[Any, ...],
) -> Any:
    scope = current_scope()
    if not isinstance(pred, Traced):
        return nests.copied(scope.call(true_fun if pred else false_fun, *operands))
    condition = carries.truth("dh.cond", pred)
    branches = Region(), Region()
    given = []
    for branch, function in zip(branches, (true_fun, false_fun), strict=True):
        with branch.entered():
            given.append(run_body(scope, function, *operands))

    paths, results = [path for path, _ in nests.named_leaves(given[0])], nests.leaves(given[0])
    others = carries.leaves_like(f"dh.cond gives {_DIFFER}", *given)
    types: dict[int, LeafType] = {}
    for index, (path, first, second) in enumerate(zip(paths, results, others, strict=True)):
        is_inner = type(first) is TracedArray and first._array.needs(branches[0].builder)
        if is_inner or not carries.is_same(first, second):
            common = carries.common_type(carries.type_of(first), carries.type_of(second))
            if common is None:
                raise carries.mismatch(f"dh.cond: the result{path} is {_DIFFER}", first, second)
            types[index] = common

    chosen = [[leaves[index] for index in types] for leaves in (results, others)]
    merged = merge(condition, branches, chosen, list(types.values()))
    for index, result in zip(types, merged, strict=True):
        results[index] = result
    return nests.rebuilt(given[0], results)


def merge(
    condition: Tensor, branches: tuple[Region, ...], given: list[list[Any]], types: list[LeafType]
) -> list[Any]:
    """Ends the branches. Besides its values, each tells which outer arrays they are."""
    arrays = [index for index, each in enumerate(types) if each.kind is TracedArray]
    yields, origins, lost = [], [], []
    for branch, leaves in zip(branches, given, strict=True):
        with branch.entered():
            yields.append([to_tensor(x, t.dtype) for x, t in zip(leaves, types, strict=True)])
            ends = {index: to_array(leaves[index]) for index in arrays}
            origins.append(aliases.Origins(branch.builder, [*ends.values()]))
            lost.append([unknown_layouts.lost_by(x, types[i].order) for i, x in ends.items()])

    candidates: list[tuple[int, Array]] = []
    for position in range(len(arrays)):
        outer: list[Array] = []
        for array, _ in origins[0].conditions[position] + origins[1].conditions[position]:
            outer += [] if any(map(array.is_same_view, outer)) else [array]
        candidates += [(position, array) for array in outer]
    twins = [
        (position, earlier)
        for position in range(len(arrays))
        for earlier in sorted(origins[0].twins[position] | origins[1].twins[position])
    ]
    for branch, yielded, found in zip(branches, yields, origins, strict=True):
        with branch.entered():
            yielded += [found.condition(*candidate) for candidate in candidates]
            yielded += [found.twin(*pair) for pair in twins]
            branch.end(yielded)

    tensors = regions.attach("dh.if", [condition], branches, yields[0])
    results = [each.holding(tensor) for each, tensor in zip(types, tensors, strict=False)]
    candidates += [(position, results[arrays[earlier]]._array) for position, earlier in twins]
    for (position, array), holds in zip(candidates, tensors[len(types) :], strict=True):
        aliases.link(results[arrays[position]]._array, array, holds)
    for position, index in enumerate(arrays):
        is_unknown = any(found.is_unknown[position] for found in origins)
        storage = results[index]._array.storage
        storage.has_unknown_aliases = is_unknown
        storage.unknown_layout = max(each[position] for each in lost)
    return results
