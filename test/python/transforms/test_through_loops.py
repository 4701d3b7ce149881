"""Derivatives through long loops, and through loops that write single elements or ragged rows."""

import math
import re

import numpy as np
import pytest
from differences import along, assert_close, normal

import downhaul as dh


def step(u, stiffness):
    return u + 1e-3 * (stiffness * np.sin(np.roll(u, 1)) - u**3)


def counted(advance, stiffness, steps):
    return dh.fori_loop(0, steps, lambda _, u: advance(u, stiffness), np.linspace(0, 1, 8)).sum()


def conditional(advance, stiffness, steps):
    def body(state):
        return state[0] + 1, advance(state[1], stiffness)

    return dh.while_loop(lambda state: state[0] < steps, body, (0, np.linspace(0, 1, 8)))[1].sum()


SIMULATIONS = {
    "round the step": lambda k, n: counted(dh.checkpoint(step), k, n),
    "round the loop": dh.checkpoint(lambda k, n: counted(step, k, n)),
    "in a while loop": lambda k, n: conditional(dh.checkpoint(step), k, n),
}


@pytest.fixture(scope="module")
def slopes():
    plain = dh.grad(lambda k, n: counted(step, k, n))
    slopes = {n: plain(0.7, n) for n in (10_000, 0, 1, 2, 17, 49, -3)}
    simulate = dh.jit(lambda k: counted(step, k, 10_000))
    assert_close(slopes[10_000], along(lambda x: simulate(x[0]), [0.7], [1.0]))
    return slopes


@pytest.mark.parametrize("name", SIMULATIONS)
def test_checkpoints_change_no_gradient(name, slopes):
    gradient = dh.grad(SIMULATIONS[name])
    for steps, slope in slopes.items():
        assert_close(gradient(0.7, steps), slope, 1e-12)


def largest_tensor(function, *arguments):
    """Of those of static shape."""
    text = str(dh.trace(function, *arguments).run_passes("dh-graph-pipeline"))
    return max(math.prod(map(int, each.split("x"))) for each in re.findall(r"<([\dx]+)xf64>", text))


@pytest.mark.parametrize("name", ["round the step", "round the loop"])
def test_a_checkpoint_keeps_about_the_square_root_of_the_states(name):
    assert largest_tensor(dh.grad(lambda k: counted(step, k, 10_000)), 0.7) >= 8 * 10_000
    assert largest_tensor(dh.grad(lambda k: SIMULATIONS[name](k, 10_000)), 0.7) <= 8 * 200


def test_checkpointed_loops_batch_and_differentiate_again():
    stiffness, steps = np.array([0.3, 0.7, 0.9]), np.array([50, 0, 7])
    actual = dh.vmap(dh.grad(dh.grad(SIMULATIONS["round the step"])))(stiffness, steps)
    plain = dh.jit(dh.jacfwd(dh.jacfwd(lambda k, n: counted(step, k, n))))
    assert_close(actual, [plain(k, n) for k, n in zip(stiffness, steps, strict=True)], 1e-12)


def each(stop, body):
    dh.fori_loop(0, stop, lambda i, _: body(i), None)


def by_elements(a):
    def eliminate(i, j):
        each(j, lambda k: a.__setitem__((i, j), a[i, j] - a[i, k] * a[j, k] / 64))
        dh.cond(a[i, j] > 0, lambda: a.__setitem__((i, j), np.sin(a[i, j]) * a[j, j]), lambda: None)

    each(len(a), lambda i: each(i, lambda j: eliminate(i, j)))
    return (a**2).sum()


def by_rows(a):
    def eliminate(k):
        a[k + 1 :, k] /= a[k, k] + 20
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        a[k, k] += np.tanh(a[k, :k] @ a[:k, k])

    each(len(a), eliminate)
    return (a**2).sum()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [by_elements, by_rows])
def test_writes_in_a_loop_tape_only_what_was_read(function, dynamic):
    a, direction = normal(12, 12), normal(12, 12, seed=1)
    gradient = dh.jit(dh.grad(function), dynamic=dynamic)(a.copy())
    expected = along(lambda x: function(x[0]), [a], [direction], 1e-6)
    assert_close((gradient * direction).sum(), expected, 1e-6)


def test_no_trip_tapes_the_whole_array():
    def tapes(function):
        text = str(dh.trace(dh.grad(function), normal(300, 300)).run_passes("dh-graph-pipeline"))
        return re.findall(r"dh.empty.*tensor<(.*)xf64>", text)

    assert set(tapes(by_rows)) <= {"300", "300x300", "300x1x300", "300x300x1", "300x1x1"}
    assert not [each for each in tapes(by_elements) if each.startswith("?x300x300")]


def stops_early(x, steps):
    for i in range(steps):
        if x[i] > 1.5:
            break
        if x[i] > 0:
            x[i] = np.sin(x[:i] @ x[:i])
        else:
            x[i + 1 : i + 3] *= x[i]
    return (x * x).sum() + i


@pytest.mark.parametrize("wrap", [lambda f: f, dh.checkpoint])
def test_members_stop_and_branch_apart_with_sizes_that_follow_the_index(wrap):
    x, steps, direction = normal(4, 24, seed=3), np.array([24, 9, 1, 24]), normal(24)
    x[3] = np.tanh(x[3])
    values, gradients = dh.vmap(dh.value_and_grad(wrap(stops_early)))(x.copy(), steps)
    for row, count, value, gradient in zip(x, steps, values, gradients, strict=True):
        assert_close(value, stops_early(row.copy(), count))
        slope = along(lambda y, n=count: stops_early(y[0], n), [row], [direction], 1e-6)
        assert_close(gradient @ direction, slope, 1e-6)


def test_a_batched_branch_touches_only_what_it_writes():
    graph = dh.trace(dh.vmap(stops_early), normal(4, 24), np.arange(4))
    assert not re.search(r"dh.select.*4x24xf64", str(graph.run_passes("dh-graph-pipeline")))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_jacobian_selects_what_its_basis_would_multiply(dynamic):
    def f(w, x):
        return x @ w, w @ x.T

    w, x = normal(20), normal(4, 20)
    x[1, 3], x[2, 5], x[2, 6], x[3, 0] = np.inf, np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (x[:, None] * np.eye(20)).sum(-1)
    jacobian = dh.jit(dh.jacfwd(f), dynamic=dynamic)
    for block in jacobian(w, x):
        np.testing.assert_array_equal(block, expected)
    graph = dh.trace(dh.jacfwd(f), w, x, dynamic=dynamic).run_passes("dh-graph-pipeline")
    assert "dh.dot" not in str(graph)


def test_a_basis_of_several_leaves_and_axes():
    def f(w, v):
        return np.tanh(normal_rows @ w).sum(1) + (normal_rows * v[0]) @ v

    normal_rows, w, v = normal(3, 16), normal(16, 2), normal(16, seed=1)
    for ours, theirs in zip(dh.jacfwd(f, (0, 1))(w, v), dh.jacrev(f, (0, 1))(w, v), strict=True):
        assert_close(ours, theirs, 1e-12)
    assert_close(dh.jacfwd(f, 1)(w, v), theirs, 1e-12)
