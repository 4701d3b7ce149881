"""Work that leaves a loop, since it is the same on every trip."""

import numpy as np
import pytest

import downhaul as dh


def weigh(x, a, out, steps):
    for i in range(steps):
        for j in range(3, steps):
            table = np.exp(x)
            table[j] = i
            out[j] += table.sum() + (a @ x)[i] + np.sort(x)[j]
        x = x + 0.01
    return out


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_are_those_of_python(dynamic):
    compiled = dh.jit(weigh, dynamic=dynamic)
    x, a = np.cos(np.arange(40.0)), np.sin(np.arange(1600.0)).reshape(40, 40)
    for steps in 25, 2, 30:
        expected = weigh(x, a, np.zeros(40), steps)
        np.testing.assert_allclose(compiled(x, a, np.zeros(40), steps), expected)


def test_a_check_of_a_loop_that_never_runs_does_not_fail():
    def pick(x, places, counts):
        total = 0.0
        for _ in range(counts[0]):
            total += np.exp(x[places]).sum()
        return total

    x, places = np.ones(50), np.arange(20, 70)
    assert dh.jit(pick)(x, places, np.array([0])) == 0
    with pytest.raises(IndexError):
        dh.jit(pick)(x, places, np.array([1]))
