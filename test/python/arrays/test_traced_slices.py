"""Slices whose bounds depend on a loop's index, against the same loops in plain Python."""

import itertools
import re

import numpy as np
import pytest
from eager import assert_matches_eager

import downhaul as dh

BOUNDS = ["", "i", "i + 3", "i - 2", "-i", "-i - 1", "7 - i", "2 * i", "2", "-2"]


def matrix(n):
    return np.random.default_rng(0).normal(size=(n, n)) + n * np.eye(n)


def test_every_pair_of_bounds_clips_as_in_numpy():
    slices = [f"{a}:{b}:{step}" for a, b in itertools.product(BOUNDS, BOUNDS) for step in (1, -2)]
    sample = np.random.default_rng(0).choice([each for each in slices if "i" in each], 40, False)
    sums = ", ".join(f"x[{each}].sum()" for each in sample)
    namespace = {"np": np, "dh": dh}
    exec(
        "def g(x, out):\n"
        f"    def body(i, _): out[i] = np.array([{sums}])\n"
        "    dh.fori_loop(0, 9, body, None)",
        namespace,
    )
    assert_matches_eager(namespace["g"], lambda: (2 ** np.arange(7), np.zeros((9, 40), int)))


def batches(x, y, size):
    def step(batch, w):
        rows, wanted = x[batch * size : (batch + 1) * size], y[batch * size : (batch + 1) * size]
        wanted -= (rows @ w - wanted).mean()
        return w - 0.01 * rows.T @ (rows @ w - wanted) / len(rows)

    return dh.fori_loop(0, -(-len(x) // size), step, np.zeros(x.shape[1]))


def test_the_last_batch_is_short():
    compiled = dh.jit(batches)
    for size in (4, 5, 3):
        assert_matches_eager(batches, lambda n=size: (matrix(10), np.arange(10.0), n), compiled)


def test_a_window_that_plainly_fits_has_a_static_length():
    def total(x, n):
        return dh.fori_loop(0, n, lambda i, t: t + x[2 * i : 2 * i + 4].sum(), 0.0)

    assert "?x" not in str(dh.trace(total, np.ones(10), 4))
    assert "?x" in str(dh.trace(total, np.ones(10), 5))
    compiled = dh.jit(total)
    assert [compiled(np.ones(10), n) for n in (4, 5, 0, 9)] == [16, 18, 0, 18]


def test_a_window_whose_length_is_needed_is_checked():
    @dh.jit
    def last(x, starts):
        return dh.scan(lambda _, i: (None, np.fft.fft(x[i : i + 2])), None, starts)[1]

    assert last(np.arange(4.0), np.array([0, 2])).tolist() == [[1, -1], [5, -1]]
    with pytest.raises(IndexError, match=r"(?s)slice 3:5 is clipped.*dh.scan"):
        last(np.arange(4.0), np.array([0, 3]))


def factorisations(a, lower, x):
    n = len(a)

    def cholesky(i, _):
        lower[i, i] = np.sqrt(a[i, i] - lower[i, :i] @ lower[i, :i])
        lower[i + 1 :, i] = (a[i + 1 :, i] - lower[i + 1 :, :i] @ lower[i, :i]) / lower[i, i]

    def lu(k, _):
        below = a[k + 1 : n, k].copy()
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        x[k + 1 :] -= below * x[k] / n

    def solve(i, _):
        x[i] -= a[i, :i] @ x[:i]

    for body in (cholesky, lu, solve):
        dh.fori_loop(0, n, body, None)


def test_factorisations_work_in_place():
    def arguments():
        return matrix(37), np.zeros((37, 37)), np.ones(37)

    compiled = dh.trace(factorisations, *arguments()).compile()
    assert_matches_eager(factorisations, arguments, compiled)
    assert not re.search("dh.gather|cannot broadcast", compiled.stages["input"])
    assert not re.search(rf"\b{37 * 37}\b|\[37, 37\]|dhk.swap", compiled.stages["kernels"])


def test_rolls_and_differences_of_any_length():
    def moments(x, out):
        def body(i, _):
            v, weights = x[:i], np.arange(i)
            rolled = np.roll(v, 2), np.roll(v, -i - 1), np.fft.fftshift(v), np.roll(x, i)[:i]
            out[i] = np.array([*(each @ weights for each in rolled), (v[1:] - v[:-1]).sum()])

        dh.fori_loop(0, 7, body, None)

    assert_matches_eager(moments, lambda: (3 ** np.arange(6), np.zeros((7, 5), int)))
