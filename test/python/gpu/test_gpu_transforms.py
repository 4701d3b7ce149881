"""Function transforms round and inside `dh.jit(target="cuda")`, against the CPU."""

import numpy as np
import pytest
import simulator
from device_tensors import Tensor

import downhaul as dh

X = np.random.default_rng(0).normal(size=(3, 5))


def loss(x):
    u = np.tanh(x)

    def step(total):
        u[1:] += 0.1 * np.sin(u[:-1])
        return total + 1 + u.max() ** 2

    return dh.while_loop(lambda total: total < 6, step, 0.0) + u[[0, 0, 2]].sum()


USES = {
    "per-sample gradients": lambda f: dh.vmap(dh.grad(f))(X),
    "hessian": lambda f: dh.hessian(f)(X[0]),
    "pullback": lambda f: dh.vjp(f, X[0])[1](2.0)[0],
}


@pytest.mark.parametrize("name", USES)
def test_a_transform_of_a_gpu_function_runs_there(name, assembled):
    expected = USES[name](loss)
    with simulator.counting() as counts:
        result = USES[name](dh.jit(loss, target="cuda"))
    assert counts["cuLaunchKernel"] > 0
    np.testing.assert_allclose(result, expected, 1e-12, 1e-12)


def test_gradients_of_device_arrays_stay_on_the_device():
    gradient = dh.jit(dh.grad(lambda x: np.sin(x).sum()), target="cuda")(Tensor.of(X))
    pulled = dh.vjp(dh.jit(np.sin, target="cuda"), Tensor.of(X))[1](Tensor.of(np.ones_like(X)))[0]
    for result in (gradient, pulled):
        np.testing.assert_allclose(result.numpy(), np.cos(X), 1e-14)


def test_a_pullback_repeats_the_draws():
    dropout = dh.jit(lambda x: x * (dh.random.random(64) < 0.5), target="cuda")
    kept, pullback = dh.vjp(dropout, np.ones(64))
    assert (dropout(np.ones(64)) != kept).any()
    np.testing.assert_array_equal(pullback(np.ones(64))[0], kept)


def decay(rate, x, steps):
    for i in range(steps):
        x[: i % 5] *= dh.checkpoint(np.cos)(rate * x[-1])
        if i == 30:
            print(f"{x.sum():.6f}", x[: i % 4] > 0)
        assert abs(x).max() < 9, f"{abs(x).max():.1f} is too large"
    return x.sum()


def test_the_host_runs_a_checkpointed_loop_that_prints_and_raises(capsys):
    expected, text = dh.grad(decay)(0.3, X[0].copy(), 40), capsys.readouterr().out
    gradient = dh.jit(dh.grad(decay), target="cuda")
    np.testing.assert_allclose(gradient(0.3, X[0].copy(), 40), expected, 1e-12)
    assert capsys.readouterr().out == text != ""
    with pytest.raises(AssertionError, match=r"10\.0 is too large"):
        gradient(0.3, np.full(5, 10.0), 40)
