"""`dh.vmap`."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.locating import locate
from downhaul.tracing import primitives
from downhaul.tracing.builder import parsed_attribute, string_attribute
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.capture.tracer import positional_names
from downhaul.tracing.data_sizes import are_equal
from downhaul.tracing.size_values import index_value
from downhaul.tracing.sizes import Size, describe
from downhaul.tracing.storage import Array, Storage
from downhaul.tracing.tensor import Tensor, emit
from downhaul.transforms import leaves
from downhaul.transforms.body import Body, Later, noting_uses
from downhaul.transforms.parameters import Parameter
from downhaul.transforms.transformed import Transformed, transform
from downhaul.transforms.trees import Skeleton, Tree, spread

_RANDOMNESS = ("error", "same", "different")


class Axes(NamedTuple):
    """`in_axes` or `out_axes`: the top of a nest, with an axis or None for each part below."""

    skeleton: Skeleton
    axes: tuple[int | None, ...]

    @staticmethod
    def of(name: str, nest: Any) -> "Axes":
        if nest is None or type(nest) is int:
            return Axes(Skeleton(), (nest,))
        if type(nest) is tuple and {*map(type, nest)} <= {int, type(None)}:
            return Axes(Skeleton.of_tuple((Skeleton(),) * len(nest)), nest)
        tree = Tree(nest, is_leaf=lambda part: part is None)
        try:
            axes = tuple(None if axis is None else operator.index(axis) for axis in tree.leaves)
        except TypeError:
            message = f"dh.vmap: {name} must be an int, None or a nest of them, not {nest!r}"
            raise locate(TypeError(message)) from None
        return Axes(tree.skeleton, axes)

    def nest(self) -> Any:
        return self.skeleton.build(self.axes)


def vmap(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, randomness: str = "error"
) -> Callable[..., Any]:
    """A function that applies `f` to each slice of its arguments, and stacks the results.

    `in_axes` gives the axis to slice, for all positional arguments or as a tuple with a nest for
    each. None passes an argument whole. `out_axes` says likewise where each result is stacked.
    `randomness` says whether a draw is an "error", the "same" for all members or "different".
    """
    if randomness not in _RANDOMNESS:
        message = f"dh.vmap: randomness must be one of {_RANDOMNESS}, not {randomness!r}"
        raise locate(ValueError(message))
    inputs = Axes.of("in_axes", tuple(in_axes) if isinstance(in_axes, list) else in_axes)
    outputs = Axes.of("out_axes", out_axes)
    applied = transform("vmap", _apply, in_axes=inputs, out_axes=outputs, randomness=randomness)
    return Transformed(applied, f)


class _Part(NamedTuple):
    """A leaf and its axis, or a whole nest and None."""

    path: str
    value: Any
    axis: int | None


def _split(name: str, axes: Any, nest: Any, path: str) -> tuple[Skeleton, list[_Part]]:
    if (found := spread(axes, nest, path)) is None:
        raise ValueError(f"dh.vmap: {name} gives {axes} for {path}, which is {_outline(nest)}")
    return found[0], [_Part(*part) for part in found[1]]


def _outline(nest: Any) -> str:
    tree = Tree(nest)
    texts = (
        leaves.described(x) if leaves.is_traced(x) else x.__class__.__name__ for x in tree.leaves
    )
    return tree.skeleton.written(texts)


def _axes_of_arguments(given: Any, names: Sequence[str], args: Sequence[Any]) -> Sequence[Any]:
    if given is None or type(given) is int:
        return [given] * len(args)
    if not isinstance(given, tuple) or len(given) != len(args):
        listed = ", ".join(f"{name}: {_outline(x)}" for name, x in zip(names, args, strict=True))
        raise ValueError(
            f"dh.vmap: in_axes is {given}, but must be an int, None, or a tuple with an entry for "
            f"each of the {len(args)} positional arguments ({listed})"
        )
    return given


def _batch_first(part: _Part) -> Array:
    assert part.axis is not None
    kind = leaves.kind_of(part.value, "dh.vmap", part.path)
    array, rank = leaves.array_of(part.value), len(kind.shape)
    if array is None or not -rank <= part.axis < rank:
        raise ShapeError(
            f"dh.vmap: cannot map axis {part.axis} of {part.path}, which is "
            f"{describe(kind.dtype, kind.shape)}; None in in_axes passes an argument whole"
        )
    axis = part.axis % rank
    return array.transpose([axis, *range(axis), *range(axis + 1, rank)])


def _batch_size(mapped: Sequence[_Part], arrays: Sequence[Array]) -> Size:
    if not arrays:
        raise ValueError("dh.vmap: in_axes maps no array, so the size of the batch is unknown")
    for part, array in zip(mapped, arrays, strict=True):
        if not are_equal(array.shape[0], arrays[0].shape[0]):
            sides = " but ".join(
                f"{x.shape[0]} on axis {each.axis} of {each.path}, which is "
                f"{describe(x.dtype, each.value.shape)},"
                for each, x in ((mapped[0], arrays[0]), (part, array))
            )
            raise ShapeError(f"dh.vmap: the size of the batch is {sides[:-1]}")
    return arrays[0].shape[0]


def _apply(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    in_axes: Axes,
    out_axes: Axes,
    randomness: str,
) -> Any:
    names = positional_names(function, len(args))
    all_axes = [*_axes_of_arguments(in_axes.nest(), names, args), *[0] * len(kwargs)]
    given = zip(all_axes, (*args, *kwargs.values()), (*names, *kwargs), strict=True)
    splits = [_split("in_axes", *each) for each in given]
    parts = [part for _, own in splits for part in own]
    mapped = [part for part in parts if part.axis is not None]
    arrays = [*map(_batch_first, mapped)]
    size = _batch_size(mapped, arrays)

    options = {"in_axes": in_axes.nest(), "out_axes": out_axes.nest(), "randomness": randomness}
    batch = _Batch(options, size, [part for part in parts if part.axis is None])
    contents = [array.read() for array in arrays]
    with batch.region.entered():
        members = map(batch.enter, mapped, arrays, contents)
        passed = iter([part.value if part.axis is None else next(members) for part in parts])
        values = [skeleton.build(passed) for skeleton, _ in splits]
        keywords = dict(zip(kwargs, values[len(args) :], strict=True))
        with noting_uses(batch.parameters):
            returned = current_scope().call(function, *values[: len(args)], **keywords)
        skeleton, outputs = _split("out_axes", out_axes.nest(), returned, "the result")
        results = [*map(batch.leave, outputs)]
        batch.settle_writes()
    code = parsed_attribute(f"{_RANDOMNESS.index(randomness)} : i32")
    batch.end("dh.vmap", [index_value(size)], {"randomness": code})
    return skeleton.build(result() for result in results)


def over_range(function: Callable[[Tensor], tuple[Any, Any]], size: Size, axis: int) -> Any:
    """Stacks along `axis` the first results for 0, 1, ...; the second is the same for all."""
    numbers = leaves.of_tensor(primitives.iota(size))
    axes = Axes.of("", 0), Axes.of("", (axis, None))
    return _apply(lambda index: function(leaves.contents(index)), [numbers], {}, *axes, "same")


class _Batch(Body):
    def __init__(self, options: dict[str, Any], size: Size, unmapped: Sequence[_Part]) -> None:
        super().__init__("vmap", options)
        self.parameters: list[Parameter] = []
        self._by_storage: dict[Storage, list[Parameter]] = {}
        self._unmapped = unmapped
        self.frame.size = size
        if options["randomness"] == "different":
            numbers = primitives.iota(size)
            with self.region.entered():
                self.frame.member = _member(numbers)

    def enter(self, part: _Part, array: Array, contents: Tensor) -> Any:
        siblings = self._by_storage.setdefault(array.storage, [])
        for each in siblings:
            if each.outer.is_same_view(array) and each.outer.writeable == array.writeable:
                break
        else:
            each = Parameter(part.path, array, _member(contents))
            siblings.append(each)
            self.parameters.append(each)
        return leaves.of_member(each.inner)

    def leave(self, part: _Part) -> Later[Any]:
        if part.axis is None:
            for path, leaf in Tree(part.value, part.path).named():
                if leaves.is_traced(leaf):
                    message = (
                        f"dh.vmap: out_axes gives None for {path}, but this "
                        f"{leaves.described(leaf)} differs across the batch"
                    )
                    self._require_unbatched(leaves.contents(leaf), message)
            return self.give_nest(part.value)
        kind = leaves.kind_of(part.value, "dh.vmap", part.path)
        rank = len(kind.shape) + 1
        if not -rank <= part.axis < rank:
            raise ShapeError(
                f"dh.vmap: out_axes cannot put the batch at axis {part.axis} of {part.path}, "
                f"which is {describe(kind.dtype, kind.shape)} for each member"
            )
        stacked, axis = self.give(self._stack(leaves.contents(part.value))), part.axis % rank
        permutation = [*range(1, axis + 1), 0, *range(axis + 1, rank)]
        return lambda: leaves.of_tensor(primitives.transpose(stacked(), permutation))

    def settle_writes(self) -> None:
        for each in self.parameters:
            if each.has_conflict():
                raise UnsupportedError(
                    f"dh.vmap: the function reaches the memory of {each.path}, which is "
                    f"{leaves.described(each.outer)}, in another way too, and writes to it, so the "
                    "result would depend on the order of the members; pass a copy"
                )
        self.give_writes(self.parameters, self._stack)
        for memory, array, location in self.written_outside():
            name, shown = next(self._names(array))
            size = self.frame.size
            message = (
                f"dh.vmap: cannot write values that differ across the batch"
                f"{f' of {size}' if type(size) is int else ''} to {name}, which is "
                f"{leaves.described(shown)} and has no batch axis; map it too, or return the values"
            )
            final = emit("dh.read", (memory,), array.shape, array.dtype)
            self._require_unbatched(final, message, location)

    def _names(self, root: Array) -> Iterator[tuple[str, Array]]:
        for part in self._unmapped:
            for path, leaf in Tree(part.value, part.path).named():
                if (array := leaves.array_of(leaf)) and array.storage is root.storage:
                    yield path, array
        yield root.storage.input.name if root.storage.input else "an array from outside", root

    def _stack(self, y: Tensor) -> Tensor:
        return emit("dh.stack", (y,), (self.frame.size, *y.shape), y.dtype)

    def _require_unbatched(self, x: Tensor, message: str, location: Any = None) -> None:
        attributes = {"error": string_attribute("ShapeError"), "message": string_attribute(message)}
        self.builder.create("dh.unbatched", (x,), None, attributes, location)


def _member(xs: Tensor) -> Tensor:
    return emit("dh.member", (xs,), xs.shape[1:], xs.dtype)
