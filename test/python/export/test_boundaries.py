"""`dh.boundary`, `Program.submodule` and `Program.replace`, in NumPy code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import downhaul as dh

rng = np.random.default_rng(0)
W, OTHER = rng.normal(size=(2, 4, 4))
X, Y = rng.normal(size=(5, 4)), rng.normal(size=(2, 3, 4))


def project(x, scale=1.0):
    return np.tanh(x @ W) * scale


def make(inner):
    marked = dh.boundary('in"ner/é', inner)
    block = dh.boundary("block", lambda x, unused: {"y": marked(x, scale=2.0) + x, "extra": None})
    return lambda x, y: (block(x, y)["y"], marked(y).sum(axis=0))


def assert_same(got, expected):
    for first, second in zip(got, expected, strict=True):
        assert_allclose(first, second)


@pytest.fixture(scope="module")
def program():
    return dh.export(make(project), (X, Y), dynamic=True, preserve=["block"])


def test_each_call_is_kept_through_the_passes(program):
    assert program.submodules == ("block", 'in"ner/é')
    text = str(program.graph.run_passes("dh-functionalize,dh-cse"))
    assert text.count('dh.composite "block"') == 1 and text.count("dh.composite") == 3
    assert "'extra': None" in text
    assert_same(program(X[:1], Y[:, :2]), make(project)(X[:1], Y[:, :2]))


def test_boundaries_cost_nothing():
    def kernels(f):
        return dh.export(f, (X,)).graph.compile().stages["kernels"].count("dhk.launch")

    inner = dh.boundary("exp", np.exp)
    assert kernels(lambda x: inner(x + 1) * 2) == kernels(lambda x: np.exp(x + 1) * 2) == 1


def test_a_submodule_takes_what_each_call_did(program):
    inner = program.submodule('in"ner/é')
    assert_allclose(inner(X[:3], 0.5), project(X[:3], 0.5))
    assert_allclose(inner(Y[:1]), project(Y[:1]))
    with pytest.raises(dh.Error, match=r"x is float64\[4\].*; and in another case, .*scale"):
        inner(X[0])


def test_a_submodule_keeps_none_and_unused_arguments(program):
    result = program.submodule("block")(X[:2], unused=Y)
    assert list(result) == ["y", "extra"] and result["extra"] is None
    assert_allclose(result["y"], project(X[:2], 2.0) + X[:2])


def test_replacing_changes_all_calls(program):
    def other(x, scale=3.0):
        return np.sin(x @ OTHER) * scale

    replaced = program.replace('in"ner/é', other)
    assert_same(replaced(X[:3], Y), make(other)(X[:3], Y))
    assert list(replaced.weights) == ['in"ner/é.OTHER'] and list(program.weights) == ["W"]
    restored = replaced.replace('in"ner/é', program.submodule('in"ner/é'))
    assert_same(restored(X, Y), make(project)(X, Y))


def test_a_replacement_of_another_signature(program):
    with pytest.raises(dh.ShapeError) as raised:
        program.replace("block", lambda x, unused: {"y": x[:, :2], "extra": None})
    for size in (4, 2):
        assert f"-> {{'y': float64[x.shape[0],{size}], 'extra': None}}" in str(raised.value)
    with pytest.raises(dh.ShapeError, match="signatures differ"):
        program.replace("block", lambda x, unused: x)
    with pytest.raises(dh.ShapeError, match="signatures differ"):
        program.replace("block", lambda x: x)

    def writes(x, unused):
        x += 1
        return {"y": x, "extra": None}

    with pytest.raises(dh.UnsupportedError, match="writes to x, which the original did not"):
        program.replace("block", writes)


def test_unknown_paths(program):
    with pytest.raises(ValueError, match="'blok'; the nearest are 'block'"):
        program.submodule("blok")
    with pytest.raises(ValueError, match="no submodule 'blok'; the nearest are 'block'"):
        dh.export(make(project), (X, Y), preserve=["blok"])


def test_what_cannot_cross():
    class Settings:
        pass

    with pytest.raises(dh.UnsupportedError, match="boundary 'f', options is a Settings"):
        dh.export(lambda x: dh.boundary("f", lambda x, options: x)(x, Settings()), (X,))
    with pytest.raises(dh.UnsupportedError, match="'f' uses a traced value"):
        dh.export(lambda x: dh.boundary("f", lambda y: x + y)(x), (X,))

    state = np.zeros(4)
    shift = dh.boundary("f", lambda y: np.add(state, 1, out=state) + y)
    with pytest.raises(dh.UnsupportedError, match="state and y share memory"):
        dh.export(lambda: shift(state), ())


def test_a_long_loop_names_each_layer():
    def f(x, layers):
        for index in range(len(layers)):
            x = dh.boundary(f"layer{index}", np.add)(x, layers[index])
        return x

    assert dh.export(f, (X, np.ones((20, 4)))).submodules[-1] == "layer19"


def test_inside_loops_and_transforms():
    def make_loop(step):
        marked = dh.boundary("step", step)

        def f(x):
            x = dh.fori_loop(0, 3, lambda _, y: dh.cond(y[0, 0] > 0, marked, np.negative, y), x)
            return dh.grad(lambda y: marked(y).sum())(x)

        return f

    def other(x):
        return np.cos(x @ OTHER)

    program = dh.export(make_loop(project), (X,))
    assert_allclose(program(X), make_loop(project)(X))
    assert_allclose(program.replace("step", other)(X), make_loop(other)(X))


def test_writes_and_aliases_cross():
    total = np.zeros(4)

    def bump(x):
        x += 1
        total[...] += x[0]
        return x[1:]

    def f(x):
        dh.boundary("bump", bump)(x)[0] = 7
        return x.sum(axis=0) + total

    program = dh.export(f, (X,))
    got, expected = X.copy(), X.copy()
    assert_same([program(got) for _ in range(2)], [f(expected) for _ in range(2)])
    assert_array_equal(got, expected)
    with pytest.raises(dh.UnsupportedError, match="the caller writes to memory"):
        program.replace("bump", lambda x: x[1:] * 2)


def test_a_result_that_was_an_argument_can_be_replaced():
    program = dh.export(lambda x: dh.boundary("same", lambda y: y)(x) + 1, (X,))
    assert_allclose(program.replace("same", np.negative)(X), 1 - X)
