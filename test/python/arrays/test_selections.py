"""Sizes that depend on data. `selections.txt` compares each function with eager."""

from itertools import product

import numpy as np
import pytest
from eager import assert_matches_eager

import downhaul as dh

MASKS = [[0, 0, 0, 0], [0, 0, 1, 0], [1, 0, 1, 0], [1, 1, 1, 1]]


def test_one_compile_serves_every_count():
    def f(x, mask):
        picked = x[mask]
        x[mask] = picked[::-1]
        return picked, picked[1:], len(picked), np.unique(picked // 2), x[:, None][mask].T

    compiled, before = dh.jit(f), dh.stats()["compiles"]
    for mask in MASKS:
        assert_matches_eager(f, lambda m=mask: (np.arange(4), np.array(m, bool)), compiled)
    assert dh.stats()["compiles"] == before + 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_large_selections(dynamic):
    def f(x):
        return x[x > 0], np.nonzero(x > 2), np.unique(x, return_counts=True), x[x[:, 0] > 0]

    compiled = dh.jit(f, dynamic=dynamic)
    for shape in [(700, 301), (1, 1), (0, 5), (33, 65)]:
        assert_matches_eager(
            f, lambda s=shape: (np.random.default_rng(0).integers(-5, 6, s),), compiled
        )


def test_a_selection_of_one_element_broadcasts():
    def f(x, first, second):
        total = x[first] + x[second] * np.ones((2, 1))
        return total, np.where(x[first] > 1, x[second], 0)

    compiled = dh.jit(f)
    for first, second in product(MASKS, repeat=2):
        arguments = np.arange(4), np.array(first, bool), np.array(second, bool)
        if sum(first) == sum(second) or 1 in (sum(first), sum(second)):
            assert_matches_eager(f, lambda given=arguments: given, compiled)
        else:
            with pytest.raises(ValueError, match="cannot broadcast"):
                compiled(*arguments)


def test_the_mean_of_nothing_is_nan():
    mean = dh.jit(lambda x: x[x > 0].mean())
    assert np.isnan(mean(-np.ones(3)))
    assert mean(np.array([1.0, -5, 2])) == 1.5


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[x > 0] + x[x < 0], ValueError, "cannot broadcast size 3 to size 2"),
        (lambda x: x[x > 0] @ np.ones(3), ValueError, "must be equal here"),
        (lambda x: x[x > 5].max(), ValueError, "at least one element"),
        (lambda x: x[x > 5].argmin(), ValueError, "at least one element"),
        (lambda x: x[x > 0][2], IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        (lambda x: x.__setitem__(x > 0, np.ones(3)), ValueError, "cannot broadcast size 3"),
        (lambda x: np.zeros(x.min()), ValueError, "negative dimensions"),
        (lambda x: np.repeat(x, x), ValueError, "negative"),
        (lambda x: np.repeat(x, abs(x) * 0 + 2**62), ValueError, "too big"),
        (lambda x: np.compress(x != 0, x[:2]), IndexError, "out of bounds"),
    ],
)
def test_what_cannot_be_proved_is_checked_at_run_time(function, error, message):
    fine, bad = np.array([1, 2, 3, -1, -2, -3]), np.array([1, 2, 0, -1, -2, -3])
    with pytest.raises(error):
        function(bad.copy())
    compiled = dh.trace(function, fine).compile()
    with pytest.raises(error, match=message) as caught:
        compiled(bad)
    assert f"test_selections.py:{function.__code__.co_firstlineno}" in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x, -x)[len(x[x > 0])],
        lambda x: x if x[x > 0].shape == x[x < 0].shape else -x,
        lambda x: [2 * each for each in x[x > 0]],
        lambda x: np.squeeze(x[x > 0]),
    ],
)
def test_python_cannot_know_a_count(function):
    with pytest.raises(dh.TraceError, match="known only at run time"):
        dh.jit(function)(np.arange(-2, 3))


def optimised(function, *arguments):
    graph = dh.trace(function, *arguments).run_passes("dh-graph-pipeline")
    return {node.name for node in graph.nodes}


def escape_step(z, c, alive):
    z[alive] = z[alive] ** 2 + c[alive]
    alive[alive] = abs(z[alive]) < 2


def accumulate(z, c, alive):
    z[z > 0] += np.sqrt(c[z > 0])


@pytest.mark.parametrize(
    "function", [escape_step, accumulate, lambda z, c, alive: (z[alive] - c[alive]).var()]
)
def test_a_selection_that_is_written_back_or_reduced_becomes_a_select(function):
    names = optimised(function, np.ones((4, 5)), np.ones((4, 5)), np.ones((4, 5), bool))
    assert "dh.select" in names
    assert not names & {"dh.cumulative", "dh.gather", "dh.scatter"}


def test_a_selection_under_another_mask_does_not():
    def f(x, y):
        x[x > 0] = y[y > 0]

    assert "dh.scatter" in optimised(f, np.ones(3), np.ones(3))
    assert_matches_eager(f, lambda: (np.array([1, 2, -3]), np.array([-4, 5, 6])))


@pytest.mark.parametrize(
    "function", [lambda x: x[x[:, 0] > 0, [0, 1]], lambda x: x[x[:, 0] > 0, x[0] > 0]]
)
def test_indices_whose_counts_turn_out_to_differ(function):
    for each in function, dh.jit(function):
        with pytest.raises(IndexError, match="broadcast"):
            each(np.ones((3, 2)))
