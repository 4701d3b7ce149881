"""`downhaul explain`."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from commands import assert_refused, downhaul

SOURCE = """\
import numpy as np

def scaled(x, by):
    x *= by
    return np.sum(x)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("scaling.py").write_text(SOURCE)
    yield
    sys.modules.pop("scaling", None)


def test_a_function_gives_a_table_and_a_page():
    np.save("x.npy", np.ones(100))
    table = downhaul("explain scaling.py:scaled x.npy by=2.0 -o page.html")
    assert table.startswith("scaled(x: f64[100], by: f64)\nA call takes")
    assert "scaling.py:4" in table and "GFLOP/s" in table
    assert table.endswith(f"The page is {Path('page.html').absolute()}\n")
    assert "x *= by" in Path("page.html").read_text()
    assert not [*Path().glob("downhaul-*")]


@pytest.mark.parametrize("file", ["saved.dhp", "saved.mlir"])
def test_a_program_as_json(file):
    downhaul("export scaling.py:scaled float32[100] 2.0 -o saved.dhp")
    downhaul("compile saved.dhp --emit graph -o saved.mlir")
    found = json.loads(downhaul(f"explain {file} float32[100] 2.0 --json"))
    assert Path(found["page"]).read_text().startswith("<!doctype html>")
    assert found["seconds"] > 0
    assert sum(kernel["flops"] for kernel in found["kernels"]) == 200


def test_a_gpu_is_not_needed():
    table = downhaul("explain scaling.py:scaled float32[100] 2.0 --target cuda --arch sm_80")
    assert "Compiled for sm_80" in table and "is not run" in table


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("scaling.py:scale", 2, "scaled"),
        ("scaling.py:scaled float32[4]", 2, "by"),
        ("scaling.py:scaled float32[4] float32[5]", 1, "x *= by"),
        ("scaling.py:scaled float32[4] 2.0 --arch sm_80", 2, "--target cuda"),
        ("scaling.py:scaled float32[4] 2.0 --target cuda --arch sm_1", 2, "unknown arch"),
        ("scaling.py:scaled float32[4] 2.0 -o scaling.py", 2, "--force"),
        ("scaling.py:scaled float32[4] 2.0 -o nowhere/page.html", 1, "nowhere"),
        ("scaling.py", 2, "scaling.py:NAME"),
        ("missing.dhp", 1, "missing.dhp"),
        ("missing.dhp --factory", 2, "MODULE:NAME"),
    ],
)
def test_refusals(line, status, text):
    assert_refused(f"explain {line}", status, text)
    assert Path("scaling.py").read_text() == SOURCE
    assert not [*Path().glob("*.html")]
