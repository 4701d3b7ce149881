"""Python numbers are run-time values with Python's arithmetic."""

import math

import numpy as np
import pytest
from scenarios import as_eager, assert_same, outcome, traces, vector

import downhaul as dh


def test_new_value_needs_no_compile():
    f = dh.jit(lambda x, s: x * s + np.sqrt(s) * np.sqrt(2.0) / math.sqrt(s + 1) - float(int(s)))
    with traces(1):
        for s in (0.5, 0.25, 3.5):
            assert_same(f(vector(), s), f.__wrapped__(vector(), s))


@as_eager
def test_type_decides_promotion(jit):
    f = jit(lambda i, s: i + s)
    for s in (1, 1.0, True, np.int64(1), np.float32(1), np.bool_(True), np.array(1.0)):
        yield f(np.arange(3, dtype=np.int32), s)


@as_eager
def test_arithmetic_is_pythons(jit):
    f = jit(
        lambda a, b: (a * b, a // b, a % b, a / b, divmod(a, b), a**-1, -a, round(a / b), 2 - a)
    )
    for a, b in ((7, 2), (-7, 2), (10**30, 3), (7, 0), (0, 1), (7.5, -2), (7, 2)):
        yield outcome(f, a, b)


@as_eager
def test_caught_arithmetic_error(jit):
    @jit
    def f(x, s):
        try:
            return x * (1 / s)
        except ZeroDivisionError:
            return x

    yield [f(vector(), s) for s in (0.0, 2.0, 0.0, 4.0)]


def test_comparison_guards_only_its_outcome():
    f = dh.jit(lambda x, s: x * s if s > 0 else x - max(s, -10.0))
    with traces(2):
        for s in (1.0, -1.0, 2.0, -2.0):
            assert_same(f(vector(), s), f.__wrapped__(vector(), s))


def test_other_uses_guard_the_value():
    f = dh.jit(lambda x, n: sum(x * index for index in range(n)) + np.zeros(n).size + x * n)
    with traces(2):
        for n in (2, 3, 2, 3):
            assert_same(f(vector(), n), f.__wrapped__(vector(), n))


def test_position_in_a_cache_needs_no_compile():
    @dh.jit
    def f(cache, position):
        cache[position] = position
        return cache[position : position + 2]

    cache = np.zeros(8)
    with traces(1):
        for position in (1, 2, 5):
            window = f(cache, position)
            assert_same(window, cache[position : position + 2])
            assert np.shares_memory(window, cache)
    assert cache.tolist() == [0, 1, 2, 0, 0, 5, 0, 0]


def test_numpy_scalar_is_a_run_time_value_until_it_is_needed():
    f, g = dh.jit(lambda x, i: x[i] * i), dh.jit(lambda x, n: x * len(range(n)))
    with traces(3):
        for n in np.arange(1, 3):
            assert_same(f(vector(), n), vector()[n] * n)
            assert_same(g(vector(), n), vector() * n)


@as_eager
def test_int_that_does_not_fit(jit):
    f = jit(lambda x, n: x + n)
    for dtype in (np.int32, np.int64, np.float64):
        yield [outcome(f, np.zeros(2, dtype), n) for n in (1, 2**40, 2**70, 2)]


@pytest.mark.parametrize(
    "function",
    [
        *(float, int, bool, round, abs, math.sqrt, math.exp, math.log, math.erf, math.floor),
        *(math.isnan, math.cos, lambda x: math.pow(x, -0.5), lambda x: math.log(x, 2)),
        lambda x: math.hypot(x, 1, 2),
    ],
)
def test_function_of_traced_data(function):
    def f(x):
        return function(x.sum())

    compiled = dh.jit(f)
    with traces(1):
        for value in (2.5, -1.5, 0.0, 1e3, math.nan):
            assert_same(outcome(compiled, np.array([value])), outcome(f, np.array([value])))


@as_eager
def test_traced_python_number_is_weak(jit):
    yield jit(lambda x: x / math.sqrt(float(x.sum())))(vector().astype(np.float32))


def test_static_arguments():
    def f(x, a, b=(1, 2), *rest):
        return x * a * b[0] + sum(rest)

    for options in ({"static_argnums": (1, 2, 3)}, {"static_argnames": ("a", "b")}):
        g = dh.jit(f, **options)
        assert [each.name for each in dh.trace(g, vector(), 2, b=[3]).inputs] == ["x"]
        with traces(2):
            for a in (2, 3, 2):
                assert_same(g(vector(), a, [3]), vector() * a * 3)
    graph = dh.trace(dh.jit(f, static_argnums=3), vector(), 2.0, (3.0,), 4.0)
    assert [each.name for each in graph.inputs] == ["x", "a", "b[0]"]
