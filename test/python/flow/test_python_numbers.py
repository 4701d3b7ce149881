"""Python's numbers stay Python's, where compiled code computes them."""

import math

import numpy as np
import pytest
import torch
from plainly import assert_same, like_python, outcome, vector

import downhaul as dh

X, GREATEST = vector(), np.iinfo(np.int64).max


@like_python((X, 2), (X * 1e200, 2), (X * 1e-200, -3), (X + np.inf, 2), loops=["^kept$"])
def test_a_power_that_overflows(x, exponent):
    for i in range(17):
        x[i] = float(x[0]) ** exponent + abs(float(x[1])) ** 0.5 if i else x[0]


@like_python((X, 1.5), (X, 1e10))
def test_a_carried_power_that_overflows(x, t):
    for i in range(x.argmax() + 3):
        t = t**2
        x[i] = t


def test_sums_of_floats_are_compensated():
    def add(x, large):
        found = [sum([large, 1.0, -large]), sum((1, large, True, 0.5, -large), start=2)]
        for i in range(17):
            x[i] = sum([large, i * 0.1, -large, float(x[i])])
        return [
            *found,
            sum([large, 1.0, -large, x[0], large, 1.0]),
            *x,
            sum([large, math.inf, 1.0]),
        ]

    compiled = dh.jit(add)
    for large in (1e16, 1e100, 0.1):
        assert compiled(X.copy(), large) == add(X.copy(), large)


@pytest.mark.parametrize(
    "compute",
    [
        lambda a, b: a + 1,
        lambda a, b: a * b % 1000,
        lambda a, b: ((n := a << b) & 255) + n,
    ],
)
def test_an_int_from_an_array_does_not_wrap(compute):
    compiled = dh.jit(lambda x: compute(int(x[0]), int(x[1])))
    assert compiled(np.array([2**40, 7])) == compute(2**40, 7)
    with pytest.raises(OverflowError, match=r"(?s)64 bits.*lambda a, b"):
        compiled(np.array([GREATEST, 7]))


@like_python((np.array([GREATEST, 30]),), (np.array([-GREATEST - 1, 3]),), loops=["^kept$"])
def test_the_low_bits_of_a_large_int(x):
    state, first = 1, int(x[0])
    for _ in range(x[1]):
        state = (state * 6364136223846793005 + first ^ state << 40) & 0xFFFFFFFFFFFF
    return state, (first * first - 3) % 2**32


@like_python(loops=["may pass 64 bits", "^kept$"])
def test_an_int_that_creeps_past_64_bits(x):
    count = mean = 10**15
    for _ in range(200):
        count += count // 20
        x[0] = count % 7
    for i in range(2000):
        mean += (i - mean) // 8
        x[1] = mean % 7
    return count


@pytest.mark.parametrize(
    ("first", "use"),
    [
        (0.0, lambda t: 1 / (t * 2)),
        (1e200, lambda t: t**2),
        (0, lambda t: np.full_like(np.full(2, t), 0.5).sum() + np.full(2, t).sum()),
        (0.5, lambda t: isinstance(t, np.generic)),
    ],
)
def test_a_number_is_pythons_on_the_first_trip(first, use):
    def run(x):
        t, total = first, x[0]
        for value in x:
            total += use(t)
            t = value + 10
        return total

    assert_same(outcome(dh.jit(run), (X,)), outcome(run, (X,)), is_exact=True)


@like_python((np.arange(40, dtype=np.uint8),), loops=["after 1 unrolled"])
def test_an_int_does_not_take_a_narrow_type_early(x):
    t, top = 200, x.max()
    while top > 20:
        x += (t + 100) // 100
        t = top = top - 1
    return x


def test_numbers_in_torch_code():
    def power(x):
        n = 1
        for _ in range(x[0]):
            n *= 3
        return n

    compiled = dh.jit(power)
    assert compiled(torch.tensor([39])) == 3**39
    with pytest.raises(OverflowError, match="64 bits"):
        compiled(torch.tensor([40]))

    def real(x):
        a, b, c, d = x[0].item(), x[1].item(), x[2].item(), x[3].item()
        return math.sqrt(a), b**2.0, int(c), math.exp(d), sum([1e16, a, -1e16])

    compiled = dh.jit(real)
    for index, bad in enumerate([-1.0, 1e200, math.nan, 1e3, 1.0]):
        x = torch.ones(5, dtype=torch.float64)
        x[index] = bad
        found, wanted = outcome(compiled, (x,)), outcome(real, (x,))
        assert found is wanted if index < 4 else found[0] == pytest.approx(wanted[0])
