"""`dh.random`: its stream, its distributions, and its likeness to `numpy.random.Generator`."""

import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import downhaul as dh

COUNT = 100_000
# The stream is fixed, so these tests cannot fail by chance once they have passed.
LEAST_P = 1e-3


@pytest.fixture(autouse=True)
def seeded():
    dh.random.seed(7)


def several(n):
    return dh.random.random(n), dh.random.normal(size=(2, n)), dh.random.integers(9, size=n)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_stream_is_the_same_with_and_without_jit(dynamic):
    def calls(function):
        dh.random.seed(3)
        return [(*function(n), dh.random.uniform()) for n in (5, 5, 0, 1, 37)]

    np.testing.assert_equal(calls(dh.jit(several, dynamic=dynamic)), calls(several))


def test_the_stream_is_the_same_on_any_thread_count():
    code = (
        "import downhaul as dh; dh.random.seed(1); print(hash(tuple(dh.random.normal(size=10**6))))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"OMP_NUM_THREADS": n}
        )
        for n in "13"
    )
    assert first == second


def test_draws_in_loops_and_branches_continue_the_stream():
    def walk(steps):
        def step(index, x):
            return x + dh.cond(x.sum() > 0, lambda: -dh.random.random(3), lambda: np.ones(3))

        return dh.fori_loop(0, steps, step, np.zeros(3)), dh.random.random()

    compiled = dh.jit(walk)(20)
    dh.random.seed(7)
    np.testing.assert_allclose(np.append(*compiled), np.append(*walk(20)), rtol=1e-12)


def test_a_seed_decides_the_stream():
    def stream(seed):
        dh.random.seed(seed)
        return tuple(dh.random.random(4))

    assert stream(1) == stream(1)
    assert len({*map(stream, (0, 1, 2**80, [1, 2], None, None))}) == 6


def test_draws_differ_within_and_between_calls():
    difference = dh.jit(lambda: dh.random.random(50) - dh.random.random(50))
    first, second = difference(), difference()
    assert first.all() and (first != second).all()


def test_one_draw_that_is_used_twice_is_the_same():
    def spread():
        x = dh.random.normal(size=(40, 40))
        return x - x.T.copy().T, x.max() - np.sort(x, None)[-1]

    assert not any(map(np.any, dh.jit(spread)()))


def test_an_unused_draw_advances_the_stream():
    def second():
        dh.random.random(3)
        return dh.random.random()

    compiled = dh.jit(second)()
    dh.random.seed(7)
    assert compiled == second()


def test_tracing_draws_nothing():
    dh.trace(several, 3)
    first = dh.random.random()
    dh.random.seed(7)
    assert first == dh.random.random()


def test_a_graph_compiles_after_functionalization():
    graph = dh.trace(several, 3).run_passes("dh-functionalize,dh-cse")
    compiled = graph.compile()(3)
    dh.random.seed(7)
    np.testing.assert_equal(compiled, several(3))


def test_threads_never_share_a_draw():
    first = dh.jit(lambda: dh.random.random(COUNT).sum())
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: first(), range(100)))) == 100


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: dh.random.random(COUNT), stats.uniform()),
        (lambda: dh.random.random(COUNT, np.float32), stats.uniform()),
        (lambda: dh.random.uniform(-2, 3, COUNT), stats.uniform(-2, 5)),
        (lambda: dh.random.normal(4, 0.5, COUNT), stats.norm(4, 0.5)),
        (lambda: dh.random.normal(np.full(COUNT, -1.0)), stats.norm(-1)),
        # A remainder of 64 bits would favour the first third of this range.
        (lambda: dh.random.integers(-(2**63), 2**62, COUNT) / 2**62, stats.uniform(-2, 3)),
        (lambda: dh.random.integers(-(2**63), 2**63, COUNT) / 2**63, stats.uniform(-1, 2)),
        (lambda: dh.random.integers(2**64, None, COUNT, np.uint64) / 2**64, stats.uniform()),
    ],
)
def test_distribution(draw, distribution):
    x, y = draw(), draw()
    assert stats.kstest(x, distribution.cdf).pvalue > LEAST_P
    assert stats.pearsonr(x, y).pvalue > LEAST_P
    assert stats.pearsonr(x[1:], x[:-1]).pvalue > LEAST_P


@pytest.mark.parametrize("endpoint", [False, True])
def test_integers_are_even_and_reach_both_ends(endpoint):
    values, counts = np.unique(
        dh.random.integers(-2, 4, COUNT, endpoint=endpoint), return_counts=True
    )
    assert values.tolist() == list(range(-2, 4 + endpoint))
    assert stats.chisquare(counts).pvalue > LEAST_P


CALLS = [
    "random()",
    "random(())",
    "random(dtype=np.float32)",
    "random((2, 0), np.float32)",
    "random(out=np.empty((2, 3)))",
    "uniform()",
    "uniform([0, 1], 5)",
    "uniform(np.zeros((2, 1)), np.ones(3, np.float32), (4, 2, 3))",
    "normal(np.float32(1))",
    "normal(1, 0, 3)",
    "integers(5)",
    "integers(5, dtype=int)",
    "integers(2, dtype=bool, size=3)",
    "integers([1, 2], [[5], [9]], dtype=np.int32)",
    "integers(np.int32(3), 3, endpoint=True)",
    "integers(256, dtype=np.uint8)",
    "random(-1)",
    "random(2.5)",
    "random(2, np.int64)",
    "random(3, out=np.empty(2))",
    "random(out=np.empty(2, np.float32))",
    "uniform(0, np.inf)",
    "uniform(1, 0)",
    "normal(0, -1)",
    "normal(0, np.array([1, -1]))",
    "normal(np.zeros(3), size=2)",
    "integers(0)",
    "integers(3, 2, endpoint=True)",
    "integers(np.array([1, 5]), 5)",
    "integers(2**31 + 1, dtype=np.int32)",
    "integers(-1, 2, dtype=np.uint8)",
    "integers(5, dtype=float)",
]


@pytest.mark.parametrize("call", CALLS)
def test_gives_or_raises_what_a_generator_does(call):
    draw = eval(f"lambda source: source.{call}")
    try:
        expected = draw(np.random.default_rng(0))
    except (OverflowError, TypeError, ValueError) as error:
        for function in (draw, dh.jit(draw)):
            with pytest.raises(type(error)):
                function(dh.random)
        return
    for actual in (draw(dh.random), dh.jit(draw)(dh.random)):
        assert type(actual) is type(expected)
        assert (np.shape(actual), np.result_type(actual)) == (
            np.shape(expected),
            np.result_type(expected),
        )


@pytest.mark.parametrize("name", ["random", "uniform", "normal", "integers"])
def test_signature(name):
    ours, theirs = (
        inspect.signature(getattr(x, name)) for x in (dh.random, np.random.default_rng())
    )
    assert [(p.name, p.default) for p in ours.parameters.values()] == [
        (p.name, p.default) for p in theirs.parameters.values()
    ]


def test_new_parameters_need_no_new_code():
    draw = dh.jit(lambda scale, high: (dh.random.normal(0, scale, 9), dh.random.integers(high)))
    draw(1.0, 5)
    before = dh.stats()["compiles"]
    noise, index = draw(0.0, 1)
    assert not noise.any() and index == 0 and dh.stats()["compiles"] == before


def test_seeding_inside_a_compiled_function_is_refused():
    with pytest.raises(dh.UnsupportedError, match=r"dh\.random\.seed"):
        dh.jit(lambda: dh.random.seed(1))()
