"""Printing and raising at run time, against the same functions in plain Python."""

import io
import logging
import sys

import ml_dtypes
import numpy as np
import pytest

import downhaul as dh
from downhaul.libraries import loader


def shows(x, n, log):
    print("start", n, x.shape, sep="|")
    total = x.sum()
    print(x, x.T, total, float(total), total > 0, x.astype("f4")[0, 1], x[x > 9], x * 1j)
    print([total, x[0]], {"k": (int(total), np.asarray(total))}, repr(total * 1j), end="{}\n")
    print(f"{total:>9.2e} {total!r:.8} {x[0]!s:^30} {total=} {{\0é}} {total:{int(total) // 2}}")
    print("%5.1f%% %s %03d" % (total, x[1], total), "{0:.1f} {0}".format(total))  # noqa: UP031, UP032
    print([f"{each:.1f}" for each in x[0]], x[0].astype(ml_dtypes.bfloat16), file=sys.stderr)
    with np.printoptions(precision=2):
        print(x[0] / 7, file=log, flush=True)

    def body(i, _):
        x[0, i] += 1
        for _ in range(2):
            print(i, x[0, :i], x[0, :i].shape)
        dh.cond(x[0, i] > 2, lambda: print("large"), lambda: None)

    dh.fori_loop(0, n, body, None)
    print("end")


def test_prints_what_python_does_at_each_call(capsys):
    compiled, log = dh.jit(shows), io.StringIO()
    for scale, n in (1, 3), (2, 0), (3, 2):
        seen = []
        for function in shows, compiled:
            log.truncate(log.seek(0))
            function(scale * np.arange(6.0).reshape(2, 3), n, log)
            seen.append((*capsys.readouterr(), log.getvalue()))
        assert seen[1] == seen[0]


def test_text_that_is_not_printed_shows_types(caplog):
    def describe(x):
        logging.warning(f"{x}")
        return f"{x.sum():.2f}"

    assert dh.jit(describe)(np.ones(3)) == "traced float64[]"
    assert caplog.messages == ["traced float64[3]"]
    with pytest.raises(dh.UnsupportedError, match=r"(?s)cannot call str.rjust.*rjust\(9\)"):
        dh.jit(lambda x: print(str(x).rjust(9)))(np.ones(3))


def test_an_error_in_printing_ends_the_call():
    log = io.StringIO()
    compiled = dh.jit(lambda x: print(x + 1, file=log))
    compiled(np.ones(2))
    log.close()
    with pytest.raises(ValueError, match="closed file"):
        compiled(np.ones(2))


def noisy(x):
    def step(state):
        count, y = state
        print("step", count)
        return count + 1, dh.cond(y > 1, lambda: (print("above", y), y * y)[1], lambda: 2 * y)

    return dh.while_loop(lambda state: state[1] < 4, dh.checkpoint(step), (0, x))[1]


def test_derivatives_print_once(capsys):
    noisy(np.float64(0.75))
    expected = capsys.readouterr().out
    assert dh.grad(dh.grad(dh.checkpoint(noisy)))(0.75) == 12 * 16 * 0.75**2
    assert capsys.readouterr().out == expected
    assert dh.vjp(noisy, 0.75)[1](1.0) == (4 * 16 * 0.75**3,)
    assert capsys.readouterr().out == expected


def test_only_the_members_that_get_there_print(capsys):
    dh.vmap(noisy)(np.array([5.0, 0.75, 3.0]))
    lines = ["step 0", "step 0", "above 3.0", "step 1", "above 1.5", "step 2", "above 2.25"]
    assert capsys.readouterr().out.splitlines() == lines


class Diverged(ArithmeticError):
    def __init__(self, step, values):
        super().__init__(f"at step {step}: {values.max():.1f}")
        self.where = {"step": step, "values": values}


def guarded(x):
    for i in range(30):
        if x.min() < -9:
            raise KeyError(i, "low")
        if x.max() > 9:
            raise Diverged(i, x)
        x = x * (2 if i < 2 else 1)
    return x.sum()


@pytest.mark.parametrize("transform", [dh.jit, lambda f: lambda x: dh.vmap(dh.grad(f))(x[:, None])])
def test_raises_the_users_exception_with_its_values(transform):
    compiled = transform(guarded)
    compiled(np.array([1.0, 2.0]))
    with pytest.raises(Diverged, match=r"^at step 2: 12.0\n.*\n.*Diverged\(i, x\)") as caught:
        compiled(np.array([1.0, 3.0]))
    assert caught.value.where["step"] == 2 and caught.value.where["values"][-1] == 12
    with pytest.raises(KeyError) as caught:
        compiled(np.array([1.0, -5.0]))
    assert caught.value.args == (1, "low")


def test_a_library_raises_the_base_class_and_cannot_print(tmp_path):
    with pytest.raises(dh.UnsupportedError, match="print needs Python"):
        dh.trace(lambda x: print(x), np.ones(2)).compile().save_library(tmp_path / "printing.so")
    dh.trace(guarded, np.ones(2)).compile().save_library(tmp_path / "raising.so")
    with pytest.raises(ArithmeticError, match=r"at step \?: \?"):
        loader.load(tmp_path / "raising.so")(np.array([1.0, 3.0]))


def test_a_saved_program_prints_and_raises(tmp_path, capsys):
    dh.export(lambda x: guarded(x) + noisy(x[0]), (np.ones(2),)).save(tmp_path / "saved.dhp")
    program = dh.load(tmp_path / "saved.dhp")
    assert program(np.array([2.0, 1.0])) == 16
    assert capsys.readouterr().out == "step 0\nabove 2.0\n"
    with pytest.raises(Diverged, match=r"at step 2: 12\.0"):
        program(np.array([1.0, 3.0]))
