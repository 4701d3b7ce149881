"""dh.extend, and passes written in Python."""

import functools
import math
import operator
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import downhaul as dh
from downhaul.extend import decomposition, ir, rewrite

pytestmark = pytest.mark.usefixtures("no_decompositions")

X = np.array([0.5, 1.5, 2.5])


def test_a_ufunc_keeps_its_promotion_broadcasting_and_keywords():
    @decomposition(scipy.special.xlogy)
    def xlogy(x, y):
        assert x.shape == y.shape and x.dtype == y.dtype
        return np.where(x == 0, 0, x.astype(np.float64) * np.log(y))

    def f(counts, p, out):
        scipy.special.xlogy(counts, p[0], out=out, where=counts < 2)
        single = p.astype(np.float32)
        return scipy.special.xlogy(counts[:, None], p), scipy.special.xlogy(2, single), out

    results = [g(np.arange(4), X, np.full(4, 7.0)) for g in (dh.jit(f), f)]
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-6, strict=True)
    gradient = dh.vmap(dh.grad(scipy.special.xlogy, 1))(X, 2 * X)
    assert_allclose(gradient, [0.5] * 3)


def test_functions_of_any_kind():
    @decomposition(np.polyder)
    def polyder(p, m=1):
        return polyder(p[:-1] * np.arange(len(p) - 1, 0, -1), m - 1) if m else p

    @decomposition(scipy.special.log_softmax)
    def log_softmax(x, axis=None):
        return x - np.log(np.exp(x).sum(axis, keepdims=True))

    @decomposition(math.ulp)
    def ulp(x):
        return np.nextafter(x, np.inf) - x

    hidden = np.vectorize(lambda x: x if x > 1 else 0.0)
    decomposition(hidden)(lambda x: np.where(x > 1, x, 0))

    def f(x):
        return np.polyder(x, m=2), scipy.special.log_softmax(x, 0), math.ulp(x[1]), hidden(x)

    for actual, expected in zip(dh.jit(f)(X), f(X), strict=True):
        assert_allclose(actual, expected)


def test_compiled_functions_follow_the_latest_decomposition_and_what_it_reads():
    compiled, settings = dh.jit(lambda x: np.tanh(x)), {"limit": 1.0}
    executable = dh.trace(compiled, X).compile()
    assert_allclose(compiled(X), np.tanh(X))

    decomposition(np.tanh)(lambda x: np.minimum(x, settings["limit"]))
    assert_allclose(compiled(X), [0.5, 1, 1])
    settings["limit"] = 2.0
    assert_allclose(compiled(X), [0.5, 1.5, 2])

    decomposition(np.tanh)(lambda x: -np.tanh(x))
    assert_allclose(compiled(X), -np.tanh(X))
    assert_allclose(executable(X), np.tanh(X))


def test_the_disk_cache_serves_no_code_of_another_decomposition_or_pass(tmp_path):
    script = """if True:
        import sys, numpy as np, downhaul as dh
        x = np.array([0.5])
        if sys.argv[1] == "decomposed":
            dh.extend.decomposition(np.sin)(np.tan)
        graph = dh.trace(lambda x: np.exp(x), x)
        if sys.argv[1] == "decomposed":
            graph = graph.run_passes(dh.extend.rewrite("dh.exp")(lambda op: op.operands[0]))
        print(*dh.jit(lambda x: np.sin(x))(x), *graph.compile()(x), dh.stats()["compiles"])
    """
    environment = os.environ | {"DOWNHAUL_CACHE_DIR": str(tmp_path / "cache")}

    def run(mode):
        output = subprocess.check_output([sys.executable, "-c", script, mode], env=environment)
        return [*map(float, output.split())]

    assert_allclose(run("plain"), [np.sin(0.5), np.exp(0.5), 2])
    assert_allclose(run("decomposed"), [np.tan(0.5), 0.5, 2])
    assert_allclose(run("plain"), [np.sin(0.5), np.exp(0.5), 0])


def test_an_override_leaves_operators_and_other_functions_alone():
    decomposition(np.add)(operator.sub)
    by_name, as_operator, inside = dh.jit(lambda x: (np.add(x, 1), x + 1, np.polyval(x, 2.0)))(X)
    assert_allclose([by_name, as_operator], [X - 1, X + 1])
    assert_allclose(inside, np.polyval(X, 2.0))


@pytest.mark.parametrize(
    ("wrong", "kind", "message"),
    [
        (lambda x: None, TypeError, "decomposition of i0e gives 0 results, not 1"),
        (lambda x: x[:2], dh.ShapeError, r"gives float64\[2\] for operands of shape \(3,\)"),
        (lambda x: x * 1j, TypeError, "decomposition of i0e.*complex128"),
        (lambda x: scipy.special.i0e(x), dh.UnsupportedError, "i0e is not supported"),
    ],
)
def test_a_wrong_decomposition_is_an_error_each_time(wrong, kind, message):
    decomposition(scipy.special.i0e)(wrong)
    for _ in range(2):
        with pytest.raises(kind, match=f"(?s){message}.*test_extending.py"):
            dh.trace(lambda x: scipy.special.i0e(x), X)


def test_what_cannot_be_a_target():
    wrappers = functools.partial(np.add, 1), functools.cache(len), dh.jit(len)
    for target in ("np.add", np.add.reduce, X.sum, np.float32, *wrappers):
        with pytest.raises(TypeError, match="is for a function, a ufunc or a PyTorch op"):
            decomposition(target)
    with pytest.raises(TypeError, match="must be callable, not a str"):
        decomposition(np.add)("np.subtract")


@rewrite("dh.sin")
def sin_to_cos(op):
    return ir.Operation.create("dh.cos", [op.result.type], list(op.operands)).result


def waves(x):
    x[0] = np.sin(x[1])
    return dh.fori_loop(0, 2, lambda _, y: np.sin(y), x)


def test_a_rule_reaches_into_regions_and_leaves_the_original_alone():
    graph = dh.trace(waves, X)
    changed = graph.run_passes("dh-functionalize", sin_to_cos, "symbol-dce,dh-cse")
    x = X.copy()
    assert_allclose(changed.compile()(x), np.cos(np.cos([np.cos(1.5), 1.5, 2.5])))
    assert x[0] == pytest.approx(np.cos(1.5))
    assert "dh.cos" not in str(graph)
    place = next(node.location for node in graph.nodes if node.name == "dh.sin")
    assert next(node.location for node in changed.nodes if node.name == "dh.cos") == place


@pytest.mark.parametrize("rule", [lambda op: None, lambda op: op.result, lambda op: op.results])
def test_a_rule_may_leave_its_op(rule):
    graph = dh.trace(waves, X)
    assert graph.run_passes(rewrite("dh.sin")(rule)).nodes == graph.nodes


def main_of(module):
    return ir.SymbolTable(module)["main"]


def first_of(module):
    return main_of(module).regions[0].blocks[0].operations[0]


def adds_an_argument(module):
    function = main_of(module)
    (kind,) = function.type.inputs
    del function.attributes["arg_attrs"]
    function.entry_block.add_argument(kind, function.location)
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get([kind] * 2, [kind]))


def making(name, count=1):
    return rewrite("dh.sin")(
        lambda op: ir.Operation.create(name, [op.result.type], [op.operands[0]] * count).result
    )


AT_SIN = ".*test_extending.py.*np.sin"
BROKEN_PASSES = {
    f"leaves invalid IR: 'dh.add' op expected 2 operands{AT_SIN}": making("dh.add"),
    f"leaves invalid IR: unregistered operation 'dh.sine'{AT_SIN}": making("dh.sine"),
    f"uses math.cos on tensors{AT_SIN}": making("math.cos"),
    rf"gives 1.5 for a dh.sin, whose results are values of \(tensor<3xf64>\){AT_SIN}": (
        rewrite("dh.sin")(lambda op: 1.5)
    ),
    r"gives \(\) for a dh.sin": rewrite("dh.sin")(lambda op: []),
    "the pass adds_an_argument changes the type of @main": adds_an_argument,
    "changes the attributes of the arguments": lambda m: main_of(m).attributes.__delitem__(
        "arg_attrs"
    ),
    "removes the function @main": lambda module: main_of(module).erase(),
    "cannot erase a dh.sin whose result a func.return uses": lambda m: first_of(m).erase(),
    "cannot detach a dh.sin": lambda module: first_of(module).detach_from_parent(),
    "cannot erase the module": lambda module: module.erase(),
    "must change the module in place": lambda module: module,
}


@pytest.mark.parametrize("message", BROKEN_PASSES)
def test_a_broken_pass_is_an_error(message):
    graph = dh.trace(lambda x: np.sin(x), X)
    text = str(graph)
    with pytest.raises(dh.Error, match=f"(?s){message}"):
        graph.run_passes(BROKEN_PASSES[message])
    assert str(graph) == text


def test_handles_do_not_outlive_their_pass():
    kept = []
    dh.trace(waves, X).run_passes(lambda module: kept.append(first_of(module)))
    with pytest.raises(RuntimeError, match="invalidated"):
        kept[0].operation.verify()


def test_what_is_no_pass_or_op():
    with pytest.raises(TypeError, match="a pass is a name or a function, not a list"):
        dh.trace(waves, X).run_passes(["dh-cse"])
    with pytest.raises(ValueError, match="there is no op 'sin'"):
        rewrite("sin")
    with pytest.raises(TypeError, match="named by a string"):
        rewrite(waves)


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/extending/python_passes.py"))["main"]()
    before, after, results = capsys.readouterr().out.splitlines()
    assert "1 dh.log" in before
    assert "dh.log" not in after
    assert results == "before: inf, after: 999.0"
