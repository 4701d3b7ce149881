"""Linear systems, determinants, and the LU and Cholesky factorisations, in double precision."""

from collections.abc import Callable
from typing import Any

import torch

from downhaul.errors import ERRORS
from downhaul.torch.aten.axes import flipped, unsqueezed
from downhaul.torch.aten.choosing import triangle
from downhaul.torch.registry import Op, aten, composite, implements
from downhaul.tracing import derivatives, linalg, primitives, windows
from downhaul.tracing.derivatives import Tensors
from downhaul.tracing.linalg import adjoint, identity, transposed
from downhaul.tracing.primitives import concat, dot, flat, iota, narrow, reduce, reshape
from downhaul.tracing.sizes import INT64, Shape, Size, common_shape, element_count, same_shape
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import (
    Tensor,
    broadcast,
    compare,
    conjugate,
    convert,
    full,
    real,
    select,
)


class TorchLinAlgError(RuntimeError):
    """What compiled code calls `torch.linalg.LinAlgError`, as NumPy's has the shorter name."""


ERRORS[TorchLinAlgError.__name__] = torch.linalg.LinAlgError


def stacked(x: Tensor, batch: Shape | None = None) -> Tensor:
    return linalg.stack(x, x.shape[:-2] if batch is None else batch, x.dtype)


def shaped(op: Op, *stacks: Tensor | None) -> list[Tensor | None]:
    return [x and reshape(x, each.shape) for x, each in zip(stacks, op.results, strict=True)]


def _first_fault(is_faulty: Tensor) -> Tensor:
    """LAPACK's `info`: the position, counted from 1, or else 0."""
    n = is_faulty.shape[1]
    first = reduce("min", select(is_faulty, iota(n), n), [1])
    return select(first < n, first + 1, 0)


def _check_info(info: Tensor, name: str) -> None:
    fault = "positive-definite" if "cholesky" in name else "invertible"
    message = f"{name}: the input matrix is not {fault}, as its row {{}} shows"
    worst = reduce("max", convert(flat(info), INT64), [0])
    primitives.check(worst <= 0, TorchLinAlgError, message, worst)


def _info(op: Op, is_faulty: Tensor, check_errors: bool) -> Tensor:
    info = _first_fault(is_faulty)
    if check_errors:
        _check_info(info, op.name)
    return info


@implements(aten._linalg_check_errors.default)
def check_errors(op: Op, info: Tensor, name: str, is_matrix: bool) -> list[Tensor]:
    _check_info(info, name)
    return []


def _from_either_side(
    solve: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, left: bool
) -> Tensor:
    """The stack X for which A X = B, or else X A = B. `solve` is given A as it is."""
    batch = common_shape([a.shape[:-2], b.shape[:-2]])
    a, b = stacked(a, batch), stacked(b, batch)
    return solve(a, b) if left else transposed(solve(a, transposed(b)))


@implements(aten._linalg_solve_ex.default)
def solve(op: Op, a: Tensor, b: Tensor, left: bool, check_errors: bool) -> list[Tensor | None]:
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    b = unsqueezed(b, -1) if is_vector else b
    found: list[Tensor] = []

    def from_left(a: Tensor, b: Tensor) -> Tensor:
        found.extend(linalg.solve(a if left else transposed(a), b))
        return found[1]

    x = _from_either_side(from_left, a, b, left)
    is_stretched = not same_shape(op.results[3].shape, op.shape[: -1 if is_vector else -2])
    pivots = linalg.diagonal(_packed_lu(stacked(a))[0]) if is_stretched else found[0]
    return shaped(op, x, None, None, _info(op, compare("eq", pivots, 0), check_errors))


@implements(aten.linalg_inv_ex.default)
def inverse(op: Op, a: Tensor, check_errors: bool) -> list[Tensor | None]:
    pivots, x = linalg.invert(stacked(a))
    return shaped(op, x, _info(op, compare("eq", pivots, 0), check_errors))


@implements(aten._linalg_det.default)
def det(op: Op, a: Tensor) -> list[Tensor | None]:
    return shaped(op, linalg.determinant(stacked(a)), None, None)


@implements(aten._linalg_slogdet.default)
def slogdet(op: Op, a: Tensor) -> list[Tensor | None]:
    return shaped(op, *linalg.sign_and_log_determinant(stacked(a)), None, None)


def _with_unit_diagonal(a: Tensor) -> Tensor:
    return select(compare("eq", iota(a.shape[1], 1), iota(a.shape[2])), 1, a)


def solve_triangle(a: Tensor, b: Tensor, upper: bool) -> Tensor:
    """Reads only one triangle of A."""

    def substituted(a: Tensor, b: Tensor) -> Tensors:
        if upper:
            return [linalg.substitute(Array.holding(concat([a, b], 2)))]
        backwards = concat([flipped(a, [1, 2]), flipped(b, [1])], 2)
        return [flipped(linalg.substitute(Array.holding(backwards)), [1])]

    def rule(values: Tensors, cotangents: Tensors) -> Tensors:
        by_b = solve_triangle(transposed(a), cotangents[0], not upper)
        return triangle("ge" if upper else "le", -dot(by_b, transposed(values[0]))), by_b

    return derivatives.by_rule(substituted, rule, a, b)[0]


@implements(aten.linalg_solve_triangular.default)
def solve_triangular(
    op: Op, a: Tensor, b: Tensor, upper: bool, left: bool, unitriangular: bool
) -> Tensor:
    def from_left(a: Tensor, b: Tensor) -> Tensor:
        a = _with_unit_diagonal(a) if unitriangular else a
        return solve_triangle(a if left else transposed(a), b, upper == left)

    return reshape(_from_either_side(from_left, a, b, left), op.shape)


@composite(aten.triangular_solve.default)
def triangular_solve(
    b: Any, a: Any, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Any, Any]:
    x = torch.linalg.solve_triangular(
        a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


def from_triangle(a: Tensor, upper: bool) -> Tensor:
    """The matrix that one triangle stands for. As in eager, both share its gradient."""
    is_read = compare("le" if upper else "ge", iota(a.shape[1], 1), iota(a.shape[2]))
    return derivatives.like(select(is_read, a, adjoint(a)), lambda: (a + adjoint(a)) * 0.5)


@implements(aten.linalg_cholesky_ex.default)
def cholesky(op: Op, a: Tensor, upper: bool, check_errors: bool) -> list[Tensor | None]:
    factor = linalg.cholesky(from_triangle(stacked(a), upper))
    info = _info(op, ~(real(linalg.diagonal(factor)) > 0), check_errors)
    return shaped(op, adjoint(factor) if upper else factor, info)


@composite(aten.cholesky.default)
def checked_cholesky(a: Any, upper: bool = False) -> Any:
    return torch.linalg.cholesky(a, upper=upper)


@implements(aten.cholesky_solve.default)
def cholesky_solve(op: Op, b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    def solved(factor: Tensor, b: Tensor) -> Tensors:
        lower = adjoint(factor) if upper else factor
        return [solve_triangle(adjoint(lower), solve_triangle(lower, b, upper=False), upper=True)]

    def from_left(factor: Tensor, b: Tensor) -> Tensor:
        # Eager differentiates by the whole of the factor, though it reads only a triangle.
        def rule(values: Tensors, cotangents: Tensors) -> Tensors:
            by_b = conjugate(from_left(factor, conjugate(cotangents[0])))
            by_matrix = dot(by_b, transposed(values[0]))
            both, other = -(by_matrix + adjoint(by_matrix)), conjugate(factor)
            return dot(other, both) if upper else dot(both, other), by_b

        return derivatives.by_rule(solved, rule, factor, b)[0]

    return reshape(_from_either_side(from_left, factor, b, left=True), op.shape)


@implements(aten.cholesky_inverse.default)
def cholesky_inverse(op: Op, factor: Tensor, upper: bool) -> Tensor:
    return cholesky_solve(op, reshape(identity(stacked(factor)), op.shape), factor, upper)


def _packed_lu(a: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors in one matrix, and the swaps, counted from 0."""
    work = Array.holding(derivatives.stop_gradient(a))
    swaps = linalg.eliminate(work, min(a.shape[1:]))
    return work.read(), swaps


def _row_order(swaps: Tensor, rows: Size) -> Tensor:
    """A column that says which row of A each row of L U is."""
    count, steps = swaps.shape
    order = Array.holding(broadcast(iota(rows, 1), (count, rows, 1)))
    by_step = primitives.transpose(swaps, (1, 0))
    linalg.for_each(
        steps, order, lambda k: linalg.swap_rows(order, k, primitives.gather(by_step, [k]))
    )
    return order.read()


def _permutation(swaps: Tensor, rows: Size, like: Tensor) -> Tensor:
    return convert(compare("eq", iota(rows, 1), transposed(_row_order(swaps, rows))), like.dtype)


def _lu(op: Op, a: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
    if not pivot:
        raise op.refusal("without pivoting")
    (packed, swaps), (_, m, n) = _packed_lu(a), a.shape

    def rule(values: Tensors, cotangents: Tensors) -> Tensors:
        # Made square by more of the identity, whose factors are more of the identity.
        size = max(m, n)
        square, given = (
            windows.pad(x, [(0, size - m), (0, size - n)]) for x in (*values, *cotangents)
        )
        square = select(iota(size, 1) >= min(m, n), _with_unit_diagonal(square), square)
        lower, upper = _with_unit_diagonal(triangle("le", square)), triangle("ge", square)
        middle = triangle("le", dot(transposed(lower), triangle("le", given, -1)), -1)
        middle += triangle("ge", dot(triangle("ge", given), transposed(upper)))
        middle = solve_triangle(transposed(lower), middle, upper=True)
        by_rows = transposed(solve_triangle(upper, transposed(middle), upper=True))
        return [dot(_permutation(swaps, m, a), narrow(narrow(by_rows, 1, 0, m), 2, 0, n))]

    return derivatives.by_rule(lambda _: [packed], rule, a)[0], swaps


def _unpacked(packed: Tensor, swaps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    steps = min(packed.shape[1:])
    lower = _with_unit_diagonal(triangle("le", narrow(packed, 2, 0, steps)))
    upper = triangle("ge", narrow(packed, 1, 0, steps))
    return _permutation(swaps, packed.shape[1], packed), lower, upper


@implements(aten.linalg_lu_factor_ex.default)
def lu_factor(op: Op, a: Tensor, pivot: bool, check_errors: bool) -> list[Tensor | None]:
    packed, swaps = _lu(op, stacked(a), pivot)
    square = narrow(narrow(packed, 1, 0, swaps.shape[1]), 2, 0, swaps.shape[1])
    info = _info(op, compare("eq", linalg.diagonal(square), 0), check_errors)
    return shaped(op, packed, swaps + 1, info)


@implements(aten.linalg_lu.default)
def lu(op: Op, a: Tensor, pivot: bool) -> list[Tensor | None]:
    return shaped(op, *_unpacked(*_lu(op, stacked(a), pivot)))


def _swaps(pivots: Tensor, batch: Shape, rows: Size) -> Tensor:
    swaps = convert(broadcast(pivots, (*batch, pivots.shape[-1])), INT64) - 1
    primitives.check((swaps >= 0) & (swaps < rows), RuntimeError, "a pivot is out of range")
    return reshape(swaps, (element_count(batch), pivots.shape[-1]))


@implements(aten.lu_unpack.default)
def lu_unpack(
    op: Op, packed: Tensor, pivots: Tensor, unpacks_data: bool, unpacks_pivots: bool
) -> list[Tensor | None]:
    batch, rows = packed.shape[:-2], packed.shape[-2]
    swaps = (
        _swaps(pivots, batch, rows) if unpacks_pivots else full((element_count(batch), 0), 0, INT64)
    )
    permutation, *factors = _unpacked(stacked(packed), swaps)
    return shaped(
        op, permutation if unpacks_pivots else None, *(x if unpacks_data else None for x in factors)
    )


@implements(aten.linalg_lu_solve.default)
def lu_solve(
    op: Op, packed: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool
) -> Tensor:
    def from_left(packed: Tensor, b: Tensor) -> Tensor:
        swaps = _swaps(pivots, op.shape[:-2], packed.shape[1])
        permutation, lower, upper = _unpacked(conjugate(packed) if adjoint else packed, swaps)
        if left != adjoint:
            x = solve_triangle(lower, dot(transposed(permutation), b), upper=False)
            return solve_triangle(upper, x, upper=True)
        x = solve_triangle(transposed(upper), b, upper=False)
        return dot(permutation, solve_triangle(transposed(lower), x, upper=True))

    return reshape(_from_either_side(from_left, packed, b, left), op.shape)
