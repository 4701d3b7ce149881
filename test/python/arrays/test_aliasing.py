"""Views see writes, copies do not, and results share memory exactly where eager's do."""

import numpy as np
import pytest
from eager import assert_matches_eager

import downhaul as dh


@pytest.mark.parametrize("size", [6, 100_000])
def test_source_is_read_before_it_is_overwritten(size):
    @dh.jit
    def shift(a, b):
        a[1:] = a[:-1]
        b[:-1] = b[1:]

    a, b = np.arange(size), np.arange(size)
    shift(a, b)
    assert a.tolist() == [0, *range(size - 1)]
    assert b.tolist() == [*range(1, size), size - 1]


@pytest.mark.parametrize("size", [3, 320])
def test_adding_its_own_transpose(size):
    def symmetrize(a):
        a += a.T

    assert_matches_eager(
        symmetrize, lambda: (np.arange(size * size, dtype=float).reshape(size, -1),)
    )


def test_overlapping_arguments_do_not_reuse_code_for_separate_ones():
    @dh.jit
    def f(x, y):
        x += 1
        return y * 2

    assert f(np.zeros(3), np.zeros(3)).tolist() == [0, 0, 0]
    a = np.zeros(4)
    assert f(a[:3], a[1:4]).tolist() == [2, 2, 0]
    assert a.tolist() == [1, 1, 1, 0]


def test_an_earlier_view_sees_a_write():
    @dh.jit
    def f(a):
        v = a.T[::2]
        a[0, 0] = 7
        return v.sum()

    assert f(np.ones((3, 3))) == 12


def test_a_returned_view_writes_to_the_argument():
    a = np.zeros(3)
    dh.jit(lambda a: a[1:])(a)[0] = 5
    assert a.tolist() == [0, 5, 0]


@pytest.mark.parametrize(("transposes", "first"), [(True, 0), (False, 9)])
def test_reshape_copies_only_where_eager_does(transposes, first):
    @dh.jit
    def f(a):
        b = (a.T if transposes else a).reshape(-1)
        b[0] = 9

    a = np.zeros((2, 3))
    f(a)
    assert a[0, 0] == first


def test_equal_results_are_separate_arrays():
    first, second = dh.jit(lambda x: (np.exp(x), np.exp(x)))(np.zeros(2))
    first[0] = 5
    assert second.tolist() == [1, 1]


def test_equal_new_arrays_are_separate():
    @dh.jit
    def f(x):
        a = np.zeros(3)
        b = np.zeros(3)
        a += x
        return a, b

    assert [result.tolist() for result in f(np.ones(3))] == [[1, 1, 1], [0, 0, 0]]


def test_reads_are_not_merged_across_a_write():
    @dh.jit
    def f(x):
        s = x.sum()
        x[0] = 5
        return s, x.sum()

    assert f(np.ones(3)) == (3, 7)


def test_a_long_chain_of_views():
    def f(a):
        tail = a
        for _ in range(1100):
            tail = tail[1:]
        tail += 1
        return tail

    assert_matches_eager(f, lambda: (np.zeros(1103),))


def test_an_object_that_converts_itself_shares_its_array():
    class Box:
        def __init__(self, contents):
            self.contents = contents

        def __array__(self, dtype=None, copy=None):
            return self.contents

    def f(a):
        np.asarray(Box(a))[0] = 5
        return a * Box(a)

    assert_matches_eager(f, lambda: (np.ones(3),))


def op_names(function, *arguments):
    lines = str(dh.trace(function, *arguments)).splitlines()
    return [word for line in lines for word in line.split() if word in ("dh.write", "dh.alloc")]


def test_an_array_that_is_not_written_stays_a_tensor():
    graph = dh.trace(lambda a: (a + 1)[1:].T * 2, np.ones((3, 3)))
    assert "dh.slice" in str(graph)
    assert "!dh.array" not in str(graph)


def test_assigning_a_view_to_itself_is_free():
    def f(a, n):
        a[1:] = a[1:]
        a[0] += 1
        a[n] *= 2

    assert op_names(f, np.ones((3, 3)), 1) == ["dh.write", "dh.write"]


def test_positions_that_change_need_one_compile():
    def step(cache, table, position):
        cache[1, :, position] = table[position]
        return (
            table[position : position + 2],
            np.arange(position, position + 2),
            cache[0, 1, position],
        )

    compiled, before = dh.jit(step), dh.stats()["compiles"]
    for position in range(5):
        assert_matches_eager(
            step,
            lambda p=position: (np.zeros((2, 3, 6)), np.arange(18.0).reshape(6, 3), p),
            compiled,
        )
    assert dh.stats()["compiles"] == before + 1


def test_run_time_bounds_of_any_sign_and_size():
    def window(a, start, stop):
        return a[start:stop], a[start:stop:2] * 2

    compiled = dh.jit(window)
    for bounds in [(1, 3), (2, 4), (-3, -1), (-9, 2), (3, 9), (4, 2), (-2, 4), (1, 4), (7, 9)]:
        assert_matches_eager(window, lambda b=bounds: (np.arange(5.0), *b), compiled)


def test_overlapping_arguments_whose_write_turns_out_empty():
    @dh.jit(dynamic=True)
    def f(a, b):
        a[:, 1::3] += 1
        return b * 2

    x = np.ones((2, 1))
    assert f(x, x[1:]).tolist() == [[2]]
    assert f(x, np.full((1, 1), 5.0)).tolist() == [[10]]
    y = np.ones((2, 2))
    assert f(y, y[1:]).tolist() == [[2, 4]]
