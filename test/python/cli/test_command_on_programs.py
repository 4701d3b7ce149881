"""The `downhaul` command from a model's source to a C program."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from commands import assert_refused, downhaul

import downhaul as dh
from _downhaul_command import main
from downhaul.libraries import loader

SOURCE = """
import numpy as np, torch, downhaul as dh

W = np.arange(12.0).reshape(4, 3)

def lookup(batch, scale, how="sum"):
    rows = W[batch] * scale
    return {"rows": rows, how: getattr(rows, how)()}

def sort_in_python(x):
    return sorted(x.tolist())

def double(x):
    return x.add(x)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = torch.nn.Embedding(5, 4)
        self.head = torch.nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, ids):
        self.calls += 1
        pairs = self.embed(ids).reshape(ids.shape[0] // 2, 2, 4)
        return self.head(pairs.sum(1)) + self.calls

def make():
    return Net().eval()

number = 3
"""


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_models.py").write_text(SOURCE)
    np.save("ids.npy", [3, 0, 1, 1, 2, 0])
    yield
    for name in ("my_models", "my_models_exported", "broken"):
        sys.modules.pop(name, None)


def test_a_numpy_function_is_exported_and_run():
    downhaul("""export my_models:lookup int64[2] scale=1.0 'how="max"' --dynamic -o f.dhp""")
    downhaul("run f.dhp ids.npy 2 -o out.npz")
    rows = np.arange(12.0).reshape(4, 3)[np.load("ids.npy")] * 2
    np.testing.assert_array_equal(np.load("out.npz")["result['rows']"], rows)
    assert np.load("out.npz")["result['max']"] == 22
    np.save("far.npy", [0, 4])
    assert_refused("run f.dhp far.npy 1", 1, "IndexError", "my_models.py:7")
    assert "dh.gather" in downhaul("compile f.dhp --emit input")
    assert json.loads(downhaul("bench f.dhp int64[9] 1 --seconds 0 --json"))["calls"] == 3


def test_a_torch_function_takes_tensors_when_asked():
    assert_refused("export my_models:double float32[2] -o f.dhp", 1, "--tensors")
    downhaul("export my_models:double bfloat16[2] --tensors -o f.dhp")
    assert dh.load("f.dhp").signature == "(x: bfloat16[2]) -> bfloat16[2]"
    assert_refused("run f.dhp bfloat16[3]", 1, "export with --dynamic")


def test_a_module_is_inspected_and_becomes_a_library():
    downhaul("export my_models.py:make --factory int64[4] --dynamic --preserve head -o net.dhp")
    facts = json.loads(downhaul("inspect net.dhp --json"))
    assert facts["parameters"] == {"arrays": 1, "elements": 20, "bytes": 80}
    assert facts["buffers"] == {"arrays": 1, "elements": 1, "bytes": 8}
    assert facts["submodules"] == [{"path": "head", "calls": 1}]
    shown = " ".join(downhaul("inspect net.dhp --weights").split())
    for part in ("head.weight float32[5,4] tied to embed.weight", "my_models.py:", "dh.composite"):
        assert part in shown

    downhaul("compile net.dhp -o net.so")
    library, eager = loader.load("net.so"), sys.modules["my_models"].make()
    for ids in (np.load("ids.npy"), np.array([4, 2, 0, 0, 1, 3, 2, 2])):
        expected = eager(torch.from_numpy(ids)).detach()
        np.testing.assert_allclose(library(ids), expected, rtol=1e-5)
    with pytest.raises(ValueError, match=r"holds only where .*ids\.shape\[0\]"):
        library(np.zeros(3, int))


@pytest.mark.parametrize(
    ("arguments", "status", "parts"),
    [
        ("my_models", 2, ["MODULE:NAME"]),
        ("my_models:lokup", 2, ["did you mean 'lookup'"]),
        ("my_models:number", 2, ["cannot be called"]),
        ("my_models:lookup ids.npy", 2, ["missing a required argument: 'scale'"]),
        ("my_models:make ids.npy", 2, ["--factory"]),
        ("absent:f", 1, ["No module named 'absent'"]),
        ("absent.py:f", 1, ["absent.py: No such file"]),
        ("my_models:lookup --factory", 1, ["lookup(): TypeError"]),
        ("my_models:sort_in_python float32[3]", 1, ["TraceError", "my_models.py:11"]),
        ("my_models:Net ids.npy --preserve haed", 1, ["training mode", "'haed'", "'head'"]),
    ],
)
def test_a_failed_export_says_why_and_writes_nothing(arguments, status, parts):
    assert_refused(f"export {arguments} -o f.dhp", status, *parts)
    assert not os.path.exists("f.dhp")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("\n1 / 0", ["ZeroDivisionError", "broken.py:2"]),
        ("def f(:", ["SyntaxError", "line 1"]),
        ("raise SystemExit(0)", ["__main__"]),
    ],
)
def test_a_file_that_cannot_be_imported(text, parts):
    Path("broken.py").write_text(text)
    assert_refused("export broken.py:f -o f.dhp", 1, *parts)


def test_export_does_not_replace_its_source():
    assert_refused("export my_models:make -o my_models.py", 2, "also an input")
    assert Path("my_models.py").read_text() == SOURCE


def test_a_c_program_calls_a_resnet(tmp_path, monkeypatch, capsys):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=5)
    transformers.ResNetForImageClassification(config).save_pretrained("tiny")
    path = Path(__file__).parents[3] / "examples/library/resnet.py"
    spec = importlib.util.spec_from_file_location("example", path)
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))

    def run(name, *words):
        """Another process would take seconds to import the model."""
        assert (main(words) if name == "downhaul" else subprocess.call([name, *words])) == 0

    monkeypatch.setattr(example, "run", run)
    monkeypatch.setenv("RESNET_MODEL", str(tmp_path / "tiny"))
    monkeypatch.setattr(sys, "argv", ["resnet.py", "built"])
    example.main()
    assert capsys.readouterr().out.count("of eager") == 2
