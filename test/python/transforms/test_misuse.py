"""Each mistake names the argument, its shape and the user's line."""

import numpy as np
import pytest

import downhaul as dh

M, V, IDS, TOTAL = np.ones((2, 3)), np.ones(3), np.arange(3), np.zeros(3)


def add(x, y):
    return x + y


def total(params):
    return params["w"].sum()


def accumulate(x, into):
    into += x


def with_rule(forward, backward):
    f = dh.custom_vjp(lambda x: x)
    f.defvjp(forward, backward)
    return lambda x: f(x).sum()


def closing_over(x):
    return with_rule(lambda y: (x * y, None), lambda _, g: (g,))(2 * x)


def keep(x):
    return x, None


keyword_only = dh.custom_vjp(lambda x, *, k: x)
keyword_only.defvjp(keep, add)

SHAPE, UNSUPPORTED = dh.ShapeError, dh.UnsupportedError
MISTAKES = [
    (lambda: dh.grad(add)(V, M), SHAPE, "result of add must be a scalar, but is float64[2,3]"),
    (lambda: dh.grad(keep)(1.0), SHAPE, "but is (*, None); has_aux=True"),
    (lambda: dh.grad(np.argmax)(V), TypeError, "must be a float, but is int64[]"),
    (lambda: dh.grad(total)({"w": IDS}), TypeError, "params['w'], which is int64[3]"),
    (lambda: dh.grad(add, 1)(1.0, 2), TypeError, "respect to y, which is int64[]"),
    (lambda: dh.jacfwd(add)(IDS > 0, V), TypeError, "dh.jacfwd: cannot differentiate with respect"),
    (lambda: dh.jacrev(np.argsort)(V), TypeError, "the result, which is int64[3]"),
    (lambda: dh.hessian(total)({"w": "text"}), TypeError, "dh.hessian: params['w'] is a str"),
    (lambda: dh.grad(add, 2)(1.0, 2.0), TypeError, "argument 2 is named, but the call has 2"),
    (lambda: dh.grad(add, (0, -2))(1.0, 2.0), ValueError, "names an argument twice"),
    (lambda: dh.grad(add, "x"), TypeError, "must be ints, not 'x'"),
    (lambda: dh.grad(V), TypeError, "needs a callable, not a ndarray"),
    (lambda: dh.grad(np.sum, has_aux=True)(V), TypeError, "pair (result, aux), not *"),
    (lambda: dh.grad(np.exp)(1j), TypeError, "holomorphic=True is needed"),
    (lambda: dh.jacfwd(np.exp, holomorphic=True)(V), TypeError, "needs complex values"),
    (lambda: dh.grad(lambda x: sorted([x, -x])[0])(1.0), dh.TraceError, "as a Python bool"),
    (lambda: dh.jvp(np.sin, V, V), TypeError, "primals must be a tuple or list"),
    (lambda: dh.jvp(add, (V, V), (V,)), TypeError, "tangents must be built as (*, *), not (*)"),
    (
        lambda: dh.jvp(add, (V, V), (V, M)),
        SHAPE,
        "tangents[1] is float64[2,3], but y is float64[3]",
    ),
    (lambda: dh.jvp(np.sin, [1.0], [1j]), TypeError, "tangents[0] is complex128[]"),
    (lambda: dh.vjp(add, V, V)[1](M), SHAPE, "is float64[2,3], but the result is float64[3]"),
    (lambda: dh.vjp(keep, V)[1](V), TypeError, "must be built as (*, None), not *"),
    (
        lambda: dh.vmap(add)(M, V),
        SHAPE,
        "2 on axis 0 of x, which is float64[2,3], but 3 on axis 0 of y, which is float64[3]",
    ),
    (lambda: dh.vmap(add, (0,))(M, V), ValueError, "arguments (x: float64[2,3], y: float64[3])"),
    (
        lambda: dh.vmap(total, ({"b": 0},))({"w": V}),
        ValueError,
        "in_axes gives {'b': 0} for params, which is {'w': float64[3]}",
    ),
    (lambda: dh.vmap(add, 1)(M, V), SHAPE, "cannot map axis 1 of y, which is float64[3]"),
    (lambda: dh.vmap(add)(V, 2.0), SHAPE, "cannot map axis 0 of y, which is float64[]"),
    (lambda: dh.vmap(add, None)(V, V), ValueError, "maps no array"),
    (lambda: dh.vmap(add, (0, 1.0)), TypeError, "in_axes must be an int, None or a nest"),
    (lambda: dh.vmap(add, randomness="any"), ValueError, "not 'any'"),
    (lambda: dh.vmap(np.sin, 0, 2)(M), SHAPE, "axis 2 of the result, which is float64[3]"),
    (lambda: dh.vmap(np.sin, 0, (0, 0))(M), ValueError, "out_axes gives (0, 0) for the result"),
    (
        lambda: dh.vmap(np.sin, 0, None)(M),
        SHAPE,
        "None for the result, but this float64[3] differs",
    ),
    (
        lambda: dh.vmap(accumulate, (0, None))(M, V),
        SHAPE,
        "batch of 2 to into, which is float64[3]",
    ),
    (lambda: dh.vmap(lambda x: accumulate(x, TOTAL))(M), SHAPE, "to TOTAL, which is float64[3]"),
    (lambda: dh.vmap(lambda x: accumulate(M[0], x))(M), UNSUPPORTED, "memory of x, which is"),
    (lambda: dh.vmap(lambda x: V.fill(2))(V), UNSUPPORTED, "memory of x, which is float64[3]"),
    (lambda: dh.vmap(lambda x: x[x > 0])(M), SHAPE, "depends on batched values"),
    (lambda: dh.functionalize(add, remove="views"), ValueError, "not 'views'"),
    (lambda: dh.checkpoint(add, policy=all), UNSUPPORTED, "policy"),
    (lambda: dh.grad(dh.custom_vjp(np.sin))(1.0), dh.TraceError, "give it one with defvjp"),
    (lambda: dh.grad(lambda x: keyword_only(x, k=2))(1.0), TypeError, "`k` must be passed by"),
    (lambda: dh.grad(with_rule(np.sin, add))(V), TypeError, "fwd must return a pair"),
    (lambda: dh.grad(with_rule(keep, lambda _, g: g))(V), TypeError, "bwd must return a tuple"),
    (
        lambda: dh.grad(with_rule(keep, lambda _, g: (M,)))(V),
        SHAPE,
        "bwd[0] is float64[2,3], but x is float64[3]",
    ),
    (lambda: dh.jacfwd(with_rule(keep, lambda _, g: (g * g,)))(V), TypeError, "linear"),
    (lambda: dh.grad(closing_over)(V), (TypeError, UNSUPPORTED), "custom_vjp"),
]


@pytest.mark.parametrize(("mistake", "kind", "words"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistake(mistake, kind, words):
    with pytest.raises(kind) as caught:
        mistake()
    assert words in str(caught.value)
    assert "internal" not in str(caught.value)
    assert "test_misuse.py:" in str(caught.value)
    assert (V == 1).all() and (M == 1).all() and not TOTAL.any()


def test_a_batched_write_to_the_outside_names_its_own_line():
    with pytest.raises(dh.ShapeError, match=r"in accumulate\n    into \+= x"):
        dh.vmap(accumulate, (0, None))(M, V)


@pytest.mark.parametrize(
    "mistake", [lambda: dh.grad(np.dot)(V, M), lambda: dh.vjp(lambda x: x @ M, V)]
)
def test_only_the_user_s_frames_show(mistake):
    with pytest.raises(dh.ShapeError) as caught:
        mistake()
    assert {str(entry.path) for entry in caught.traceback} == {__file__}


def test_nesting_has_a_limit():
    f = np.sin
    for _ in range(40):
        f = dh.checkpoint(f)
    with pytest.raises(dh.UnsupportedError, match="nested more than 32 deep"):
        f(1.0)
