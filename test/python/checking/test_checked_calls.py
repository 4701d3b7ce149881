"""DOWNHAUL_CHECK=1 on NumPy code: what it reports, and what it must not."""

import collections
import dataclasses
import io
import logging
import random
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from check_reports import line_of, report

import _downhaul_command
import downhaul as dh
from downhaul import _native
from downhaul.numpy import registry
from downhaul.tracing.capture import containers

X = np.array([0.0, 0.5, 1.0, 1.5])


def helper(x):
    scaled = x * 2
    bent = np.sin(scaled)
    return bent + 1


def chain(x):
    shifted = x + 1
    return {"a": shifted, "b": helper(shifted) ** 2}


def test_the_report_leads_to_the_first_wrong_line(miscompile):
    miscompile("dh.sin", "dh.cos")
    text = report(dh.jit(chain), X)
    expected, actual = ((f(2.0) + 1) ** 2 for f in (np.sin, np.cos))
    assert f"chain: result['b'][0] is {str(actual)[:12]}" in text
    assert f"in the original it is {expected} (4 of 4 elements)" in text
    assert line_of(helper, "np.sin") + "\n  where bent[0] is -0.416" in text


def test_the_reproducer_runs(miscompile, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    miscompile("dh.sin", "dh.cos")
    text = report(dh.jit(lambda x, s: np.sin(x * s) + rng.random(4)), X, 2.0)
    monkeypatch.chdir(Path(text.split()[-1]))
    command = shlex.split(Path("report.txt").read_text().splitlines()[-1])
    monkeypatch.setenv("DOWNHAUL_CHECK", "0")
    assert _downhaul_command.main([*command[1:], "-o", "again.npy"]) == 0
    np.testing.assert_array_equal(np.load("again.npy"), np.load("compiled.npy"))
    drawn = np.random.default_rng(0).random(4)
    np.testing.assert_array_equal(np.load("original.npy"), np.sin(X * 2) + drawn)


def test_an_executable_and_a_written_argument(miscompile):
    def update(u):
        u[2:] = np.sin(u[2:])

    miscompile("dh.sin", "dh.cos")
    u = X.copy()
    text = report(dh.trace(update, u).compile(), u)
    assert "u[2] is 0.540" in text and "(2 of 4 elements)" in text
    assert line_of(update, "np.sin") in text
    np.testing.assert_allclose(u[2:], np.cos(X[2:]))


def test_a_fault_in_a_kept_loop(miscompile):
    def iterate(x):
        y = x + 1
        for _ in range(100):
            y = np.sin(y)
        return y * 2

    miscompile("dh.sin", "dh.cos")
    text = report(dh.jit(iterate), X)
    assert "inside a compiled loop" in text and line_of(iterate, "np.sin") in text


def test_a_fault_that_watching_hides(miscompile):
    def f(x):
        y = np.sin(x)
        return x, y

    compiled = dh.jit(f)
    miscompile("dh.sin", "dh.cos")
    with pytest.raises(dh.Error):
        compiled(X)
    miscompile("dh.sin", "dh.sin")
    assert "The original has that value after\n  test_checked_calls" + line_of(
        f, "np.sin"
    ) in report(compiled, X)


def test_small_errors_count_and_so_do_integers(miscompile):
    miscompile("1.000000e+00", "1.000001e+00")
    assert "result[0] is 1.000001," in report(dh.jit(lambda x: x + 1.0), X)
    miscompile("dh.add", "dh.sub")
    assert "result is -1, but in the original it is 1" in report(
        dh.jit(lambda i: i[0] + i[1]), np.arange(2)
    )


def test_types_and_aliasing(monkeypatch):
    monkeypatch.setitem(registry.METHODS, "astype", lambda self, dtype: self + 0)
    text = report(dh.jit(lambda x: x.astype(np.float32)), X)
    assert "is an array of float64[4], but in the original it is an array of float32[4]" in text
    monkeypatch.setitem(registry.METHODS, "copy", lambda self: self[:])
    text = report(dh.jit(lambda x: x.copy()), X)
    assert "result shares memory with x, but in the original with nothing" in text


def test_a_lost_store(monkeypatch):
    class Model:
        steps = 0

        def step(self, x):
            self.steps = 5
            return x

    monkeypatch.setattr(containers.CapturedDict, "changes", lambda self: iter(()))
    text = report(dh.jit(Model.step), Model(), X)
    assert "self.steps is absent, but in the original it is 5" in text
    assert line_of(Model.step, "self.steps") in text


def test_exceptions(miscompile):
    def pick(x, i):
        return x[i + 2]

    with pytest.raises(IndexError):
        dh.jit(pick)(X, np.array([3]))
    miscompile("dh.add", "dh.sub")
    text = report(dh.jit(pick), X, np.array([3]))
    assert "the call returns, but in the original it raises IndexError" in text
    assert line_of(pick, "x[i") in text
    assert "the call raises IndexError" in report(dh.jit(pick), X, np.array([-3]))


@dataclasses.dataclass(slots=True)
class Totals:
    total: float = 0.0


def test_effects_happen_once(capsys, monkeypatch):
    def make():
        class Holder:
            count = 0

        holder, totals, calls, seen = Holder(), Totals(), 0, set()
        holder.w, holder.grid = np.ones(3), np.zeros((2, 3))
        history, recent, table = [], collections.deque(maxlen=2), {"old": 1, "kept": 2}
        rng, python = np.random.default_rng(1), random.Random(2)
        inner = dh.jit(lambda x: x * 3)

        def step(x):
            nonlocal calls
            calls += 1
            Holder.count += 2
            x += rng.normal(size=3) + np.random.random(3) + python.random() + dh.random.random(3)
            x += random.random()
            holder.w = holder.w - inner(x)
            holder.grid[1] += x
            totals.total += x.sum()
            history.append(holder.w[0])
            recent.append(calls)
            table["new"] = table.pop("old", 0)
            seen.add("step")
            print("sum", x[0] > 100)
            return x[1:], holder

        random.seed(5)
        np.random.seed(3)
        dh.random.seed(4)
        x, compiled = np.zeros(3), dh.jit(step)
        for _ in range(3):
            view, _ = compiled(x)
        assert np.shares_memory(view, x)
        kept = [x, holder.w, holder.grid, totals.total, history, [*recent], table, seen, calls]
        draws = [each.random() for each in (rng, python, random, np.random, dh.random)]
        return [*kept, Holder.count, draws, capsys.readouterr()]

    with_check = make()
    monkeypatch.setenv("DOWNHAUL_CHECK", "0")
    np.testing.assert_equal(with_check, make())


def test_a_stream_is_written_once(capsys):
    dh.jit(lambda x: print(x[1], file=sys.stdout))(X)
    assert tuple(capsys.readouterr()) == ("0.5\n", "")
    dh.jit(lambda x, file: print(x[1], file=file))(X, file := io.StringIO())
    assert file.getvalue() == "0.5\n"
    assert "not checked, as what the original writes to file" in capsys.readouterr().err


def test_a_log_line_is_written_once(caplog):
    def f(x):
        logging.warning("here")
        return x + 1

    compiled = dh.jit(f)
    compiled(X), compiled(X)
    assert caplog.messages == ["here"]


def test_unwritten_memory_is_noted_and_the_rest_is_checked(miscompile, capsys):
    def half(x):
        out = np.empty(4000)
        out[:4] = np.sin(x)
        return out

    _native.run_filled(0x40, lambda: dh.jit(half)(X))
    assert "result cannot be compared: part of it is memory" in capsys.readouterr().err
    miscompile("dh.sin", "dh.cos")
    assert "(4 of 4,000 elements)" in report(dh.jit(half), X)


def test_rounding_that_grows_is_noted_once(capsys):
    def chaos(x):
        for _ in range(200):
            x = np.sin(9 * x)
        return x

    compiled = dh.jit(chaos)
    for _ in range(2):
        compiled(np.linspace(0.1, 0.4, 64))
    assert capsys.readouterr().err.count("rounding alone moves the original as much") == 1


def test_honest_rounding_passes_in_silence(capsys):
    def f(a):
        return a @ a.T, a.sum(0), np.exp(a).mean(), np.log(a), a / 0, a * (1 + 1j)

    dh.jit(f)(np.random.default_rng(0).standard_normal((100, 300), np.float32))
    assert not capsys.readouterr().err


def test_a_transform_is_said_to_be_unchecked(capsys):
    def f(x):
        return np.sum(x * x)

    np.testing.assert_allclose(dh.jit(lambda x: dh.grad(f)(x) + 1)(X), 2 * X + 1)
    assert "grad(" in (said := capsys.readouterr().err) and "it is not checked" in said


def test_the_setting(monkeypatch, miscompile):
    miscompile("dh.sin", "dh.cos")
    monkeypatch.delenv("DOWNHAUL_CHECK")
    np.testing.assert_allclose(dh.jit(lambda x: np.sin(x))(X), np.cos(X))
    monkeypatch.setenv("DOWNHAUL_CHECK", "yes")
    with pytest.raises(ValueError, match="DOWNHAUL_CHECK must be 0 or 1"):
        dh.jit(chain)(X)
