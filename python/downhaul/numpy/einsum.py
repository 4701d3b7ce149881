"""`np.einsum`, as a chain of matrix products."""

import string
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy.array import array_or_scalar
from downhaul.numpy.composing import contents, rearranged, traced
from downhaul.numpy.operands import check_cast, deliver, to_array, to_destination, to_dtype, to_int
from downhaul.numpy.ordering import (
    as_allocated,
    differs_if_small,
    is_kept,
    iteration_order,
    named_order,
    without_axes,
)
from downhaul.numpy.registry import implements
from downhaul.numpy.shapes import moved
from downhaul.tracing.sizes import Shape, Size, common_shape, element_count
from downhaul.tracing.storage import Array

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# The first of the labels that stand for the axes of an ellipsis, counted from its end.
_ELLIPSIS = 0x100
# What a symbolic size is taken for when the order is chosen.
_TYPICAL_SIZE = 64
# The search for the best order takes factorial time.
_MOST_FOR_BEST_ORDER = 5


class Term(NamedTuple):
    """An operand, with a label for each of its axes."""

    array: Array
    labels: str

    @property
    def sizes(self) -> dict[str, Size]:
        return dict(zip(self.labels, self.array.shape, strict=True))

    def grouped(self, *groups: Iterable[str]) -> Any:
        """With one axis for each group of labels."""
        sizes, lists = self.sizes, [list(group) for group in groups]
        shape = tuple(element_count(sizes[label] for label in group) for group in lists)
        permutation = [self.labels.index(label) for group in lists for label in group]
        return rearranged(self.array, shape, permutation)


def _spelled(sublist: Any) -> str:
    def letter(item: Any) -> str:
        if not 0 <= (number := to_int(item)) < len(_LETTERS):
            raise ValueError(f"einsum: the subscript {number} is not within [0, {len(_LETTERS)})")
        return _LETTERS[number]

    return "".join("..." if item is ... else letter(item) for item in sublist)


def _labels(subscript: str, rank: int | None, ellipsis_rank: int = 0) -> str:
    """One label for each axis. An operand's rank decides how many its ellipsis has."""
    head, dots, tail = subscript.replace(" ", "").partition("...")
    if any(letter not in _LETTERS for letter in head + tail):
        raise ValueError(f"einsum: {subscript!r} must be letters, with at most one '...'")
    count = ellipsis_rank if rank is None else rank - len(head + tail)
    if count < 0 or (count and not dots):
        axes = f"{ellipsis_rank} broadcast" if rank is None else rank
        raise ShapeError(f"einsum: the subscripts {subscript!r} do not fit {axes} axes")
    return head + "".join(chr(_ELLIPSIS + i) for i in reversed(range(count))) + tail


def _parse(arguments: tuple[Any, ...]) -> tuple[list[Term], str]:
    if len(arguments) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand")
    if isinstance(arguments[0], str):
        left, arrow, right = arguments[0].partition("->")
        operands, subscripts, wanted = arguments[1:], left.split(","), right if arrow else None
    else:
        operands, subscripts = arguments[:-1:2], [*map(_spelled, arguments[1::2])]
        wanted = _spelled(arguments[-1]) if len(arguments) % 2 else None
    if len(subscripts) != len(operands):
        raise ValueError(f"einsum: {len(subscripts)} subscripts for {len(operands)} operands")

    terms = [
        Term(array, _labels(subscript, array.ndim))
        for array, subscript in zip(map(to_array, operands), subscripts, strict=True)
    ]
    uses = Counter(label for term in terms for label in term.labels)
    if wanted is None:
        wanted = "..." + "".join(label for label in _LETTERS if uses[label] == 1)
    output = _labels(wanted, None, sum(label not in _LETTERS for label in uses))
    for label in output:
        if output.count(label) > 1 or label not in uses:
            raise ValueError(f"einsum: the output subscript {label!r} is repeated, or in no input")
    return terms, output


def _without_repeats(term: Term) -> Term:
    array, labels = term
    while label := next((each for each in labels if labels.count(each) > 1), None):
        pair = labels.index(label), labels.rindex(label)
        if array.shape[pair[0]] != array.shape[pair[1]]:
            raise ShapeError(f"einsum: the axes {label!r} of one operand differ in size")
        permutation = moved(array.ndim, pair, [array.ndim - 2, array.ndim - 1])
        array = array.transpose(permutation).diagonal()
        labels = "".join(labels[axis] for axis in permutation[:-1])
    return Term(array, labels)


def _sizes(terms: list[Term]) -> dict[str, Size]:
    sizes: dict[str, Size] = {}
    for term in terms:
        for label, size in term.sizes.items():
            if (common := common_shape([(sizes.get(label, 1),), (size,)])) is None:
                name = repr(label) if label in _LETTERS else "'...'"
                raise ShapeError(f"einsum: {name} has the sizes {sizes[label]} and {size}")
            sizes[label] = common[0]
    return sizes


def _summed(term: Term, needed: str) -> Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    total = traced(term.array).sum(axes, term.array.dtype)
    return Term(to_array(total), "".join(label for label in term.labels if label in needed))


def _contract(a: Term, b: Term, needed: str) -> Term:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels, sizes = "".join(batch + rows + columns), a.sizes | b.sizes
    if depth and (rows or columns):
        product = a.grouped(*batch, rows, depth) @ b.grouped(*batch, depth, columns)
        return Term(to_array(rearranged(product, tuple(sizes[x] for x in labels))), labels)
    labels += "".join(depth)
    x, y = (t.grouped(*(label * (label in t.labels) for label in labels)) for t in (a, b))
    return _summed(Term(to_array(x * y), labels), needed)


def _steps(terms: list[Term], output: str, sizes: dict[str, Size]) -> list[tuple[int, ...]]:
    """Which terms to join next. They leave the list, and their product is appended to it."""
    if len(terms) < 3 or len(sizes) > len(_LETTERS):
        return [tuple(range(len(terms)))]
    numbers = {label: number for number, label in enumerate(sizes)}
    arguments: list[Any] = []
    for term in terms:
        typical = _TYPICAL_SIZE if term.array.ndim < 8 else 2
        shape = [n if type(n) is int else typical for n in map(sizes.get, term.labels)]
        arguments += np.broadcast_to(False, shape), [numbers[label] for label in term.labels]
    search = "optimal" if len(terms) <= _MOST_FOR_BEST_ORDER else "greedy"
    path, _ = np.einsum_path(*arguments, [numbers[x] for x in output], optimize=(search, 2**62))
    return list(path[1:])


def _evaluate(terms: list[Term], output: str, sizes: dict[str, Size]) -> Any:
    for step in _steps(terms, output, sizes):
        product, *factors = (terms[index] for index in step)
        terms = [term for index, term in enumerate(terms) if index not in step]
        while factors:
            factor = factors.pop(0)
            product = _contract(product, factor, output + "".join(t[1] for t in terms + factors))
        terms.append(product)
    return _summed(terms[0], output).grouped(*output)


def _stretched(term: Term, sizes: dict[str, Size], dtype: Any) -> Term:
    shape = tuple(sizes[label] for label in term.labels)

    return Term(to_array(traced(term.array, dtype)).broadcast(shape), term.labels)


def _memory_order(terms: list[Term], output: str, labels: Iterable[str]) -> Any:
    everything = output + "".join(sorted(set(labels) - set(output)))

    def layout(term: Term) -> tuple[Shape, Shape]:
        sizes, strides = term.sizes, dict(zip(term.labels, term.array.strides, strict=True))
        return (
            tuple(sizes.get(label, 1) for label in everything),
            tuple(strides.get(label, 0) for label in everything),
        )

    def order(voters: list[Term]) -> Any:
        whole = iteration_order([*map(layout, voters)], len(everything))
        return without_axes(whole, range(len(output), len(everything)))

    usual = order(terms)
    if not differs_if_small(usual):
        return usual
    return order([Term(as_allocated(array), own) for array, own in terms])


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
) -> Any:
    given, output = _parse(operands)
    terms = [*map(_without_repeats, given)]
    (array, labels), sizes = terms[0], _sizes(terms)
    if len(terms) == 1 and len(labels) == len(output) and out is None:
        return array_or_scalar(array.transpose([labels.index(label) for label in output]))

    dtypes = [term.array.dtype for term in terms]
    written = [] if out is None else [to_destination("einsum", out).dtype]
    kind = to_dtype(np.result_type(*dtypes, *written) if dtype is None else dtype)
    for each in dtypes:
        check_cast("einsum", each, kind, casting)
    value = _evaluate([_stretched(term, sizes, kind) for term in terms], output, sizes)
    if is_kept(order):
        layout = _memory_order(terms, output, sizes)
    else:
        layout = named_order(order, len(output), [term.array for term in given])
    return deliver("einsum", contents(value), layout, out, casting)
