"""Sizes at which the back end changes strategy: tiles, tails, threads and split reductions."""

import itertools
import re

import numpy as np
import pytest

import downhaul as dh


def whole_numbers(shape, dtype, seed=0):
    """Small enough that every order of summation gives exactly the same result."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def assert_same(function, *arguments):
    expected = function(*(array.copy("K") for array in arguments))
    for got, want in zip(dh.jit(function)(*arguments), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


pytestmark = pytest.mark.usefixtures("three_threads")


PRODUCTS = [
    *itertools.product([2, 5, 13], [3, 17, 67], [5, 259]),
    (1, 700, 300),
    (700, 1, 300),
    (6, 16, 256),
    (131, 530, 515),
    (600, 20, 40),
]
LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: np.asfortranarray(x),
    "strided": lambda x: x.repeat(2, -1)[..., ::-1, ::-2],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matrix_products(layout, dtype):
    operands = []
    for m, n, k in PRODUCTS:
        operands += [whole_numbers((m, k), dtype, 1), whole_numbers((k, n), dtype, 2)]
    for left, right in [((3, 2, 9, 20), (3, 1, 20, 33)), ((4, 9, 20), (20, 33))]:
        operands += [whole_numbers(left, dtype, 3), whole_numbers(right, dtype, 4)]
    assert_same(
        lambda *xs: [a @ b for a, b in zip(xs[::2], xs[1::2], strict=True)],
        *map(LAYOUTS[layout], operands),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    "shape", [(100_003,), (3, 40_001), (40_001, 3), (301, 2111), (37, 9, 130), (5000, 100)]
)
def test_reductions_over_each_axis(shape, dtype):
    def reductions(x):
        axes = [None, *range(x.ndim), (0, -1)][: 2 * x.ndim]
        return [
            result
            for axis in axes
            for result in (x.sum(axis), x - x.max(axis, keepdims=True), (x > 2).any(axis))
        ]

    assert_same(reductions, whole_numbers(shape, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("shape", [(7,), (30_001,), (131, 300), (5, 43, 37)])
def test_running_results_and_sorts(shape, dtype):
    def scans(x):
        return [
            result
            for axis in range(x.ndim)
            for result in (
                np.cumsum(x, axis) - x.sum(axis, keepdims=True),
                np.maximum.accumulate(x, axis),
                np.argsort(x * 12345, axis, kind="stable"),
            )
        ]

    x = whole_numbers(shape, dtype)
    if x.dtype.kind == "f":
        x.flat[-6:] = [np.nan, -0.0, np.inf, -np.nan, -np.inf, 0.0]
    with np.errstate(invalid="ignore"):
        assert_same(scans, x)


def test_sorts_of_keys_that_differ_in_any_digit():
    generator = np.random.default_rng(0)
    clusters = sum(generator.integers(-2, 2, 20_000) << shift for shift in (0, 9, 25, 40, 61))
    reals = generator.normal(size=(3, 3000))
    assert_same(lambda *xs: [np.argsort(x, kind="stable") for x in xs], clusters, reals)


def test_slices_of_many_sizes_share_kernels():
    def eliminate(a):
        for k in range(len(a) - 1):
            a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
            a[k + 1 :] %= 5
        return [a]

    def kernels(size):
        return dh.trace(eliminate, np.ones((size, size))).compile().stages["kernels"]

    assert_same(eliminate, whole_numbers((90, 90), np.float64))
    assert kernels(360).count("dhk.kernel") <= kernels(180).count("dhk.kernel") + 6


def test_a_long_chain_is_cut_without_repeating_work():
    def orbit(x, y):
        # A loop over a list is unrolled.
        for _ in [None] * 100:
            radius = np.sqrt(x * x + y * y)
            x, y = (x - y) / radius, (x + y) / radius
        return [x]

    x = np.linspace(1, 2, 5000)
    text = dh.trace(orbit, x, x + 1).compile().stages["kernels"]
    bodies = dict(re.findall(r"dhk.kernel (@\w+)(.*?)\n  }", text, re.DOTALL))
    assert sum(bodies[name].count("sqrt") for name in re.findall(r"launch (@\w+)", text)) == 100
    np.testing.assert_allclose(dh.jit(orbit)(x, x + 1), orbit(x, x + 1), atol=1e-12)


@pytest.mark.parametrize("shape", [(67, 67), (256, 256), (3, 130, 130)])
def test_transposing_loops(shape):
    def transposes(x):
        x += x.swapaxes(-1, -2)
        return x, np.ascontiguousarray(x.T), x[..., ::-1] * x.swapaxes(-1, -2)

    assert_same(transposes, whole_numbers(shape, np.float32))


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_stencils_end_in_their_argument(steps):
    def smooth(u):
        for _ in range(steps):
            u[1:-1, 2:-1] = u[:-2, 2:-1] + u[2:, 1:-2] - u[1:-1, 3:]
        return [u]

    assert_same(smooth, whole_numbers((203, 171), np.float64))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_sums_are_as_accurate_as_numpys(dtype):
    x = np.full(3_000_001, 0.1, dtype)
    exact = np.longdouble(x[0]) * x.size
    error = abs(dh.jit(np.sum)(x) - exact)
    assert error <= max(abs(x.sum() - exact), np.spacing(dtype(exact)))
    x[12345] = np.inf
    assert dh.jit(np.sum)(x) == np.inf


def test_results_do_not_depend_on_the_thread_count():
    x = np.random.default_rng(0).normal(size=(700, 900)).astype(np.float32)
    compiled = dh.jit(lambda x: (np.exp(x).sum(), x.sum(0), x.sum(1), x @ x.T))
    several = compiled(x)
    dh.set_num_threads(1)
    for alone, shared in zip(compiled(x), several, strict=True):
        np.testing.assert_array_equal(alone, shared)


def test_a_recomputed_product_rounds_alike_everywhere():
    # If one copy of x * scale were fused into the subtraction, exp would see its rounding error.
    def shifted(x, scale):
        return [np.exp(x * scale - (x * scale).max(-1, keepdims=True)).max(-1)]

    x = np.random.default_rng(0).normal(size=(40, 100)).astype(np.float32) * 1e30
    assert_same(shifted, x, np.array(0.3, np.float32))


def test_a_failed_allocation_is_a_memory_error():
    with pytest.raises(MemoryError, match="unable to allocate"):
        dh.jit(lambda x: np.zeros((2**25, 2**25)) + x)(np.ones(1))
