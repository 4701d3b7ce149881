"""Sorting on the GPU. Keys repeat, so that an order which is not stable shows."""

import numpy as np
import pytest

import downhaul as dh


def order(x):
    return np.argsort(x, kind="stable")


@pytest.fixture(scope="module")
def any_shape():
    return dh.jit(order, target="cuda", dynamic=True)


def keys(shape):
    limits = np.iinfo(np.int64)
    rng = np.random.default_rng(0)
    choices = [limits.min, limits.max, *rng.integers(limits.min, limits.max, shape[-1] // 4)]
    return rng.choice(choices, shape)


@pytest.mark.parametrize(
    "shape", [(1100, 2), (300, 7), (5, 513), (2, 2048), (2, 2049), (2, 4500), (3, 0), (0, 9)]
)
def test_symbolic_sizes(any_shape, shape):
    x = keys(shape)
    np.testing.assert_array_equal(any_shape(x), order(x))


@pytest.mark.parametrize("shape", [(3, 1), (70, 33), (8300,)])
def test_static_sizes(shape):
    x = keys(shape)
    np.testing.assert_array_equal(dh.jit(order, target="cuda")(x), order(x))


def test_runs_that_do_not_interleave(any_shape):
    rising = np.arange(4200)
    x = np.stack([rising, -rising, 0 * rising])
    np.testing.assert_array_equal(any_shape(x), order(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_along_another_axis(dtype):
    specials = [np.nan, -np.nan, -np.inf, np.inf, 0.0, -0.0, 1.5, -2.0]
    x = np.random.default_rng(0).choice(specials, (50, 6)).astype(dtype)

    def both(x):
        return np.sort(x, axis=0), np.argsort(x, axis=0, kind="stable")

    for ours, theirs in zip(dh.jit(both, target="cuda")(x), both(x), strict=True):
        np.testing.assert_array_equal(ours, theirs)
