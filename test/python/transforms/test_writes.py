"""Derivatives through writes to arguments and captured arrays, and `dh.functionalize`."""

import inspect
from pathlib import Path

import numpy as np
import pytest
from differences import assert_close, jacobian, normal

import downhaul as dh


def heat(u, rate):
    for _ in range(4):
        centre = u[1:-1, 1:-1]
        centre += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)
    return (u**3).sum()


def test_heat_stencil():
    u, eager = normal(5, 6), normal(5, 6)
    value, (by_u, by_rate) = dh.value_and_grad(heat, (0, 1))(u, 0.2)
    assert_close(value, heat(eager, 0.2), 1e-12)
    assert_close(u, eager, 1e-12)
    assert_close(by_u, jacobian(lambda u: heat(u, 0.2), normal(5, 6)))
    assert_close(by_rate, jacobian(lambda rate: heat(normal(5, 6), rate), 0.2))


def test_cavity(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples/science")
    import cavity

    def speed(advance, fields, viscosity):
        return advance(*fields, 0.4, 0.01, viscosity).sum() + (fields[2] ** 2).sum() / 1000

    plain, start = inspect.unwrap(cavity.advance), np.stack(cavity.arguments(12)[:3])[:, -5:, :5]
    start[:, 1:-1, 1:-1] += normal(3, 3, 3) / 10
    by_fields, by_viscosity = dh.grad(speed, (1, 2))(cavity.advance, start.copy(), 0.1)
    assert_close(by_fields, jacobian(lambda x: speed(plain, x, 0.1), start, 1e-6), 1e-6)
    assert_close(by_viscosity, jacobian(lambda nu: speed(plain, start.copy(), nu), 0.1))


TRANSFORMS = {
    "grad": lambda f, x: dh.grad(f)(x),
    "jvp": lambda f, x: np.array([0, dh.jvp(f, [x], [np.array([0, 1.0])])[1]]),
    "vjp": lambda f, x: dh.vjp(f, x)[1](1.0)[0],
    "jacfwd": lambda f, x: dh.jacfwd(f)(x),
    "jacrev": lambda f, x: dh.jacrev(f)(x),
    "hessian": lambda f, x: dh.hessian(f)(x) @ [0, 3],
    "checkpoint": lambda f, x: dh.grad(dh.checkpoint(f))(x),
    "functionalize": lambda f, x: dh.grad(dh.functionalize(f))(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_write_is_made_once(name):
    total, calls = np.ones(2), []

    def f(x):
        x[::-1][0] *= 2
        total[...] += x
        calls.append(name)
        return x[1] * (total[1] - 1)

    x = np.array([5.0, 3.0])
    assert TRANSFORMS[name](f, x).tolist() == [0, 24]
    assert (x.tolist(), total.tolist(), calls) == ([5, 6], [6, 7], [name])


def test_an_alias_is_a_constant():
    a = np.array([1.0, 2.0])
    assert dh.grad(lambda x, y: (x * y * y).sum())(a, a).tolist() == [1, 4]
    assert dh.grad(lambda x: (x * a * a).sum())(a).tolist() == [1, 4]
    by_x, by_y = dh.grad(lambda x, y: (x * y * y).sum(), (0, 1))(a, a)
    assert (by_x.tolist(), by_y.tolist()) == ([1, 4], [2, 8])


def test_an_alias_sees_each_write_with_its_derivative():
    def through_x(x, y):
        x[0] *= 3
        return (y * y).sum()

    def through_y(x, y):
        y[-1] = 10
        return (x * x).sum()

    a = np.array([1.0, 2.0])
    value, gradient = dh.value_and_grad(through_x)(a, a)
    assert (value, gradient.tolist(), a.tolist()) == (13, [18, 0], [3, 2])
    value, gradient = dh.value_and_grad(lambda x: through_y(x, a))(a)
    assert (value, gradient.tolist(), a.tolist()) == (109, [6, 0], [3, 10])

    a = np.arange(1.0, 5.0)
    value, gradient = dh.value_and_grad(through_y)(a[1:], a[:3])
    assert (value, gradient.tolist(), a.tolist()) == (120, [4, 0, 8], [1, 2, 10, 4])


def test_aliases_in_a_loop():
    def f(x, y):
        def step(i, total):
            total += y[0] * x[1]
            x[0] += x[1]
            return total

        return dh.fori_loop(0, 3, step, 0.0)

    a = np.array([1.0, 2.0])
    value, gradient = dh.value_and_grad(f)(a, a)
    assert (value, gradient.tolist(), a.tolist()) == (18, [4, 15], [7, 2])


def test_an_outer_level_differentiates_an_inner_one_s_write():
    def inner(x):
        x **= 2
        return x.sum()

    def outer(x):
        return (dh.grad(inner)(x) * x).sum()

    x = np.array([1.0, 2.0])
    assert (dh.grad(outer)(x).tolist(), x.tolist()) == ([6, 24], [1, 4])


def test_an_argument_keeps_its_layout_and_access():
    def f(x):
        x.reshape(-1)[0] = 0
        return x.sum()

    assert dh.grad(f)(np.ones((2, 2))).tolist() == [[0, 1], [1, 1]]
    assert dh.grad(f)(np.ones((2, 2), order="F")).tolist() == [[1, 1], [1, 1]]
    with pytest.raises(ValueError, match="read-only"):
        dh.grad(f)(np.broadcast_to(1.0, 1))


def scrambled(x, y):
    scratch = np.zeros((2, 3))
    scratch[0] = x[0]
    scratch.T[1] += 2
    x[1] = scratch[0] * y
    x[:, 0] *= 3
    return scratch, scratch[1], x[0], x, y.sum()


@pytest.mark.parametrize("remove", ["mutations", "mutations_and_views"])
def test_functionalize(remove):
    pure = dh.functionalize(scrambled, remove=remove)
    for size in (2, 4, 5):
        x, eager = normal(size, 3), normal(size, 3)
        results = pure(x, normal(3))
        for result, expected in zip(results, scrambled(eager, normal(3)), strict=True):
            assert_close(result, expected)
        assert results[3] is x
        assert np.shares_memory(results[0], results[1]) and np.shares_memory(results[2], x)

    graph = dh.trace(lambda x, y: pure(x, y)[0], x, normal(3))
    assert str(graph).count("dh.write") == 1
    has_views = any("slice" in line and "!dh.array" in line for line in str(graph).splitlines())
    assert has_views == (remove == "mutations")
    assert_close(graph.compile()(normal(5, 3), normal(3)), results[0])


def test_functionalize_leaves_no_write_to_a_temporary():
    def f(x):
        y = x * 2
        dh.fori_loop(0, 2, lambda i, _: y.__setitem__(i, dh.random.random()), None)
        return y

    assert "dh.write" in str(dh.trace(f, normal(3)))
    assert "dh.write" not in str(dh.trace(dh.functionalize(f), normal(3)))
    results = []
    for function in (dh.jit(f), dh.functionalize(f)):
        dh.random.seed(1)
        results.append(function(normal(3)))
    assert_close(*results)


def test_a_read_only_argument_shows_a_write_to_its_base():
    def f(x):
        def loss(diagonal):
            x[0] = 5
            return (diagonal * diagonal).sum()

        return dh.value_and_grad(loss)(np.diagonal(x))

    value, gradient = dh.jit(f)(np.full((2, 2), 3.0))
    assert (value, gradient.tolist()) == (34, [0, 6])
