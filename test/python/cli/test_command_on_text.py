"""The `downhaul` command on .mlir files, and what all its commands share."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from commands import assert_refused, attempt, downhaul

import downhaul as dh
from _downhaul_command.options import STAGES
from downhaul.cli import progress
from downhaul.libraries import loader

SCALE = """// Größe: ((( "
func.func @main(%x: tensor<?x3xf32> {dh.name = "x"}, %s: tensor<f32> {dh.name = "s"})
    -> tensor<?x3xf32> {
  %n = dh.dim %x, 0 : tensor<?x3xf32>
  %all = dh.broadcast %s to [%n, 3] : tensor<f32> -> tensor<?x3xf32>
  %y = dh.mul %x, %all : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}
"""
# Its tied result comes first, and its names are awkward.
TIED = r"""
func.func @main(%a: tensor<?xi64> {dh.name = "a=\"*/\1B"}, %b: tensor<?xi64> {dh.name = "重/み"})
    -> (tensor<?xi64> {dh.tied = 1}, tensor<?xi64> {dh.name = "file"}) {
  %sum = dh.add %a, %b : tensor<?xi64>
  %product = dh.mul %a, %b : tensor<?xi64>
  return %sum, %product : tensor<?xi64>, tensor<?xi64>
}
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scale.mlir").write_text(SCALE)
    Path("tied.mlir").write_text(TIED)
    np.save("x.npy", X)
    np.save("i.npy", [1, 2, 3])


def test_run_prints_or_writes_its_result():
    printed = downhaul("run scale.mlir x.npy -5e-1")
    assert printed == f"result: float32[2,3]\n{X * -0.5}\n"
    downhaul("run scale.mlir s=2 -o y.npy x=x.npy")
    np.testing.assert_array_equal(np.load("y.npy"), X * 2, strict=True)


def test_the_order_of_a_files_axes_and_bytes_does_not_matter():
    np.save("other.npy", np.asfortranarray(X.astype(">f4")))
    np.savez("named.npz", s=np.array(3, ">f4"), x=np.asfortranarray(X))
    np.savez_compressed("unnamed.npz", X.astype(">f4"), np.float32(3))
    for arguments in ("other.npy 3", "named.npz", "unnamed.npz"):
        downhaul(f"run scale.mlir {arguments} -o y.npy")
        np.testing.assert_array_equal(np.load("y.npy"), X * 3, strict=True)


def test_written_arguments_follow_the_results_and_their_files_stay():
    downhaul("run tied.mlir 重/み=i.npy 'a=\"*/\x1b=i.npy' -o out.npz")
    assert {name: x.tolist() for name, x in np.load("out.npz").items()} == {
        "file": [1, 4, 9],
        "重/み": [2, 4, 6],
    }
    assert np.load("i.npy").tolist() == [1, 2, 3]


def test_the_text_of_a_trace_runs_as_the_function_does():
    def function(u, v):
        u[1:] += v.astype(u.dtype).sum()
        return u[u.real > 0] * dh.random.random()

    u, v = np.arange(4) + 1j, np.asfortranarray(X, ml_dtypes.bfloat16)
    Path("traced.mlir").write_text(str(dh.trace(function, u, v, dynamic=True)))
    np.savez("in.npz", u=u, v=v)
    downhaul("run traced.mlir in.npz --seed 7 -o out.npz")
    dh.random.seed(7)
    np.testing.assert_allclose(np.load("out.npz")["result"], function(u, v), rtol=1e-14)
    np.testing.assert_array_equal(np.load("out.npz")["u"], u)


def test_an_input_is_replaced_only_when_asked():
    os.symlink("x.npy", "link.npy")
    for output in ("x.npy", "link.npy"):
        assert_refused(f"run scale.mlir x.npy 2 -o {output}", 2, "also an input", "--force")
    assert_refused("compile scale.mlir --emit graph -o scale.mlir", 2, "also an input")
    np.testing.assert_array_equal(np.load("x.npy"), X)
    downhaul("run scale.mlir x.npy 2 -o x.npy --force")
    np.testing.assert_array_equal(np.load("x.npy"), X * 2)


def test_a_failed_write_leaves_the_earlier_output(monkeypatch):
    def write_half(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = sorted(os.listdir())
    monkeypatch.setattr(np.lib.format, "write_array", write_half)
    assert_refused("run scale.mlir x.npy 2 -o i.npy", 1, "i.npy: No space left on device")
    assert np.load("i.npy").tolist() == [1, 2, 3] and sorted(os.listdir()) == before


def test_bad_arrays_are_refused_and_no_pickle_is_loaded():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", x=np.array([Trap()]))
    np.save("words.npy", ["a"])
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("text.npz").write_text("1,2,3")
    with open("huge.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**58, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    for name in ("objects.npy", "objects.npz", "words.npy", "short.npy", "text.npz", "huge.npy"):
        assert_refused(f"run scale.mlir {name} 1", 1, name)
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("ran scale.mlir", 2, "invalid choice"),
        ("run scale.mlir x.npy", 2, "1 argument missing: s (float32[])"),
        ("run scale.mlir x.npy 1 2", 2, "too many arguments"),
        ("run scale.mlir x.npy t=1", 2, "unknown argument 't'; the program takes x, s"),
        ("run scale.mlir x.npy x=x.npy", 2, "x is given both"),
        ("run scale.mlir x.npy s=1 s=1", 2, "s is given twice"),
        ("run scale.mlir x.csv 1", 2, "'x.csv' is not a .npy or .npz file"),
        ("run scale.mlir flaot32[2,3] 1", 2, "did you mean 'float32'"),
        ("run scale.mlir float32[n,3] 1", 2, "must be whole numbers"),
        (f"run scale.mlir float32[{10**30},3] 1", 2, "float32["),
        ("run scale.mlir x.npy 1 -o y.txt", 2, "must be a .npy or .npz"),
        ("run scale.mlir x.npy 1 --threads 0", 2, "from 1 to 1024"),
        ("run tied.mlir i.npy i.npy -o y.npy", 2, "2 arrays (file, 重/み); use a .npz"),
        ("compile scale.mlir", 2, "give -o"),
        ("compile scale.mlir -o scale.ll", 2, "--emit"),
        ("compile scale.mlir -o -", 2, "give -o"),
        ("compile scale.mlir --emit ptx", 2, "no stage 'ptx'"),
        ("compile scale.mlir --arch arm64 -o a.so", 2, "unknown arch 'arm64'"),
        ("bench scale.mlir s=1", 2, "missing: x (float32[?,3])"),
        ("bench scale.mlir --seconds nan", 2, "at least 0"),
        ("inspect absent.mlir", 1, "absent.mlir: No such file"),
        ("inspect x.npy", 1, "a NumPy array"),
        ("run scale.mlir absent.npy 1", 1, "absent.npy: No such file"),
        ("run scale.mlir i.npy 1", 1, "x must be float32[?,3], not int64[3]"),
        ("run scale.mlir float32[2,4] 1", 1, "x must be float32[?,3], not float32[2,4]"),
        ("run scale.mlir x.npy 1j", 1, "s must be float32[], not 1j"),
        ("run scale.mlir x.npy 1e99", 1, "s must fit float32"),
        ("run scale.mlir x.npy 1 -o absent/y.npy", 1, "absent: No such directory"),
        ("run tied.mlir i.npy int64[4]", 1, "tied.mlir:4:10: 'dh.add' op operands differ"),
    ],
)
def test_mistakes_get_a_message_and_a_status(line, status, message):
    assert_refused(line, status, message)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (SCALE.replace("dh.mul", "dh.mull").encode(), "bad.mlir:6:8: custom op 'dh.mull'"),
        (SCALE.replace("@main", "@other").encode(), "does not define the function @main"),
        (b"module { func.func private @main() }", "does not define the function @main"),
        (b"module { llvm.func @main() }", "holds llvm.func"),
        (b"func.func @main(%x: tensor<*xf32>) { return }", "arg0 must be a tensor or array of"),
        (b"", "must hold exactly one module or function"),
        (SCALE.encode("utf-16"), "must be text in UTF-8"),
        (SCALE.replace("öß", "").encode("utf-16-le"), "must be text in UTF-8"),
        (b"\n" + b"module {" * 50_000, "bad.mlir:2:2056: brackets nest more than 256 deep"),
        (b"\n dh.constant dense<1.0> : tensor<complex<f32>>", "bad.mlir:2:14: a complex literal"),
    ],
    ids=range(10),
)
def test_bad_text_is_refused_with_its_place(contents, message):
    Path("bad.mlir").write_bytes(contents)
    assert_refused("inspect bad.mlir", 1, message)


def test_a_tied_result_may_be_its_argument():
    kind = "tensor<3xi64>"
    text = f"func.func @main(%i: {kind}) -> ({kind} {{dh.tied = 0}}) {{ return %i : {kind} }}"
    Path("same.mlir").write_text(text)
    assert "[1 2 3]" in downhaul("run same.mlir i.npy")


def test_text_that_no_target_takes_is_not_called_a_bug():
    Path("bad.mlir").write_text("func.func @main(%n: index) { return }")
    assert_refused("compile bad.mlir --emit asm", 1, "error: bad.mlir:1:1: cannot compile an")


def test_text_from_windows_is_the_same_program():
    Path("SCALE.MLIR").write_text(SCALE, "utf-8-sig", newline="\r\n")
    assert downhaul("inspect SCALE.MLIR --json") == downhaul("inspect scale.mlir --json")


def test_inspect_compiles_nothing_and_prints_no_control_character():
    before = dh.stats()["compiles"]
    shown = downhaul("inspect tied.mlir")
    assert dh.stats()["compiles"] == before
    assert 'a="*/\\x1b  int64[?]\n' in shown and "\x1b" not in shown
    assert "int64[?]  written in place" in shown
    assert any("dh.add" in line and line.endswith("tied.mlir:4") for line in shown.split("\n"))


@pytest.mark.parametrize(
    ("target", "arch", "last"), [("cpu", "x86-64-v3", "vmulps"), ("cuda", "sm_90", ".target sm_90")]
)
def test_stages_are_those_of_an_executable(target, arch, last):
    stages = STAGES[target]
    assert (*dh.trace(np.negative, X).compile(target, arch).stages,) == stages
    line = f"compile scale.mlir --target {target} --arch {arch} --emit"
    assert last in downhaul(f"{line} {stages[-1]}")
    assert downhaul(f"{line} kernels -o kernels.txt") == ""
    assert "dhk.kernel" in Path("kernels.txt").read_text()


def test_an_emitted_graph_runs_again():
    downhaul("compile scale.mlir --emit graph -o graph.mlir")
    assert downhaul("run graph.mlir x.npy 2") == downhaul("run scale.mlir x.npy 2")


def test_a_library_of_text_writes_in_place_and_keeps_its_names():
    downhaul("compile tied.mlir -o tied.so")
    a, b = np.array([2, 3]), np.array([4, 5])
    assert loader.load("tied.so")(a, b)["file"].tolist() == [8, 15] and b.tolist() == [6, 8]
    header = Path("tied.h").read_text()
    assert '0. a="* /\\x1b: int64[?]' in header and "1. 重/み: int64[?]" in header


def test_bench_makes_up_static_arrays():
    report = json.loads(downhaul("bench scale.mlir float32[5,3] --seconds 0 --json"))
    assert report["arguments"] == {"x": "float32[5,3]", "s": "float32[]"} and report["calls"] == 3
    assert 0 < report["minimum"] <= report["median"] <= report["maximum"]
    assert "median" in downhaul("bench tied.mlir i.npy i.npy --seconds 0")


def test_long_work_is_told_of_unless_quiet(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    outcome = attempt("compile scale.mlir --emit asm")
    assert "Compiling...\nCompiling: done in" in outcome.err and "Compiling" not in outcome.out
    assert attempt("compile scale.mlir --emit asm --quiet").err == ""


def test_help_does_not_import_the_compiler():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    process = subprocess.run(["downhaul", "run", "-h"], env=environment, capture_output=True)
    assert process.returncode == 0 and b"examples:" in process.stdout
    assert b"argparse" in process.stderr
    assert b"mlir" not in process.stderr and b"numpy" not in process.stderr
    for command in ("", "export", "inspect", "compile", "bench"):
        assert "examples:" in downhaul(f"{command} --help")
    assert downhaul("--version").startswith("downhaul 0")


def test_a_closed_pipe_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "downhaul", "inspect", "scale.mlir", "--quiet"]
    process = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (process.returncode, process.stderr) == (-signal.SIGPIPE, b"")


def test_ctrl_c_ends_it_quietly_even_in_compiled_code():
    def endless(x):
        return dh.while_loop(lambda y: y >= 0, np.sqrt, x)

    Path("endless.mlir").write_text(str(dh.trace(endless, np.float64(1))))
    with subprocess.Popen(
        ["downhaul", "run", "endless.mlir", "2", "--quiet"],
        env=os.environ | {"DOWNHAUL_LOG": "1"},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert any(b"compiled" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1] == b""
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT
