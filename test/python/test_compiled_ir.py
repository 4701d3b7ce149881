"""Hand-written IR through the whole back end: dynamic sizes, run-time checks, draws, composites."""

import functools
import itertools

import numpy as np
import pytest
from mlir_runner import compile_text
from numpy.testing import assert_allclose, assert_array_equal

ALIASES = """
!S = tensor<f64>
!V = tensor<?xf64>
!M = tensor<?x?xf64>
!C = tensor<?x?x?xf64>
!I = tensor<i64>
!Is = tensor<?xi64>
!AV = !dh.array<?xf64>
!AM = !dh.array<?x?xf64>
"""
LENGTHS = [0, 1, 3, 17, 64, 100_003]
SHAPES = [(0, 0), (0, 5), (5, 0), (1, 1), (1, 37), (37, 1), (7, 13), (301, 259), (3, 40_001)]


@functools.cache
def build(signature, body):
    return compile_text(f"{ALIASES} func.func @main{signature} {{ {body} }}")


def sample(*shape):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(np.float64)


def assert_same(actual, *expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_array_equal(got, wanted, strict=True)


def add_vectors():
    return build("(%x: !V, %y: !V) -> !V", "%0 = dh.add %x, %y : !V  return %0 : !V")


@pytest.mark.parametrize("n", LENGTHS)
def test_elementwise(n):
    assert_same(add_vectors()(sample(n), np.ones(n)), sample(n) + 1)


@pytest.mark.parametrize(("m", "n"), [(4, 3), (4, 1), (0, 1)])
def test_sizes_that_differ(m, n):
    with pytest.raises(ValueError, match=f"{m} != {n}"):
        add_vectors()(sample(m), sample(n))


@pytest.mark.parametrize("shape", SHAPES)
def test_softmax(shape):
    def spread(name):
        return f"""%{name}_column = dh.reshape %{name} to [%m, 1] : !V -> tensor<?x1xf64>
                   %{name}s = dh.broadcast %{name}_column to [%m, %n] : tensor<?x1xf64> -> !M"""

    run = build(
        "(%x: !M) -> !M",
        f"""%m = dh.dim %x, 0 : !M
            %n = dh.dim %x, 1 : !M
            %peak = dh.reduce max %x over [1] : !M -> !V
            {spread("peak")}
            %shifted = dh.sub %x, %peaks : !M
            %e = dh.exp %shifted : !M
            %total = dh.reduce add %e over [1] : !M -> !V
            {spread("total")}
            %result = dh.div %e, %totals : !M
            return %result : !M""",
    )
    x = sample(*shape)
    e = np.exp(x - x.max(1, keepdims=True, initial=-np.inf))
    assert_allclose(run(x)[0], e / e.sum(1, keepdims=True), rtol=1e-13, strict=True)


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2]], ids=str)
def test_reductions(axes):
    kept = f"tensor<{'?x' * (3 - len(axes))}f64>"
    run = build(
        f"(%x: !C) -> ({kept}, {kept})",
        f"""%sum = dh.reduce add %x over {axes} : !C -> {kept}
            %min = dh.reduce min %x over {axes} : !C -> {kept}
            return %sum, %min : {kept}, {kept}""",
    )
    bases = [(0, 2, 3), (1, 1, 1), (1, 5, 33), (3, 2, 20_011), (19, 35, 67)]
    for shape in {order for base in bases for order in itertools.permutations(base)}:
        x = sample(*shape)
        assert_same(run(x), x.sum(tuple(axes)), x.min(tuple(axes), initial=np.inf))


@pytest.mark.parametrize(("element", "dtype"), [("f32", "f4"), ("f64", "f8"), ("i64", "i8")])
def test_dot(element, dtype):
    kind = f"tensor<?x?x?x{element}>"
    run = build(
        f"(%a: {kind}, %b: {kind}) -> {kind}",
        f"%0 = dh.dot %a, %b : ({kind}, {kind}) -> {kind}  return %0 : {kind}",
    )
    sizes = [*itertools.product([0, 1, 3], repeat=4), (2, 7, 19, 33), (1, 130, 600, 70)]
    for batch, m, k, n in sizes:
        a, b = sample(batch, m, k).astype(dtype), sample(batch, k, n).astype(dtype)
        assert_same(run(a, b), a @ b)
    with pytest.raises(ValueError, match="3 != 4"):
        run(np.ones((1, 2, 3), dtype), np.ones((1, 4, 2), dtype))


@pytest.mark.parametrize("shape", SHAPES)
def test_matrix_times_vector(shape):
    run = build(
        "(%a: !M, %x: tensor<?x1xf64>, %y: tensor<1x?xf64>) -> (!M, !M)",
        """%0 = dh.dot %a, %x : (!M, tensor<?x1xf64>) -> !M
           %1 = dh.dot %y, %a : (tensor<1x?xf64>, !M) -> !M
           return %0, %1 : !M, !M""",
    )
    a, x, y = sample(*shape), sample(shape[1], 1), sample(1, shape[0])
    assert_same(run(a, x, y), a @ x, y @ a)


@pytest.mark.parametrize("shape", SHAPES)
def test_reshape_of_a_transpose(shape):
    run = build(
        "(%x: !M) -> (!V, !M)",
        """%m = dh.dim %x, 0 : !M
           %n = dh.dim %x, 1 : !M
           %count = arith.muli %m, %n : index
           %t = dh.transpose %x [1, 0] : !M -> !M
           %flat = dh.reshape %t to [%count] : !M -> !V
           %again = dh.reshape %t to [%m, %n] : !M -> !M
           return %flat, %again : !V, !M""",
    )
    x = sample(*shape)
    assert_same(run(x), x.T.reshape(-1), x.T.reshape(shape))


def take_slice(step):
    return build(
        "(%x: !V, %start: !I, %size: !I) -> !V",
        f"""%i = dh.to_size %start : !I
            %n = dh.to_size %size : !I
            %0 = dh.slice %x [%i] [%n] [{step}] : !V -> !V
            return %0 : !V""",
    )


@pytest.mark.parametrize("step", [1, 4, -1, -3])
def test_slice_is_in_range_or_refused(step):
    x = sample(21)
    for start, size in itertools.product([-1, 0, 1, 9, 20, 21], [0, 1, 5, 21, 22]):
        positions = start + step * np.arange(size)
        if ((positions >= 0) & (positions < len(x))).all():
            assert_same(take_slice(step)(x, start, size), x[positions])
        else:
            with pytest.raises(IndexError, match="out of bounds for an axis of size 21"):
                take_slice(step)(x, start, size)


def test_sizes_that_are_negative_or_wrap_around():
    with pytest.raises(ValueError, match="negative: -2"):
        take_slice(1)(sample(8), 4, -2)
    with pytest.raises(ValueError, match="too big"):
        take_slice(4)(sample(8), 0, 2**62 + 1)
    square = build(
        "(%x: !S, %size: !I) -> !M",
        """%n = dh.to_size %size : !I
           %0 = dh.broadcast %x to [%n, %n] : !S -> !M
           return %0 : !M""",
    )
    assert_same(square(1.0, 3), np.ones((3, 3)))
    with pytest.raises(ValueError, match="too big"):
        square(1.0, 2**32)
    with pytest.raises(MemoryError):
        square(1.0, 2**28)


def test_constant_sizes_that_are_wrong_fail_at_run_time():
    negative = build(
        "() -> !Is", "%n = arith.constant -1 : index  %0 = dh.iota [%n] : !Is  return %0 : !Is"
    )
    with pytest.raises(ValueError, match="negative: -1"):
        negative()
    beyond = build(
        "(%x: tensor<8xf64>, %y: tensor<7xf64>) -> tensor<8xf64>",
        """%i = arith.constant 5 : index
           %0 = dh.update_slice %x [%i] [7] [1] = %y : tensor<8xf64>, tensor<7xf64> -> tensor<8xf64>
           return %0 : tensor<8xf64>""",
    )
    with pytest.raises(IndexError):
        beyond(sample(8), sample(7))


def test_size_divided_by_zero():
    run = build(
        "(%x: !V, %y: !V) -> !Is",
        """%m = dh.dim %x, 0 : !V
           %n = dh.dim %y, 0 : !V
           %count = arith.floordivsi %m, %n : index
           %0 = dh.iota [%count] : !Is
           return %0 : !Is""",
    )
    assert_same(run(sample(7), sample(2)), np.arange(3))
    with pytest.raises(ZeroDivisionError):
        run(sample(7), sample(0))


def test_dynamic_result_that_proves_static():
    run = build(
        "(%x: tensor<3xf64>) -> !V", "%0 = dh.neg %x : (tensor<3xf64>) -> !V  return %0 : !V"
    )
    assert_same(run(sample(3)), -sample(3))


@pytest.mark.parametrize("n", [8, 100_003])
def test_overlapping_move_in_place(n):
    run = build(
        "(%a: !AV, %from: !I, %to: !I, %size: !I) -> !V",
        """%i = dh.to_size %from : !I
           %j = dh.to_size %to : !I
           %n = dh.to_size %size : !I
           %source = dh.slice %a [%i] [%n] [1] : !AV -> !AV
           %target = dh.slice %a [%j] [%n] [1] : !AV -> !AV
           %old = dh.read %target : !AV -> !V
           %moved = dh.read %source : !AV -> !V
           dh.write %moved to %target : !V, !AV
           return %old : !V""",
    )
    for source, target, size in [(0, 1, n - 1), (1, 0, n - 1), (2, 2, 3), (0, 4, 4), (3, 5, 0)]:
        a, expected = sample(n), sample(n)
        expected[target : target + size] = a[source : source + size]
        assert_same([*run(a, source, target, size), a], sample(n)[target : target + size], expected)


@pytest.mark.parametrize("n", [0, 1, 5, 130])
def test_writes_through_views(n):
    run = build(
        "(%a: !AM) -> !V",
        """%n = dh.dim %a, 0 : !AM
           %count = arith.muli %n, %n : index
           %t = dh.transpose %a [1, 0] : !AM -> !AM
           %x = dh.read %a : !AM -> !M
           %y = dh.read %t : !AM -> !M
           %sum = dh.sub %x, %y : !M
           dh.write %sum to %a : !M, !AM
           %flat = dh.reshape %t to [%count] : !AM -> !AV
           %head = dh.slice %flat [0] [%n] [1] : !AV -> !AV
           %d = dh.diagonal %a : !AM -> !AV
           %column = dh.read %head : !AV -> !V
           dh.write %column to %d : !V, !AV
           %old = dh.diagonal %x : !M -> !V
           dh.write %old to %head : !V, !AV
           return %column : !V""",
    )
    a, original = sample(n, n), sample(n, n)
    expected = a - a.T
    column = expected.T.flatten()[:n]
    np.fill_diagonal(expected, column)
    expected[:, :1] = original.diagonal()[:, None]
    assert_same([*run(a), a], column, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_concat(axis):
    run = build(
        "(%x: !M, %y: !M) -> !M",
        f"%0 = dh.concat %x, %y, %x axis {axis} : (!M, !M, !M) -> !M  return %0 : !M",
    )
    for shape, length in itertools.product(SHAPES, [0, 1, 9]):
        x, y = sample(*shape), sample(*((length, shape[1]) if axis == 0 else (shape[0], length)))
        assert_same(run(x, y), np.concatenate([x, y, x], axis))
    with pytest.raises(ValueError, match="differ"):
        run(sample(2, 3), sample(4, 5))


def test_gather_and_scatter():
    run = build(
        "(%x: !M, %i: !Is, %u: !M) -> (!M, !M, !M)",
        """%0 = dh.gather %x[%i] : (!M, !Is) -> !M
           %1 = dh.scatter %x[%i] = %u : (!M, !M, !Is) -> !M
           %2 = dh.scatter add %x[%i] = %u : (!M, !M, !Is) -> !M
           return %0, %1, %2 : !M, !M, !M""",
    )
    for rows, columns, count in itertools.product([1, 6], [0, 1, 19], [0, 1, 1001]):
        x, update = sample(rows, columns), sample(count, columns)
        indices = sample(count).astype(np.int64)
        clamped = indices.clip(0, rows - 1)
        replaced, added = x.copy(), x.copy()
        replaced[clamped] = update
        np.add.at(added, clamped, update)
        assert_same(run(x, indices, update), x[clamped], replaced, added)
    with pytest.raises(IndexError):
        run(sample(0, 2), np.array([0]), sample(1, 2))


def test_check():
    run = build(
        "(%x: !V, %i: !I) -> !S",
        """%n = dh.dim %x, 0 : !V
           %length = dh.from_size %n : !I
           %ok = dh.compare lt, %i, %length : (!I, !I) -> tensor<i1>
           dh.check %ok else "IndexError", "{} is not below {}"(%i, %length)
               : tensor<i1>, !I, !I loc("model.py":12:1)
           %start = dh.to_size %i : !I
           %one = dh.slice %x [%start] [1] [1] : !V -> tensor<1xf64>
           %0 = dh.reshape %one to [] : tensor<1xf64> -> !S
           return %0 : !S""",
    )
    with pytest.raises(IndexError, match=r"(?s)5 is not below 5.*model.py:12"):
        run(sample(5), 5)
    assert run(sample(5), 4)[0] == sample(5)[4]


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a.T, lambda a: a[::-1, ::3], lambda a: a[5:6, ::-1], lambda a: a[:0]],
    ids=["plain", "transposed", "stepped", "one row", "empty"],
)
def test_dynamic_strides(view):
    dynamic = np.iinfo(np.int64).min
    run = build(
        f"(%a: !AM {{dh.strides = array<i64: {dynamic}, {dynamic}>}}) -> (!V, !M)",
        """%x = dh.read %a : !AM -> !M
           %t = dh.transpose %x [1, 0] : !M -> !M
           %gram = dh.dot %x, %t : (!M, !M) -> !M
           %square = dh.mul %x, %x : !M
           dh.write %square to %a : !M, !AM
           %sums = dh.reduce add %square over [1] : !M -> !V
           return %sums, %gram : !V, !M""",
    )
    a, expected, x = sample(41, 70), sample(41, 70), view(sample(41, 70))
    view(expected)[...] = x * x
    assert_same([*run(view(a)), a], (x * x).sum(1), x @ x.T, expected)


def test_random_bits():
    run = build(
        "(%state: tensor<2xi64>, %size: !I) -> (!Is, tensor<3x5xi64>)",
        """%n = dh.to_size %size : !I
           %0 = dh.random_bits [%n] state(%state : tensor<2xi64>) : !Is
           %1 = dh.random_bits [3, 5] state(%state : tensor<2xi64>) : tensor<3x5xi64>
           return %0, %1 : !Is, tensor<3x5xi64>""",
    )
    count = 100_003
    bits, matrix = run(np.array([7, 0]), count)
    assert_array_equal(matrix.ravel(), bits[:15])
    assert_array_equal(run(np.array([7, 0]), 33)[0], bits[:33])
    others = [run(np.array(state), count)[0] for state in ([7, 1], [8, 0])]
    assert len(np.unique([bits, *others])) == 3 * count
    assert_allclose((bits[:, None] >> np.arange(64) & 1).mean(0), 0.5, atol=0.01)


def test_composite_with_aliased_operands():
    run = build(
        "(%a: !AV, %x: !V) -> !V",
        """%n = dh.dim %x, 0 : !V
           %head = dh.slice %a [0] [%n] [1] : !AV -> !AV
           %tail = dh.slice %a [1] [%n] [1] : !AV -> !AV
           %0 = dh.composite "f"(%head, %tail, %x) : (!AV, !AV, !V) -> !V {
           ^body(%p: !AV, %q: !AV, %y: !V):
             dh.write %y to %p : !V, !AV
             %seen = dh.read %q : !AV -> !V
             dh.yield %seen : !V
           }
           return %0 : !V""",
    )
    a = np.zeros(4)
    assert_same([*run(a, np.array([1.0, 2, 3])), a], [2.0, 3, 0], [1.0, 2, 3, 0])
