"""Libraries that are made of exported programs."""

import re
import subprocess
import tracemalloc

import numpy as np
import pytest

import downhaul as dh
from downhaul.libraries import loader


def saved(program, folder, **options):
    program.save_library(folder / "saved.so", **options)
    return loader.load(folder / "saved.so")


def test_cases_share_their_weights_and_state(tmp_path):
    weights, calls = np.arange(1 << 18, dtype=np.float32), np.zeros(1)

    def function(x):
        calls[...] += 1
        if len(x) == 1:
            return x[0], weights[:2] + calls
        assert len(x) < 5
        return x.sum(0), weights[2:4] + calls

    program = dh.export(function, (np.ones((3, 2)),), dynamic=True)
    library = saved(program, tmp_path)
    for count in (1, 4, 1, 2):
        x = np.arange(count * 3.0).reshape(count, 3)
        for actual, expected in zip(library(x), function(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    with pytest.raises(ValueError, match=r"x.shape\[0\] < 5.*another case, x must be float64\[1,"):
        library(np.ones((5, 2)))
    assert library.signature["results"][0]["view_of_argument"] == 0
    assert "; or else (x.shape[0] == 1)" in (tmp_path / "saved.h").read_text()
    assert (tmp_path / "saved.so").stat().st_size < 2 * weights.nbytes


def test_weights_go_from_file_to_file_and_stay_an_ordinary_section(tmp_path):
    weights = np.arange(1 << 21, dtype=np.float32)
    dh.export(lambda ids: weights[ids], (np.zeros(2, int),)).save(tmp_path / "table.dhp")
    program = dh.load(tmp_path / "table.dhp")
    tracemalloc.start()
    program.save_library(tmp_path / "table.so")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weights.nbytes / 2

    sections = subprocess.check_output(["llvm-readelf", "-SW", tmp_path / "table.so"], text=True)
    size = re.search(r"\.downhaul\.data +PROGBITS +\w+ \w+ (\w+)", sections)[1]
    assert int(size, 16) == weights.nbytes
    subprocess.run(["llvm-strip", tmp_path / "table.so"], check=True)
    assert loader.load(tmp_path / "table.so")(np.array([7, -1])).tolist() == [7, weights[-1]]


def test_nests_numbers_and_draws_are_the_programs(tmp_path):
    def function(batch, *, count):
        batch["b"][...] += dh.random.random(batch["b"].shape)
        return {"head": batch["b"][:count] * 2, "rest": (batch["a"].T, None)}

    def arguments(size):
        return {"a": np.ones((size, 2)), "b": np.zeros(size)}

    program = dh.export(function, (arguments(4),), {"count": 2}, dynamic=True)
    library = saved(program, tmp_path, arch="x86-64")
    names = [each["name"] for each in library.signature["arguments"]]
    assert names == ["batch['a']", "batch['b']", "count", "the random state"]
    library.seed(1)
    dh.random.seed(1)
    own, reference = arguments(6), arguments(6)
    actual, expected = library(own, count=3), function(reference, count=3)
    np.testing.assert_equal((actual, own), (expected, reference))
    assert np.shares_memory(actual["rest"][0], own["a"])
