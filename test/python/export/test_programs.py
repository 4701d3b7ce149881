"""`dh.export` of NumPy code, and calls of the programs that it gives."""

import dataclasses
import math
import runpy
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import downhaul as dh

rng = np.random.default_rng(0)
W = rng.normal(size=(4, 3))
SCALE = 0.5

Pair = namedtuple("Pair", "low high")


@dataclasses.dataclass
class Summary:
    total: np.ndarray
    missing: None
    label: str


def layer(x, gain=1.0, *, mode="tanh"):
    y = x @ W * gain * SCALE
    return np.tanh(y) if mode == "tanh" else y


@pytest.fixture(scope="module")
def program():
    return dh.export(layer, (np.ones((5, 4)), 2.0), {"mode": "tanh"}, dynamic=True)


def test_other_sizes_and_numbers(program):
    for rows in (5, 3, 1, 0):
        x = rng.normal(size=(rows, 4))
        assert_allclose(program(x, 0.25), layer(x, 0.25))
    assert_allclose(program(gain=3.0, x=W.T, mode="tanh"), layer(W.T, 3.0))


def test_any_strides_and_byte_order(program):
    x = rng.normal(size=(10, 8))[::-2, ::2]
    for each in (x, x.astype(">f8")):
        assert_allclose(program(each, 2.0), layer(x, 2.0))


def test_description(program):
    signature = "(x: float64[x.shape[0],4], gain: float, mode: 'tanh') -> float64[x.shape[0],3]"
    assert repr(program) == f"<Program layer{signature}>"
    assert program.constraints == ("x.shape[1] == 4",)
    assert list(program.weights) == ["W"] and np.shares_memory(program.weights["W"], W)
    shapes = {each.name: each.meta.shape for each in program.graph.inputs}
    assert shapes == {"x": (-1, 4), "W": (4, 3), "gain": ()}


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((np.ones((5, 4), "f4"), 1.0), {}, dh.TraceError, r"x is float32\[5,4\], but was exported"),
        ((np.ones(4), 1.0), {}, dh.ShapeError, r"x is float64\[4\], but was exported"),
        (
            (np.ones((5, 2)), 1.0),
            {},
            dh.ShapeError,
            r"test_programs.py:\d+ needs x.shape\[1\] == 4",
        ),
        (([1.0], 1.0), {}, dh.TraceError, "x is a list, but was exported as an array"),
        ((W.T, 1), {}, dh.TraceError, "gain is the int 1, but was exported as float"),
        ((W.T, 1.0), {"mode": "none"}, dh.TraceError, "mode is 'none', but was exported as 'tanh'"),
        ((W.T,), {}, dh.TraceError, "the argument gain is missing"),
        ((W.T, 1.0), {"axis": 0}, dh.TraceError, "without the argument axis"),
        ((W.T, 1.0, 2), {}, dh.TraceError, "takes 2 positional arguments, not 3"),
    ],
)
def test_other_arguments_are_refused(program, args, kwargs, error, message):
    with pytest.raises(error, match=message) as raised:
        program(*args, **kwargs)
    assert "program(*args, **kwargs)" in str(raised.value)


def test_static_sizes():
    program = dh.export(layer, (dh.ArraySpec((5, 4), "f8"),))
    with pytest.raises(dh.ShapeError, match=r"exported as float64\[5,4\]; with dynamic=True"):
        program(np.ones((6, 4)))
    with pytest.raises(dh.TraceError, match=r"gain is 2.0, but was exported as 1.0"):
        program(np.ones((5, 4)), 2.0)


def test_an_example_of_size_one():
    def mixed(x, column):
        return (x * column).T.reshape(-1) / math.sqrt(len(x))

    program = dh.export(mixed, (np.ones((1, 3)), np.ones((1, 1))), dynamic=True)
    for x in (np.ones((1, 3)), W):
        assert_allclose(program(x, x[:, :1]), mixed(x, x[:, :1]))


@pytest.mark.parametrize("size", [1, 3])
def test_a_batch_of_one_may_take_another_branch(size):
    program = dh.export(lambda x: x + 1 if len(x) == 1 else -x, (np.ones(size),), dynamic=True)
    assert [program(np.ones(n)).tolist() for n in (2, 1, 3)] == [[-1] * 2, [2], [-1] * 3]


def test_a_size_that_the_code_forces():
    program = dh.export(lambda x: x.reshape(()), (np.ones(1),), dynamic=True)
    with pytest.raises(dh.ShapeError, match=r"exported as float64\[1\].*does not fix"):
        program(np.ones(2))


def test_a_reshape_that_is_written_constrains_sizes():
    def f(x):
        x.T.reshape(-1)[0] = 9

    with pytest.raises(dh.ShapeError, match=r"needs x.shape\[1\] != 1"):
        dh.export(f, (np.ones((2, 3)),), dynamic=True)(np.ones((3, 1)))


def test_nests():
    def f(batch, bounds, summary):
        x = batch["x"] + batch["more"][0] + summary.total
        clipped = Pair(np.minimum(x, bounds.low), np.maximum(x, bounds.high))
        return {"pair": clipped, 3: [Summary(x.sum(), None, "sum"), len(x), float(x[0])]}

    x = np.arange(4.0)
    arguments = {"x": x, "more": (x,)}, Pair(1.0, x), Summary(x, None, "in")
    program = dh.export(f, arguments, dynamic=True)
    got, expected = program(*arguments), f(*arguments)
    assert_array_equal(got["pair"].high, expected["pair"].high)
    summary, *numbers = got[3]
    assert numbers == [4, 0.0] and [*map(type, numbers)] == [int, float]
    assert type(summary.total) is np.float64
    assert [*summary] == [summary[0], summary["missing"], summary.label] == [18, None, "sum"]
    assert repr(summary).startswith("Summary(total=")
    assert dh.jit(program)(*arguments)[3][0].total == 18
    with pytest.raises(dh.TraceError, match=r"batch\['more'\] is a tuple of 2, but .* as \(\*,\)"):
        program({"x": x, "more": (x, x)}, *arguments[1:])


def test_writes_and_views():
    def f(a, b):
        a[1:] = a[:-1] + b
        y = np.exp(a)
        return a, a.reshape(2, -1).T[1:], y, y[::2], a[a > 2]

    program = dh.export(f, (np.zeros(4), np.zeros(3)), dynamic=True)
    for a in (np.arange(6.0), np.arange(6.0).astype(">f8")):
        copy = a.astype(float)
        results = program(a, np.ones(5))
        for got, expected in zip((a, *results), (copy, *f(copy, np.ones(5))), strict=True):
            assert_allclose(got, expected)
    a = np.arange(6.0)
    same, view, y, part, _ = program(a, np.ones(5))
    assert same is a and np.shares_memory(view, a) and np.shares_memory(y, part)
    with pytest.raises(dh.UnsupportedError, match="a and b share memory"):
        program(a, a[1:])


class Averager:
    def __init__(self):
        self.mean = np.zeros(3)
        self.steps = np.zeros(4, int)
        self.first = self.steps[:1]

    def __call__(self, x):
        before = self.mean
        self.mean = 0.5 * (self.mean + x)
        self.steps += 1
        return before + self.first


def test_state_advances_in_the_program_alone():
    original, x = Averager(), np.arange(3.0)
    program = dh.export(original, (x,))
    results = [program(x) for _ in range(3)]
    assert not original.mean.any() and not original.steps.any()
    assert_array_equal(results, [original(x) for _ in range(3)])
    assert_array_equal(program.weights["mean"], original.mean)


def test_draws():
    program = dh.export(lambda x: x + dh.random.random(x.shape), (np.zeros(4),))
    dh.random.seed(1)
    results = [program(np.zeros(4)) for _ in range(2)]
    dh.random.seed(1)
    assert_array_equal(results, [dh.random.random(4) for _ in range(2)])


def test_inside_other_traces(program):
    x = rng.normal(size=(2, 5, 4))

    def uses(f):
        return dh.vmap(lambda row: f(row, 2.0))(x), dh.grad(lambda y: f(y, 2.0).sum())(x[0])

    for got, expected in zip(dh.export(lambda: uses(program), ())(), uses(layer), strict=True):
        assert_allclose(got, expected)
    assert_allclose(program.graph.compile()(x[0, :3], 2.0, mode="tanh"), layer(x[0, :3], 2.0))


def test_a_derivative_that_would_be_wrong_is_refused():
    program = dh.export(lambda x: np.linalg.norm(x), (np.ones(3),))
    with pytest.raises(dh.UnsupportedError, match="cannot be differentiated"):
        dh.grad(program)(np.zeros(3))


LOG = []


def logs(x):
    LOG.append(x)


def draws(x):
    return x + rng.normal(size=3)


def branches(x):
    return sorted(x)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (logs, r"a change to LOG(.|\n)*LOG.append\(x\)"),
        (draws, r"rng.normal.* needs Python at each call(.|\n)*in draws"),
        (branches, r"sorted\(x\)"),
        (lambda x: {x.ndim}, "result is a set"),
    ],
)
def test_what_cannot_be_captured(f, message):
    with pytest.raises(dh.Error, match=message):
        dh.export(f, (np.ones(3),))
    assert not LOG


def test_wrong_use():
    with pytest.raises(TypeError, match="a tuple of arguments, not a ndarray"):
        dh.export(layer, np.ones((5, 4)))
    with pytest.raises(dh.UnsupportedError, match="changes a container"):
        dh.export(lambda items: items.append(1), ([W],))
    with pytest.raises(dh.UnsupportedError, match="x has the dtype <U1"):
        dh.export(layer, (np.array(["a"]),))


def test_the_example(capsys):
    runpy.run_path(
        str(Path(__file__).parents[3] / "examples/saved_program.py"), run_name="__main__"
    )
    assert "both match NumPy" in capsys.readouterr().out


def test_the_layout_of_a_small_result_is_no_constraint():
    def f(a):
        return np.concatenate([a.T, a.T]), a.T.sum(0)

    program = dh.export(f, (np.ones((3, 4, 5)),), dynamic=True)
    for shape in (3, 4, 1), (3, 4, 0):
        np.testing.assert_equal(program(np.ones(shape)), f(np.ones(shape)))
