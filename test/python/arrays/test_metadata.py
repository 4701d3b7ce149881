"""What a graph reports of its values, and tracing without arrays."""

import numpy as np
import pytest
from samples import program

import downhaul as dh


def last(graph, name):
    return [node.meta for node in graph.nodes if node.name == name][-1]


@pytest.mark.parametrize("passes", [None, "dh-infer-shapes", "dh-functionalize,dh-cse"])
@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("np.exp(fortran)", "dh.exp"),
        ("np.exp(fortran.copy())", "dh.exp"),
        ("np.exp(a, order='F')", "dh.exp"),
        ("strided[::2, 1:]", "dh.slice"),
        ("permuted.sum(1)", "dh.reduce"),
        ("cube.transpose(1, 2, 0)", "dh.transpose"),
        ("np.broadcast_to(v, (2, 7))", "dh.broadcast"),
        ("np.concatenate([fortran, fortran])", "dh.concat"),
        ("t = fortran * 2; t[0] = 1; np.sin(t[:, 1:])", "dh.sin"),
    ],
)
def test_an_op_reports_eagers_layout(source, name, passes):
    case = program(source)
    expected, graph = case.function(*case.arguments()), dh.trace(case.function, *case.arguments())
    meta = last(graph.run_passes(passes) if passes else graph, name)
    stride = tuple(stride // expected.itemsize for stride in expected.strides)
    assert meta[:4] == (expected.shape, expected.dtype, False, stride)
    assert (meta.memory_format == "contiguous") == expected.flags.c_contiguous


def test_an_op_that_a_pass_made_follows_its_operands():
    def f(a):
        a[1:] = 0

    graph = dh.trace(f, np.ones((3, 4), order="F")).run_passes("dh-functionalize")
    assert last(graph, "dh.update_slice").stride == (1, 3)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("axes", "memory_format"),
    [
        ((0, 1, 2, 3), "contiguous"),
        ((0, 3, 1, 2), "channels_last"),
        ((0, 4, 1, 2, 3), "channels_last_3d"),
        ((0, 2, 1), None),
        ((3, 2, 1, 0), None),
    ],
)
def test_memory_formats(axes, memory_format, dynamic):
    spec = dh.ArraySpec(range(2, 2 + len(axes)), np.float32)
    graph = dh.trace(lambda x: np.tanh(x.transpose(axes)), spec, dynamic=dynamic)
    assert last(graph, "dh.tanh").memory_format == memory_format
    assert graph.outputs[0].meta.memory_format == memory_format


def test_a_spec_takes_no_memory():
    def step(state, weights):
        state["x"][0] += 1
        return state["x"] @ weights[0]

    n = 10**8
    specs = {"x": dh.ArraySpec((n, n), "float32")}, [dh.ArraySpec((n, 3), np.float32)]
    graph = dh.trace(step, specs[0], weights=specs[1]).run_passes("dh-infer-shapes")
    assert graph.inputs[0].meta[:5] == ((n, n), np.float32, False, (n, 1), "contiguous")
    assert last(graph, "dh.dot").shape == (n, 3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_of_specs_runs_on_arrays(dynamic):
    def add(x, y):
        x += y

    spec = dh.ArraySpec((2, 3), float)
    compiled, x = dh.trace(add, spec, spec, dynamic=dynamic).compile(), np.ones((2, 3))
    compiled(x, np.full((2, 3), 2.0))
    assert x.tolist() == [[3, 3, 3]] * 2
    with pytest.raises(dh.TraceError, match="other arguments"):
        compiled(np.ones((3, 2)).T, x)


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        (-1, float, ValueError),
        ((2**40, 2**40), float, ValueError),
        (2.5, float, TypeError),
        (3, object, dh.UnsupportedError),
    ],
)
def test_bad_specs(shape, dtype, error):
    with pytest.raises(error):
        dh.ArraySpec(shape, dtype)


def test_table():
    def f(x):
        return -x.T

    lines = dh.trace(f, dh.ArraySpec((2, 3), np.int32)).table().splitlines()
    assert lines[1].startswith("x ") and lines[-1].startswith("result0 ")
    assert lines[0] == "name          shape   dtype  strides  format      location"
    place = f"test_metadata.py:{f.__code__.co_firstlineno + 1}"
    assert lines[3] == f"dh.neg        (3, 2)  int32  (1, 3)               {place}"
