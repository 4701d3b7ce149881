"""The public names."""

import copy
import gc
import inspect
import pickle
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scenarios import assert_same, traces, vector

import downhaul as dh
from downhaul import _native


def relax(u, weight=0.5):
    """One sweep."""
    u[1:-1] = weight * (u[:-2] + u[2:])
    return np.sum(u * u), (u * u)[::2]


@dh.jit(target="cpu", dynamic=False)
def double(x):
    return x * 2


def test_jitted_function_looks_like_the_original():
    f = dh.jit(relax)
    assert (f.__name__, f.__doc__) == ("relax", "One sweep.")
    assert inspect.signature(f) == inspect.signature(relax)
    assert pickle.loads(pickle.dumps(double)) is double
    assert pickle.loads(pickle.dumps(f)).__wrapped__ is relax


def test_copy_of_an_object_has_its_own_compiled_method():
    class Model:
        def __init__(self):
            self.w, self.apply = vector(), dh.jit(self._apply)

        def _apply(self, x):
            return x * self.w

    other = copy.deepcopy(Model())
    other.w *= 2
    assert_same(other.apply(1.0), vector() * 2)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"dynamic": "yes"}, TypeError),
        ({"target": "abacus"}, ValueError),
        ({"static_argnums": 2}, ValueError),
        ({"static_argnames": "absent"}, ValueError),
    ],
)
def test_bad_options(options, kind):
    with pytest.raises(kind, match=next(iter(options))):
        dh.jit(relax, **options)


def test_stats():
    f, before = dh.jit(lambda x: x + 1, dynamic=False), dh.stats()
    for size in (3, 3, 4, 3, 4):
        f(vector(size))
    change = {name: count - before[name] for name, count in dh.stats().items()}
    assert change == dict.fromkeys(("disk_hits", "total", "ok", "not_ok"), 0) | {
        "traces": 2,
        "compiles": 2,
        "memory_hits": 3,
    }


def test_each_of_many_entries_is_found():
    f = dh.jit(lambda name, n, x: (name, n, x.shape), static_argnums=1, dynamic=False)
    cases = [(name, n, vector(size)) for name in "ab" for n in (1, 1.0, (1,)) for size in (1, 2)]
    with traces(len(cases)):
        for name, n, x in cases * 2:
            assert_same(f(name, n, x), (name, n, x.shape))


def test_graph():
    graph = dh.trace(relax, vector(10)[::2], weight=0.25)
    line = relax.__code__.co_firstlineno + 2
    assert f'"{__file__}":{line}' in str(graph)
    assert [node.name for node in graph.inputs] == ["u", "weight"]
    assert graph.inputs[0].meta == dh.TensorMetadata((5,), np.float64, False, (2,), None, False, {})
    assert [node.meta.shape for node in graph.outputs] == [(), (3,)]
    assert graph.outputs[0].location == f"{__file__}:{line + 1}"
    add = next(node for node in graph.nodes if node.name == "dh.add")
    assert (add.location, add.meta.shape, add.meta.dtype) == (f"{__file__}:{line}", (3,), float)


def test_run_passes_gives_a_new_graph():
    graph = dh.trace(relax, vector(5))
    text = str(graph)
    optimised = graph.run_passes("dh-functionalize,dh-cse")
    assert str(graph) == text
    before, after = ([node.name for node in each.nodes] for each in (graph, optimised))
    assert (before.count("dh.write"), before.count("dh.mul")) == (1, 3)
    assert (after.count("dh.write"), after.count("dh.mul")) == (0, 2)
    ours, theirs = vector(5) ** 2, vector(5) ** 2
    assert_same((optimised.compile()(ours), ours), (relax(theirs), theirs))
    with pytest.raises(ValueError, match="no-such-pass"):
        graph.run_passes("no-such-pass")


def test_executable():
    executable = dh.trace(lambda x, s: {"y": x * s}, vector(), 2.0).compile()
    assert isinstance(executable, dh.Executable)
    assert_same(executable(-vector(), 3.0), {"y": -3 * vector()})
    assert "dh.mul" in executable.stages["input"]
    assert "define" in executable.stages["llvm"]
    assert "mul" in executable.stages["asm"]
    with pytest.raises(dh.TraceError, match=r"x is float64\[3\]"):
        executable(vector(4), 2.0)


def test_text_goes_through_the_pipeline_to_llvm():
    run = subprocess.run(
        ["downhaul-opt", "--dh-cpu-pipeline", "--mlir-print-op-generic"],
        input=str(dh.trace(relax, vector(100), 0.25)),
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r'"(\w+)\.[\w.]+"\(', run.stdout)) == {"builtin", "llvm"}


def test_log_says_why(monkeypatch, capsys):
    f = dh.jit(lambda x, mode: x + len(mode))
    monkeypatch.setenv("DOWNHAUL_LOG", "1")
    for arguments in ((vector(), "a"), (vector(4), "a"), (vector(4), "bb")):
        f(*arguments)
    log = capsys.readouterr().err
    assert re.search(
        r"first call.*traced .* ms.*compiled .* ms.*x is float64\[3\].*mode", log, re.S
    )
    assert re.search(r"ms: graph [\d.]+, kernels .*, llvm [\d.]+, load [\d.]+\n", log)
    assert "dh.add" not in log
    monkeypatch.setenv("DOWNHAUL_LOG", "2")
    f(vector(), "c")
    assert re.search(r"stage input:.*dh\.add.*stage asm:", capsys.readouterr().err, re.S)


def test_internal_failure_leaves_a_file_to_replay(monkeypatch, tmp_path):
    monkeypatch.setattr(_native, "compile", lambda *_: (None, "error: broken", []))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(dh.Error, match="bug in Downhaul") as caught:
        dh.jit(relax)(vector())
    command = str(caught.value).rpartition("To reproduce it: ")[2].split()
    assert Path(command[-1]).parent == tmp_path
    assert "llvm.func" in subprocess.run(command, capture_output=True, text=True).stdout


def test_number_of_threads():
    f, x = dh.jit(lambda x: np.exp(x).sum()), np.linspace(0, 1, 1 << 18)
    original, results = _native.thread_count(), []
    for count in (1, 3):
        dh.set_num_threads(count)
        assert _native.thread_count() == count
        results.append(f(x))
    dh.set_num_threads(original)
    assert results[0] == results[1]
    with pytest.raises(ValueError, match="from 1 to"):
        dh.set_num_threads(0)


def test_calls_from_many_threads():
    f = dh.jit(lambda x, s: (x * s).sum())
    cases = [(np.ones(size), float(s)) for s in range(50) for size in (10, 20_000, 30_000)]
    with traces(2), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda case: f(*case), cases)) == [x.size * s for x, s in cases]


def test_calls_keep_nothing_alive():
    class Model:
        def __init__(self):
            self.w = vector()
            self.step = dh.jit(self._step)

        def _step(self, x):
            return {"y": [x * self.w, x[1:]]}

    model, x = Model(), vector()
    model.step(x)
    gc.collect()
    counts = sys.getrefcount(x), sys.getrefcount(model.w), sys.getrefcount(x.dtype)
    blocks = sys.getallocatedblocks()
    for _ in range(1000):
        model.step(x)
    assert sys.getallocatedblocks() - blocks < 100
    assert counts == (sys.getrefcount(x), sys.getrefcount(model.w), sys.getrefcount(x.dtype))
    argument, owner = weakref.ref(x), weakref.ref(model)
    del x
    assert argument() is None
    del model
    gc.collect()
    assert owner() is None
