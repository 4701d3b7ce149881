"""The benchmarks and GPT-2, at their real sizes, from the tracer's text to assembled kernels."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from assembler import assemble

import downhaul as dh

ROOT = Path(__file__).parents[3]
sys.path += [str(ROOT / "benchmarks"), str(ROOT / "examples")]
workloads, derivatives = import_module("workloads"), import_module("derivatives")


def assert_assembles_without_spills(graph):
    command = ["downhaul-opt", "--dh-nvvm-pipeline=chip=sm_90"]
    process = subprocess.run(command, input=str(graph), capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stderr
    escaped = re.search(r'@dh\.ptx\("(.*)\\00"\)', process.stdout)[1]
    ptx = re.sub(r"\\([0-9A-F]{2})", lambda match: chr(int(match[1], 16)), escaped)

    report = assemble(ptx, "--verbose")
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", report)
    assert spills == [("0", "0")] * ptx.count(".entry"), report
    assert spills
    # ptxas may fuse these, and so round differently from the simulator.
    assert not re.search(r"\b(add|sub|mul)\.(f|bf)\d", ptx)


@pytest.mark.parametrize(
    "workload",
    workloads.KERNELS + derivatives.DERIVATIVES + workloads.programs(),
    ids=lambda workload: workload.name,
)
def test_benchmark(workload):
    function = workload.downhaul(dh) if workload.downhaul else workload.numpy
    assert_assembles_without_spills(dh.trace(function, *workload.arguments()))


def gpt2_weights(width=768, layers=12):
    """Pages of zeros that are never touched take no memory."""
    products = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1)}
    products |= {"mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    shapes = {"ln_f": (width,)}
    for layer in range(layers):
        shapes |= {f"h.{layer}.ln_{number}": (width,) for number in (1, 2)}
        shapes |= {f"h.{layer}.{name}": (m * width, n * width) for name, (m, n) in products.items()}
    weights = {"wte.weight": (50257, width), "wpe.weight": (1024, width)}
    for name, shape in shapes.items():
        weights |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {name: np.zeros(shape, np.float32) for name, shape in weights.items()}


@pytest.mark.parametrize(("tokens", "start"), [(37, 0), (1, 37)], ids=["prompt", "one token"])
def test_gpt2(tokens, start, tmp_path, monkeypatch):
    gpt2 = import_module("gpt2")
    config = {"n_layer": 12, "n_head": 12, "n_embd": 768, "n_positions": 1024}
    (tmp_path / "config.json").write_text(json.dumps({**config, "layer_norm_epsilon": 1e-5}))
    monkeypatch.setattr(gpt2, "load_file", lambda path: gpt2_weights())
    model = gpt2.GPT2(tmp_path)
    arguments = np.zeros(tokens, np.int64), model.new_cache(1024), start
    assert_assembles_without_spills(dh.trace(model.next_token, *arguments))
