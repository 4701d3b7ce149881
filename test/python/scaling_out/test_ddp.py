"""Two gloo processes on loopback compute the gradients of one."""

import os
import subprocess
import sys
from pathlib import Path

from manual import ROOT


def run(*words):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.run(
        [sys.executable, *words], env=environment, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_the_example():
    assert run(ROOT / "examples/scaling_out/data_parallel.py").count("gradients equal") == 5


def test_each_way_to_compile(tmp_path):
    printed = run(Path(__file__).with_name("ddp_cases.py"), tmp_path).splitlines()
    graphs = ["inside 2", "in_buckets 3", "jitted 0", "with_unused_parameters 2"]
    assert [line for line in printed if not line.startswith("[Gloo]")] == [*graphs, "refused"]
