"""A seeded run of the fuzzer, and faults that it must notice."""

import os
import re
import subprocess
import sys

import pytest

from fuzz import ROOT, plans
from fuzz.case import Case, Settings
from fuzz.running.verdict import COMPARED, FAILED, Verdict
from fuzz.shrinking import shrunk
from fuzz.writing.program import write

PROGRAMS = 400


def fuzz(*options):
    """In a process of its own, since the guarded allocator must be loaded before Downhaul."""
    folders = os.pathsep.join([str(ROOT / "test/python"), str(ROOT / "python")])
    command = [sys.executable, "-m", "fuzz", *map(str, options)]
    environment = os.environ | {"PYTHONPATH": folders}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_random_programs_match_eager(tmp_path):
    run = fuzz("--seed", 0, "--programs", PROGRAMS, "--jobs", 1, "--output", tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr

    def row(name):
        return [int(n) for n in re.search(rf"^{name}  +(.*)", run.stdout, re.MULTILINE)[1].split()]

    compared, _, refused, undetermined, _ = row("all")
    assert compared == PROGRAMS
    assert refused + undetermined < PROGRAMS / 20
    assert all(row(name)[0] for name in (*plans.FRONT_ENDS, "x86-64", "sm_80", "sm_90"))


def script(body):
    recipes = {"a": "rng.normal(size=(n, m)).astype('float32')", "b": "a[1:]"}
    return Case(Settings(), ((0, 5, 17, 1),), recipes, body, ("t",)).script()


def miscompiled(right, wrong):
    """Eager runs the first definition, and the last is compiled."""
    return script(right) + f"exec(compile({script(wrong)!r}, '<fuzzed>', 'exec'))"


READS_PAST_THE_END = """
import ctypes
from fuzz.running import guard
x = {}
ctypes.string_at(x.ctypes.data + x.nbytes, 1)
"""
SCRIPTS = {
    "compared": script("t = np.exp(a).sum(0) * a + b[0]"),
    "raised alike": script("t = a[5]"),
    "refused": script("t = np.linalg.svd(a)[1]"),
    "undetermined": script("t = np.exp(np.log(abs(a))) < abs(a)"),
    "failed values: last bit": miscompiled("t = a + 1", "t = np.nextafter(a + 1, 9)"),
    "failed values: bound": miscompiled("t = np.exp(a)", "t = np.exp(a) * 1.00001"),
    "failed values: argument": miscompiled("t = -a; b[0, 0] = 1", "t = -a"),
    "failed sign of zero": miscompiled("t = abs(a - a)", "t = -abs(a - a)"),
    "failed dtype": miscompiled("t = a > 0", "t = (a > 0).astype('uint8')"),
    "failed strides": miscompiled("t = a.copy()", "t = a.copy('F')"),
    "failed aliasing": miscompiled("t = a[1:]", "t = a[1:].copy()"),
    "failed no error": miscompiled("t = a[5]", "t = a[4]"),
    "failed IndexError: wrong branch": miscompiled(
        "t = a\nif a.max() < 0:\n    t[a.size + a.argmax()] = 0",
        "t = a\nif a.max() > 0:\n    t[a.size + a.argmax()] = 0",
    ),
    "failed crash (SIGSEGV): result": script("t = a")
    + READS_PAST_THE_END.format("dh.jit(np.exp)(np.ones(3))"),
    "failed crash (SIGSEGV): argument": script("t = a")
    + READS_PAST_THE_END.format("guard.moved([np.ones(3)], guard.guarded_bytes)[0][0]"),
}


def test_verdicts(tmp_path):
    paths = [tmp_path / f"{at}.py" for at in range(len(SCRIPTS))]
    for path, text in zip(paths, SCRIPTS.values(), strict=True):
        path.write_text(text)
    run = fuzz("--replay", *paths)
    assert run.returncode == 1, run.stderr
    for path, name in zip(paths, SCRIPTS, strict=True):
        assert f"{path}: {name.partition(':')[0]}" in run.stdout, name


class FailsOn:
    """A worker whose compiler gets one thing wrong."""

    def __init__(self, text):
        self.text, self.write = text, write

    def check(self, script):
        return Verdict(FAILED if self.text in script else COMPARED)


@pytest.mark.parametrize("text", [".cumsum(", "np.roll("])
def test_a_failure_is_shrunk(text):
    cases = ((seed, write(plans.plan_of(seed))) for seed in range(1000))
    seed, case = next(x for x in cases if text in x[1].body and x[1].body.count("\n") > 9)
    case, _ = shrunk(seed, case, Verdict(FAILED), FailsOn(text))
    assert text in case.body
    assert case.body.count("\n") < 3
    assert len(case.calls) == 1
