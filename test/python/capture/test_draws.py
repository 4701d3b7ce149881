"""Random draws are eager's: made by the real generator, in order, once for each call."""

import random

import numpy as np
import pytest
from scenarios import as_eager, assert_same, traces, vector

import downhaul as dh

DRAWS = {
    "normal": lambda rng, x: x + rng.normal(size=3),
    "two draws": lambda rng, x: rng.random(3) - rng.random(3),
    "unused": lambda rng, x: (rng.random(5), x * rng.random())[1],
    "returned": lambda rng, x: (rng.random(), rng.uniform(-1, 1, (2, 2)), rng.poisson(3.0)),
    "weak": lambda rng, x: x.astype(np.float32) * rng.random(),
    "input parameters": lambda rng, x: rng.normal(x, 2.0) + rng.exponential(x),
    "computed parameters": lambda rng, x: rng.normal(x * 2, x.sum()) + rng.uniform(-x, x, (2, 3)),
    "choice": lambda rng, x: rng.choice(x * 2, 5) + rng.choice(4, p=[0.1, 0.2, 0.3, 0.4]),
    "permutation": lambda rng, x: rng.permutation(x * 2) + x[rng.permutation(3)],
    "shuffle": lambda rng, x: (rng.shuffle(x), x),
}


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_are_eagers(draw, make):
    def observe(jit):
        rng = make(1)
        f = jit(lambda x: draw(rng, x))
        return f(vector()), f(vector()), rng.random()

    assert_same(observe(dh.jit), observe(lambda f: f))


@as_eager
def test_global_generators(jit):
    f = jit(lambda x: x * np.random.rand(3) + x[np.random.randint(3)] + random.gauss(0, 1))
    np.random.seed(0)
    random.seed(0)
    yield f(vector()), f(vector()), np.random.rand(), random.random()


@as_eager
def test_seeding_inside(jit):
    @jit
    def f(x, seed):
        np.random.seed(seed)
        rng = np.random.default_rng(seed)
        other = np.random.Generator(np.random.PCG64(seed + 1))
        return x + np.random.randn(3) + rng.integers(seed + 5, size=3) + other.random(3)

    yield f(vector(), 1), f(vector(), 2), f(vector(), 1), np.random.rand()


def test_failed_guard_draws_nothing():
    def f(x, rng, count):
        return rng.normal(scale=x[0].size, size=2).sum() + rng.random(count).sum() + x

    compiled, ours, theirs = dh.jit(f), np.random.default_rng(0), np.random.default_rng(0)
    with traces(2):
        for count in (1, 2, 1, 2):
            assert_same(compiled(vector(), ours, count), f(vector(), theirs, count))


def test_untraceable_draws_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(dh.UnsupportedError, match="parameters cannot be"):
        dh.jit(lambda x: rng.poisson(x * 2))(vector())
    with pytest.raises(dh.UnsupportedError, match="bit_generator"):
        dh.jit(lambda: rng.bit_generator.state)()
    with pytest.raises(dh.UnsupportedError, match="under a traced condition"):
        dh.jit(lambda x: x if x[0] > 0 else x + rng.random())(vector())
