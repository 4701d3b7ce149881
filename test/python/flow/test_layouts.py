"""Layouts and identities that depend on the trip or the branch."""

import copy

import numpy as np
import pytest
from plainly import like_python, vector

import downhaul as dh

M = vector(16).reshape(4, 4)


def _with_gaps(y):
    return np.repeat(y, 2, axis=1)[:, ::2]


@pytest.mark.parametrize(
    ("following", "flatten"),
    [
        (_with_gaps, np.ravel),
        (lambda y: (y * 1).T, lambda y: y.reshape(-1)),
        (lambda y: (y * 1).T, np.ascontiguousarray),
    ],
)
def test_a_view_on_some_trips(following, flatten):
    def run(m):
        y = m * 1
        for _ in range(17):
            flatten(y)[1] += 1
            y = following(y)
        return y + 0

    np.testing.assert_array_equal(dh.jit(run)(M), run(M))


@like_python((M,), loops=["^unrolled: later"])
def test_a_layout_that_shows_after_the_loop(m):
    for _ in range(21):
        m = (m + 1).T
    doubled = m * 2
    doubled.ravel()[1] = 0
    return doubled + 0, m.ravel("K")


@like_python((M,), (-M,), loops=["^kept"], traces=1)
def test_a_layout_that_does_not_show(m):
    for _ in range(21):
        m = (m + 1).T
    chosen = m * 2 if m[0, 0] > 0 else m.T * 2
    flat = (chosen + 1).reshape(-1)
    flat[1] = 0
    chosen.reshape(4, 2, 2)[0] = 5
    return flat, chosen.ravel().sum()


@pytest.mark.parametrize(
    "use", [lambda y: y.ravel().fill(0), lambda y: y.reshape(-1).fill(0), lambda y: y.flatten("K")]
)
def test_a_layout_that_only_the_run_knows_is_refused(use):
    def run(m):
        chosen = m * 2 if m[0, 0] > 0 else m.T * 2
        use(chosen)
        return chosen

    with pytest.raises(dh.UnsupportedError, match=r"(?s)is decided by.*test_layouts.py"):
        dh.jit(run)(M)


@like_python((vector(), vector()), loops=["`id`", "`id`", "^kept$", "iterates over a list"])
def test_the_ids_of_carried_arrays(u, v):
    first, count = id(u), 0
    for _ in range(17):
        u, v = v, u
        u += id(u) == first
    last = id(u)
    for _ in range(17):
        older, u = u, u + 1
        count += id(u) != last and id(older) == last
        last = id(u)
    for _ in range(17):
        u, v = copy.deepcopy([v, u + 1])
    return count, u
