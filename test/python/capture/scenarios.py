"""Runs a little program twice, with `dh.jit` and without, and compares what it observes."""

import copy
import math
from contextlib import contextmanager

import numpy as np

import downhaul as dh


def as_eager(scenario):
    """Makes a test of a generator that takes `jit` and yields values."""

    def observe(jit):
        return [copy.deepcopy(value) for value in scenario(jit)]

    def test():
        expected = observe(lambda function, **options: function)
        assert expected
        assert_same(observe(dh.jit), expected)

    test.__name__ = scenario.__name__
    return test


def assert_same(actual, expected):
    assert type(actual).__name__ == type(expected).__name__
    if isinstance(expected, np.ndarray | np.generic):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)
    elif isinstance(expected, float):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)
        assert expected != 0 or math.copysign(1, actual) == math.copysign(1, expected)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(vars(actual), vars(expected))
    else:
        assert actual == expected


@contextmanager
def traces(count):
    """Asserts how often the block traces."""
    before = dh.stats()["traces"]
    yield
    assert dh.stats()["traces"] - before == count


def outcome(function, *args):
    """What a call returns, or the type of what it raises."""
    try:
        return function(*args)
    except Exception as error:
        return ValueError if isinstance(error, dh.ShapeError) else type(error)


def vector(size=3):
    return np.arange(1.0, size + 1)
