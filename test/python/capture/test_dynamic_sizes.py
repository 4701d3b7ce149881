"""When sizes become symbolic, and what is then guarded."""

import math

import numpy as np
import pytest
from scenarios import assert_same, outcome, traces, vector

import downhaul as dh


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def matrix(rows, columns, order="C"):
    return np.asarray(np.sin(vector(rows * columns)).reshape(rows, columns), order=order)


@pytest.mark.parametrize(("dynamic", "count"), [(None, 2), (True, 1), (False, 6)])
def test_number_of_traces(dynamic, count):
    f = dh.jit(softmax, dynamic=dynamic)
    with traces(count):
        for size in (4, 7, 100, 2, 33, 1, 4):
            assert_same(f(matrix(4, size)), softmax(matrix(4, size)))


def test_only_the_size_that_changed_is_symbolic():
    f = dh.jit(lambda x: x + 1)
    with traces(2):
        for rows in (2, 3, 4):
            assert_same(f(matrix(rows, 5)), matrix(rows, 5) + 1)
    with traces(1):
        for shape in ((4, 6), (9, 2), (0, 3)):
            assert_same(f(matrix(*shape)), matrix(*shape) + 1)


def test_size_of_one_gets_its_own_code():
    f = dh.jit(lambda x, w: x @ w)
    with traces(3):
        for rows in (5, 1, 6, 1, 7):
            assert_same(f(matrix(rows, 3), matrix(3, 3)), matrix(rows, 3) @ matrix(3, 3))


def test_equal_sizes_are_not_assumed_to_stay_equal():
    f = dh.jit(lambda x, y: (x.T + 1, y * 2), dynamic=True)
    with traces(1):
        for rows, columns, size in ((3, 3, 3), (2, 5, 7), (1, 0, 1)):
            x, y = matrix(rows, columns), vector(size)
            assert_same(f(x, y), (x.T + 1, y * 2))


def test_broadcasting():
    f = dh.jit(lambda x, y: x + y, dynamic=True)
    for a, b in ((4, 4), (4, 1), (1, 4), (5, 5), (1, 1)):
        assert_same(f(vector(a), vector(b)), vector(a) + vector(b))
    with pytest.raises(ValueError, match=r"float64\[4\] with float64\[3\]"):
        f(vector(4), vector(3))


@pytest.mark.parametrize("dynamic", [None, True])
def test_layout_dtype_and_rank_are_still_guarded(dynamic):
    def add(x):
        x += x.shape[0]
        return x * 2

    f = dh.jit(add, dynamic=dynamic)
    for make in (
        *(lambda: matrix(2, 3), lambda: matrix(3, 4), lambda: matrix(4, 5, "F")),
        *(lambda: matrix(6, 2, "F"), lambda: matrix(3, 8)[:, ::2], lambda: vector(4)),
        *(lambda: matrix(3, 4).astype(np.float32), lambda: np.broadcast_to(matrix(3, 4), (3, 4))),
    ):
        ours, theirs = make(), make()
        assert_same((outcome(f, ours), ours), (outcome(add, theirs), theirs))


def test_sizes_as_numbers():
    def describe(x):
        n = len(x)
        return x / math.sqrt(n), x.shape, {"half": x.size // 2}, n / 4, float(n), type(n), [n * 2.0]

    f = dh.jit(describe, dynamic=True)
    with traces(1):
        for size in (3, 8, 5):
            assert_same(f(matrix(size, 2)), describe(matrix(size, 2)))


def test_size_whose_value_is_needed_is_guarded():
    table = {2: 10.0, 3: 20.0}
    for function in (
        lambda x: sum(row for row in x),
        lambda x: x * table[len(x)],
        lambda x: x + np.random.default_rng(0).normal(size=x.shape),
    ):
        f = dh.jit(function, dynamic=True)
        with traces(2):
            for size in (2, 3, 2):
                assert_same(f(vector(size)), function(vector(size)))


def test_views_of_symbolic_size():
    def views(a):
        b = a * 2
        return a[1:, ::-1], a.T, a[-1], b, b[1:].T, b[-1, 1:]

    f = dh.jit(views, dynamic=True)
    with traces(1):
        for shape in ((3, 4), (5, 3), (4, 9)):
            a = matrix(*shape)
            results, expected = f(a), views(a)
            assert_same(results, expected)
            assert [each.strides for each in results] == [each.strides for each in expected]
            assert np.shares_memory(results[0], a)
            assert np.shares_memory(results[3], results[4])


def test_overlap_is_still_noticed():
    def step(x, y):
        x += 1
        return y * 2

    f = dh.jit(step, dynamic=True)
    for first, second in ((0, 6), (0, 1), (6, 0), (1, 0), (0, 0)):
        for size in (3, 0, 4):
            ours, theirs = vector(12), vector(12)
            result = f(ours[first : first + size], ours[second : second + size])
            expected = step(theirs[first : first + size], theirs[second : second + size])
            assert_same((result, ours), (expected, theirs))


def test_int_that_serves_as_a_size():
    def attend(cache, position):
        cache[position] = position
        return softmax(cache[: position + 1]).sum() + np.ones(position).sum(), cache[:position]

    f, ours, theirs = dh.jit(attend), np.zeros(16), np.zeros(16)
    with traces(2):
        for position in range(2, 12):
            assert_same(f(ours, position), attend(theirs, position))
    for position in (-3, 0, 15, 16):
        assert_same(outcome(f, vector(16), position), outcome(attend, vector(16), position))


def test_growing_state():
    def extend(state, x):
        state["seen"] = np.concatenate([state["seen"], x])
        return state["seen"].mean()

    f, ours, theirs = dh.jit(extend), {"seen": vector(2)}, {"seen": vector(2)}
    with traces(2):
        for _ in range(6):
            assert_same((f(ours, vector()), ours), (extend(theirs, vector()), theirs))


def test_graph_with_symbolic_sizes():
    graph = dh.trace(softmax, matrix(2, 3), dynamic=True)
    assert "tensor<?x?xf64>" in str(graph)
    assert graph.inputs[0].meta[:5] == ((-1, -1), np.float64, False, None, "contiguous")
    assert_same(graph.compile()(matrix(5, 9)), softmax(matrix(5, 9)))
