"""What `dh.explain` finds of each kernel, and that finding it changes nothing."""

import random
import re
import tempfile

import numpy as np
import pytest
from explained import data_of, explain, kernels_of, module_from, place_of

import downhaul as dh
from downhaul.explanation import measuring


def layer(x, w):
    h = x @ w
    return np.tanh(h)


def test_the_page_goes_to_a_new_private_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first, second = (dh.explain(np.exp, np.ones(4)) for _ in range(2))
    assert {first.path, second.path} == {*tmp_path.glob("downhaul-exp-*.html")}
    assert first.path != second.path
    assert first.path.stat().st_mode & 0o077 == 0
    assert str(first).endswith(f"The page is {first.path}")


def test_an_elementwise_kernel(tmp_path):
    def blend(a, b):
        both = a + b
        return np.sqrt(both)

    explanation = explain(tmp_path, blend, np.ones(1000), b=np.ones(1000))
    (kernel,) = kernels_of(explanation)
    assert kernel.ops == ("sqrt", "add")
    assert {*kernel.locations} == {place_of(blend, "a + b"), place_of(blend, "sqrt")}
    assert (kernel.launches, kernel.bytes, kernel.flops) == (1, 3 * 8000, 2000)
    assert kernel.seconds > 0 and explanation.seconds > 0
    assert re.search(rf"^{kernel.name} .* 1 +1000 +24.0 kB .* sqrt, add$", str(explanation), re.M)


def test_a_product_with_its_epilogue_is_one_kernel(tmp_path):
    x, w = np.ones((96, 64), np.float32), np.ones((64, 128), np.float32)
    (kernel,) = kernels_of(explain(tmp_path, layer, x, w))
    assert kernel.name.startswith("matmul.f32 + ")
    assert kernel.locations == (place_of(layer, "x @ w"), place_of(layer, "tanh"))
    assert kernel.flops == 2 * 96 * 64 * 128 + 96 * 128
    assert kernel.bytes == x.nbytes + w.nbytes + 96 * 128 * 4


def test_overlapping_reads_count_once(tmp_path):
    explanation = explain(tmp_path, lambda u: u[:-2] + u[2:], np.ones(1000))
    assert kernels_of(explanation)[0].bytes == 8 * (1000 + 998)


def test_equal_kernels_share_a_row_and_keep_their_lines(tmp_path):
    def twice(w, x):
        y = w @ x
        return w @ y

    (kernel,) = kernels_of(explain(tmp_path, twice, np.ones((300, 300)), np.ones(300)))
    assert (kernel.launches, kernel.flops) == (2, 4 * 300 * 300)
    assert {*kernel.locations} == {place_of(twice, "w @ x"), place_of(twice, "w @ y")}


def test_work_on_a_rows_scratch_counts_for_each_row(tmp_path):
    def normalise(x):
        return x / np.sqrt(x.sum(axis=1, keepdims=True))

    (kernel,) = kernels_of(explain(tmp_path, normalise, np.ones((50, 100))))
    assert (kernel.bytes, kernel.flops) == (2 * 8 * 5000, 5000 + 50 + 5000)


def test_launches_in_a_loop_are_counted_as_it_runs(tmp_path):
    def halve(x):
        while x.max() > 1:
            x = x * 0.5
        return x

    kernels = kernels_of(explain(tmp_path, halve, np.full(5000, 128.0)))
    (kernel,) = (each for each in kernels if each.ops == ("mul",))
    assert (kernel.launches, kernel.flops) == (7, 7 * 5000)


def test_a_loop_of_scalar_code_is_a_row(tmp_path):
    def running(x):
        for i in range(1, len(x)):
            x[i] = x[i - 1] * 0.5

    (kernel,) = kernels_of(explain(tmp_path, running, np.ones(1001)))
    assert (kernel.name, kernel.launches, kernel.flops) == ("loop", 1, 1000)
    assert place_of(running, "0.5") in kernel.locations


def test_symbolic_sizes_are_counted_for_this_call(tmp_path):
    class Model:
        @dh.jit(dynamic=True)
        def double(self, x):
            return x * 2

    explanation = explain(tmp_path, Model().double, np.ones(777))
    assert "f64[?]" in str(explanation)
    assert (kernels_of(explanation)[0].bytes, kernels_of(explanation)[0].flops) == (16 * 777, 777)


def test_a_gradient_has_the_lines_of_its_function(tmp_path):
    def loss(x):
        return np.sin(x).sum()

    (kernel,) = kernels_of(explain(tmp_path, dh.vmap(dh.grad(loss)), np.ones((4, 100))))
    assert "cos" in kernel.ops and place_of(loss, "sin") in kernel.locations


def test_a_saved_program(tmp_path, monkeypatch):
    user = module_from(tmp_path / "net.py", b"def net(x):\n    return x * x\n")
    dh.export(user.net, (np.ones(100),)).save(tmp_path / "net.dhp")
    program = dh.load(tmp_path / "net.dhp")

    def source():
        explanation = explain(tmp_path, program, np.ones(100))
        assert kernels_of(explanation)[0].locations == ("net.py:2",)
        return data_of(explanation)["files"][0]["lines"]

    assert source() == ["# (no source)"]
    monkeypatch.chdir(tmp_path)
    assert source() == ["def net(x):", "    return x * x"]


def test_a_file_that_is_not_a_program_is_not_shown(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("private\n")
    function = eval(compile("lambda x: x + 1", str(notes), "eval"))
    assert "private" not in explain(tmp_path, function, np.ones(3)).path.read_text()


def test_an_edited_file_is_read_again(tmp_path):
    for body in ("x + 1", "x * 200"):
        user = module_from(tmp_path / "edited.py", f"def f(x): return {body}".encode())
        (file,) = data_of(explain(tmp_path, user.f, np.ones(3)))["files"]
        assert file["lines"] == [f"def f(x): return {body}"]


def test_a_function_with_nothing_to_compute(tmp_path):
    explanation = explain(tmp_path, lambda x: x[1:], np.ones(3))
    assert [kernel.name for kernel in explanation.kernels] == ["host"]


@pytest.mark.parametrize(
    ("function", "argument", "note", "last_stage"),
    [
        (dh.jit(layer, target="cuda"), np.ones((64, 64)), "Code for a GPU is not run", "ptx"),
        (layer, dh.ArraySpec((64, 64), np.float64), "with an ArraySpec is not run", "asm"),
    ],
)
def test_what_is_not_run_has_counts_but_no_times(function, argument, note, last_stage, tmp_path):
    explanation = explain(tmp_path, function, argument, argument)
    assert note in str(explanation) and note in explanation.path.read_text()
    assert {explanation.seconds, *(kernel.seconds for kernel in explanation.kernels)} == {None}
    assert sum(kernel.flops for kernel in explanation.kernels) == 2 * 64**3 + 64**2
    stage = data_of(explanation)["stages"][-1]
    assert stage["name"] == last_stage and any(stage["origins"])


@pytest.mark.parametrize(("kernel", "is_doubted"), [(0.95, False), (0.5, True), (1.5, True)])
def test_times_that_do_not_add_up_are_doubted(kernel, is_doubted, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "time_sites", lambda *_: measuring.Times(1.0, [0.0, kernel]))
    assert ("times differ" in str(explain(tmp_path, np.exp, np.ones(100)))) == is_doubted


def test_the_assembly_is_that_of_an_ordinary_compilation(tmp_path):
    def instructions(lines):
        return [line.split()[0] for line in lines if re.match(r"\s+[a-z]", line)]

    args = np.ones((3, 50)), np.ones((50, 70))
    ordinary = instructions(dh.trace(layer, *args).compile().stages["asm"].splitlines())
    assert len(ordinary) > 100
    shown = data_of(explain(tmp_path, layer, *args))["stages"][-1]["lines"]
    assert instructions(shown) == ordinary


def test_nothing_changes(tmp_path, capsys):
    class State:
        weights, steps, losses = np.ones(8), 0, ()

    def step(state, a, b, generator):
        a += b + generator.normal(size=8) + np.random.rand(8) + random.random()
        np.random.seed(5)
        state.weights[:] = a + dh.random.normal(size=8)
        state.steps += 1
        print(a.sum())

    def draws():
        return generator.random(), np.random.rand(), random.random(), dh.random.random()

    def seed():
        for each in (random, np.random, dh.random):
            each.seed(0)
        return np.random.default_rng(0)

    generator = seed()
    expected = draws()
    state, base, generator = State(), np.arange(12.0), seed()
    assert kernels_of(explain(tmp_path, step, state, base[:8], base[4:], generator))
    assert draws() == expected
    assert (base.tolist(), state.weights.tolist(), state.steps) == ([*range(12)], [1] * 8, 0)
    assert capsys.readouterr().out == ""


def test_each_run_finds_its_arguments_afresh(tmp_path):
    def once(x):
        assert x[0] == 0
        x += 1

    assert explain(tmp_path, once, np.zeros(200)[::-2]).seconds > 0


def test_later_traces_have_no_callers(tmp_path):
    def outer(x):
        return layer(x, x)

    explain(tmp_path, outer, np.ones((2, 2)))
    assert "callsite" not in str(dh.trace(outer, np.ones((2, 2))))


def test_errors_name_the_users_line():
    def pick(x, i):
        return x[i]

    with pytest.raises(IndexError, match=r"index 5 .*\n.*\n +return x\[i\]"):
        dh.explain(lambda x, i: pick(x, i), np.ones(3), np.array([5]))
    with pytest.raises(dh.ShapeError, match="h = x @ w"):
        dh.explain(layer, np.ones((2, 3)), np.ones((2, 3)))
    with pytest.raises(TypeError, match="needs a callable, not a ndarray"):
        dh.explain(np.ones(3))
    with pytest.raises(dh.UnsupportedError, match="inside a compiled function"):
        dh.jit(lambda x: dh.explain(np.exp, x))(np.ones(3))
