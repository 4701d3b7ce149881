"""Sizes at which the CPU folds short axes, transposes, reads in streams, selects or forwards."""

import numpy as np
import pytest
from test_schedules import assert_same, whole_numbers

import downhaul as dh

pytestmark = pytest.mark.usefixtures("three_threads")


@pytest.mark.parametrize(
    ("width", "dtype"), [(2, np.float64), (3, np.float32), (10, np.int32), (3, np.uint8)]
)
def test_short_last_axes(width, dtype):
    def points(x, planes, row):
        moved = x.copy()
        moved *= row
        return (
            moved,
            x[:, ::-1] + x[:, :1] + planes.T,
            np.where(x > 0, np.arange(width) + np.arange(len(x))[:, None], 7),
            x.sum(0),
            (x * planes[0, :, None]).max(0),
            np.stack([planes[1], planes[0], -planes[1]], -1),
        )

    shapes = [(12_347, width), (width, 12_347), (width,)]
    assert_same(points, *(whole_numbers(shape, dtype) for shape in shapes))


@pytest.mark.parametrize("dynamic", [False, True])
def test_tails_store_nothing_past_their_end(dynamic):
    def fill(*arrays):
        for x in arrays:
            x[:, 1:-1] += 1

    arrays = [np.zeros((3, width), np.float32) for width in range(3, 19)]
    expected = [x.copy() for x in arrays]
    fill(*expected)
    compiled = dh.jit(fill, dynamic=dynamic)
    for some in [[x] for x in arrays] if dynamic else [arrays]:
        compiled(*some)
    np.testing.assert_equal(arrays, expected)


def test_transpositions_with_edges():
    dtypes = [bool, np.int16, np.float32, np.float64]
    assert_same(
        lambda *xs: [*(x.T.copy() for x in xs), np.ascontiguousarray(xs[2].T + xs[3].T)],
        *(whole_numbers((133, 71), dtype) for dtype in dtypes),
    )


def test_maps_in_streams():
    def double(x, rows):
        x += x
        rows += rows[0].copy()
        return x, rows

    assert_same(double, *(whole_numbers(shape, np.float32) for shape in [600_011, (1001, 601)]))


@pytest.mark.parametrize(("dtype", "few"), [(np.float32, 1), (np.float64, 3)])
def test_thin_products_of_large_matrices(dtype, few):
    def products(a, left, right):
        return left @ a, a.T @ left.T, a @ right + 1, right.T @ a.T

    shapes = [(1031, 301), (few, 1031), (301, few)]
    assert_same(products, *(whole_numbers(shape, dtype) for shape in shapes))


def test_stolen_tasks_run_once():
    compiled = dh.jit(lambda x: np.add(x, np.sign(np.exp(x)), out=x))
    x = np.zeros(400_003)
    for _ in range(20):
        compiled(x)
    np.testing.assert_array_equal(x, 20)


def test_parts_of_a_sort():
    def parts(x):
        order = np.argsort(x, kind="stable")
        quantiles = [np.percentile(x, q, -1, method="higher") for q in (0, 37.5, 100)]
        largest = np.argsort(-x, kind="stable")[:, ::-1][:, :5]
        return order[:, 700:1300:7] + 0, largest + 0, np.median(x, -1), *quantiles

    compiled, generator = dh.jit(parts), np.random.default_rng(0)
    noise = generator.normal(size=(3, 3000))
    # These differ only below the bits that are sorted first, and have runs of equals.
    close = np.sign(noise) + generator.integers(0, 40, noise.shape) * 2.0**-52
    with_nan = np.where(noise > 3.3, np.nan, noise)
    for x in (noise, close, with_nan, np.sort(noise), np.ones_like(noise)):
        np.testing.assert_equal(compiled(x), parts(x))


def test_threads_share_a_long_sort():
    x = np.random.default_rng(0).normal(size=40_001).round(3)
    assert_same(lambda x: [np.argsort(x, kind="stable")], x)


def test_extremes_of_long_axes():
    x = whole_numbers((5, 20_011), np.float32)
    x[1, -1], x[2, [9000, 20_009]], x[3, [700, 15_000]], x[4] = 9, 9, np.nan, -np.inf
    assert_same(lambda x: (x.argmax(-1), x.argmin(-1), x[1].argmax()), x)


def test_long_masks():
    def picked(x, mask):
        return x[mask], np.flatnonzero(mask)

    compiled, x = dh.jit(picked), np.random.default_rng(0).random(140_001)
    for mask in (x < 0, x < 0.001, x < 0.5, x < 1, np.arange(len(x)) == len(x) - 1):
        np.testing.assert_equal(compiled(x, mask), picked(x, mask))


def test_rolls_are_read_in_place_until_their_source_changes():
    def rolls(u, v):
        around = (
            np.roll(u, 1, 0) + np.roll(u, -2, 0) + np.roll(u, 1, 1) - np.roll(u, (1, 3), (0, 1))
        )
        before, kept = np.roll(v, 5, 1), np.roll(u, 100, 0)
        v[3] = 9
        u += np.roll(u, 1, 1)
        return around, before * 2, kept * 2, kept, u

    assert_same(rolls, *(whole_numbers((301, 257), np.float32, seed) for seed in (0, 1)))
