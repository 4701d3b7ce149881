"""However the lit tests' IR is changed, at any stage, `downhaul-opt` does not crash."""

import os
import random
import re
import shlex
import subprocess

import pytest
from ir_mutations import LIT_TESTS, SEEDS, SEPARATOR, functions_in, mutants

PURE = "--dh-infer-shapes --dh-functionalize"
GRAPH = f"{PURE} --dh-expand-transforms --dh-inline --dh-split-complex --dh-widen-halves --dh-cse"
FUSED = f"{GRAPH} --canonicalize --dh-infer-shapes --dh-fuse"
CPU = "--dh-cpu-schedule='vector-bytes=32 vector-registers=16'"
NVVM = "--dh-nvvm-schedule --dh-gpu-to-nvvm --dh-nvvm-to-ptx"
# Orders in which passes are meant to run. None depends on the host, so that mutants do not.
ROUTES = [
    shlex.split(each)
    for each in (
        "--dh-cpu-pipeline=arch=x86-64-v4 --dh-check-machine-code=arch=x86-64-v4",
        "--dh-nvvm-pipeline",
        "--dh-graph-pipeline --dh-cpu-pipeline=arch=x86-64",
        f"{FUSED} --dh-plan-memory {CPU} --dh-expand-math --dh-cpu-to-llvm",
        f"{FUSED}=target=cuda --dh-plan-memory {NVVM}",
        f"--dh-plan-memory {CPU} --dh-cpu-to-llvm",
        "--dh-nvvm-schedule --dh-expand-math=all",
        "--dh-functionalize=only-marked --dh-functionalize=remove=mutations --dh-cse",
        f"{PURE} --dh-add-backward='arguments=0 results=0' --dh-graph-pipeline --dh-partition",
        "--dh-partition=strategy=save_all --dh-drop-cotangents=arguments=1",
        "--dh-graph-pipeline --dh-hoist-frozen='arguments=1 pack=true' --dh-fuse",
    )
]
PASSES = sorted({each for route in ROUTES for each in route})
# MLIR's verifier lets through ops of its LLVM dialect on which its own translation crashes.
TRANSLATIONS = ("--dh-check-machine-code", "--dh-nvvm-to-ptx")
SANITIZERS = {
    "ASAN_OPTIONS": "abort_on_error=1:hard_rss_limit_mb=4000",
    "UBSAN_OPTIONS": "abort_on_error=1:print_stacktrace=1",
}


def optimize(passes, texts):
    """What the texts that are not refused become."""
    command = ["downhaul-opt", "--split-input-file", "--mlir-disable-threading", *passes]
    try:
        done = subprocess.run(
            command,
            input=SEPARATOR.join(texts),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=120,
            env=SANITIZERS | os.environ,
        )
    except subprocess.TimeoutExpired:
        report = "It does not end."
    else:
        is_refused = done.returncode == 1 and "error: " in done.stderr
        if "LLVM ERROR" not in done.stderr and (done.returncode == 0 or is_refused):
            return [text for text in done.stdout.split(SEPARATOR) if text.strip()]
        report = f"Status {done.returncode}\n{done.stderr}"
    for half in (texts[::2], texts[1::2]) if len(texts) > 1 else ():
        optimize(passes, half)  # which fails with fewer texts
    pytest.fail(f"// {shlex.join(command)}\n{SEPARATOR.join(texts)}\n{report}", pytrace=False)


VALID = [file for file in LIT_TESTS if any(functions_in(file.read_text()))]


@pytest.mark.parametrize("file", VALID, ids=lambda file: file.stem)
@pytest.mark.parametrize("seed", SEEDS)
def test_passes(file, seed):
    rng = random.Random(f"{file.name} {seed}")
    texts, route = [*functions_in(file.read_text())], rng.choice(ROUTES)
    cut = rng.choice([0, rng.randrange(len(route))])
    if cut:
        texts = optimize(route[:cut], texts) or texts
    is_in_order = rng.random() < 2 / 3
    passes = route[cut:] if is_in_order else rng.sample(PASSES, rng.choice([1, 1, 2]))
    if any("llvm." in text for text in texts):
        passes = [each for each in passes if not each.startswith(TRANSLATIONS)]
    optimize(passes, [*mutants(texts, rng, 30)])


def test_no_pass_is_left_out():
    listing = subprocess.check_output(["downhaul-opt", "--help"], text=True)
    assert {*re.findall(r"^ +--(dh-[\w-]+)", listing, re.M)} == {
        *re.findall(r"--(dh-[\w-]+)", " ".join(PASSES))
    }
