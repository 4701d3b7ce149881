"""Each failure of our own says so, and leaves a file on which the printed command fails alike."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import downhaul as dh
from downhaul._mlir import ir
from downhaul.runtime import compiler
from downhaul.runtime.target import Target
from downhaul.tracing import builder


def named(symbol):
    """No pass minds what a function is called. LLVM and the linker do."""
    return (
        f'func.func @"{symbol}"(%x: tensor<4xf32>) -> tensor<4xf32> {{ return %x : tensor<4xf32> }}'
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "needs 'quotes'"
    folder.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def replay(message):
    line = str(message).rpartition("To reproduce it: ")[2].partition("\n")[0]
    file = Path(shlex.split(line)[-1])
    assert file.parent == Path(os.environ["TMPDIR"]) and not file.stat().st_mode & 0o077
    # LLVM would look up the name of each frame.
    environment = os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"}
    return subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)


def assert_replays(action, problem):
    with pytest.raises(dh.Error, match=r"(?s)bug in Downhaul.*" + problem) as caught:
        action()
    process = replay(caught.value)
    assert process.returncode == 1 and problem in process.stderr


def run(script, *flags):
    prelude = f"""if True:
        import resource, threading, numpy as np, downhaul as dh
        from downhaul import _native
        from downhaul._mlir import ir
        from downhaul.runtime import compiler
        from downhaul.runtime.reproducers import Reproducer
        from downhaul.tracing.builder import context
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        {script}
    """
    return subprocess.run([sys.executable, *flags, "-c", prelude], capture_output=True, text=True)


@pytest.fixture
def faulty_tracer(monkeypatch):
    """It gives an addition one operand too many."""
    create = builder.Builder.create

    def faulty(self, name, operands, *rest, **named):
        return create(self, name, [*operands] * (2 if name == "dh.add" else 1), *rest, **named)

    monkeypatch.setattr(builder.Builder, "create", faulty)


@pytest.mark.parametrize(
    "action",
    [
        lambda f, x: dh.jit(f)(x),
        lambda f, x: dh.trace(f, x).compile("cuda", "sm_80"),
        lambda f, x: dh.trace(f, x).run_passes("dh-cse"),
        lambda f, x: dh.export(f, (x,)),
    ],
    ids=["jit", "cuda", "passes", "export"],
)
def test_traced_ir_that_does_not_verify(faulty_tracer, action):
    assert_replays(lambda: action(lambda x: x + x, np.ones(3)), "expected 2 operands")


def test_a_pass_that_fails():
    graph = dh.trace(dh.grad(np.sum), np.ones(3))
    assert_replays(lambda: graph.run_passes("dh-cse,dh-fuse{target=cpu}"), "dh.vjp")


@pytest.mark.parametrize(
    ("symbol", "problem"), [("llvm.mine", "cannot translate"), ("other", "Symbols not found")]
)
def test_a_failure_in_llvm_or_linking(symbol, problem):
    module = ir.Module.parse(named(symbol), builder.context())
    assert_replays(lambda: compiler.compile_module(module.operation, "main"), problem)


def test_the_command_compiles_for_the_same_processor():
    text = str(dh.trace(np.exp, np.ones(64)))
    for target in (Target("cpu", None), Target("cpu", "x86-64"), Target("cpu", "x86-64-v4")):
        ours = dh.trace(np.exp, np.ones(64)).compile(*target).stages["llvm-dialect"]
        replayed = subprocess.check_output(["downhaul-opt", *target.options], input=text, text=True)
        assert replayed.strip() == ours.strip()


def test_a_fatal_error_in_llvm_reaches_pythons_handler_too():
    module = f"ir.Module.parse({named('.text')!r}, context()).operation"
    script = f"compiler.compile_module({module}, 'f')"
    process = run(script, "-X", "faulthandler")
    assert process.returncode == -signal.SIGABRT
    for part in ("changed binding", "crashed while compiling f.", "Fatal Python error: Aborted"):
        assert process.stderr.count(part) == 1, process.stderr
    replayed = replay(process.stderr)
    assert replayed.returncode != 0 and "changed binding" in replayed.stderr


def test_a_stack_overflow():
    script = """
        nest = "scf.execute_region {" * 200 + "scf.yield }" * 200
        module = ir.Module.parse(f"func.func @main() {{ {nest} return }}", context()).operation
        report = Reproducer("nesting", []).crash_report(_native.to_compiler_input(module))
        threading.stack_size(32768)
        threading.Thread(target=_native.run_watched, args=(module.get_asm, report)).start()
    """
    process = run(script)
    assert process.returncode == -signal.SIGSEGV and "crashed while nesting" in process.stderr
    assert "func.func @main" in replay(process.stderr).stdout


def test_a_crash_elsewhere_is_not_blamed_on_the_compiler(folder):
    script = """
        import ctypes
        dh.jit(np.negative)(np.ones(3))
        ctypes.string_at(0)
    """
    process = run(script)
    assert (process.returncode, process.stderr) == (-signal.SIGSEGV, "")
    assert not list(folder.iterdir())


def test_no_room_for_the_file(folder, faulty_tracer):
    folder.rmdir()
    with pytest.raises(dh.Error, match=r"(?s)expected 2 operands.*No file to reproduce it"):
        dh.jit(lambda x: x + x)(np.ones(3))


def test_a_slip_in_the_tracer_says_that_it_is_ours(monkeypatch):
    monkeypatch.setattr(builder, "user_frame", lambda: None)
    with pytest.raises(AttributeError, match="bug in Downhaul") as caught:
        dh.jit(lambda x: x + x)(np.ones(3))
    assert str(caught.traceback[-1].path) == builder.__file__


@pytest.mark.parametrize("mistake", [lambda x: x.absent, lambda x: absent, lambda x: x[0, 0]])  # noqa: F821
def test_a_users_mistake_does_not(mistake, folder):
    with pytest.raises((AttributeError, NameError, IndexError)) as caught:
        dh.jit(mistake)(np.ones(3))
    assert not hasattr(caught.value, "__notes__") or "Downhaul" not in str(caught.value.__notes__)
    assert not list(folder.iterdir())
