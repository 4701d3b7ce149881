"""Compiled functions and programs run on the workers of a local cluster."""

import operator
import os
import re
import subprocess
import sys
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from manual import ROOT
from numpy.testing import assert_allclose

import downhaul as dh
from downhaul import _native

X = np.random.default_rng(0).random((400, 50))
BLOCKS = da.from_array(X, (10, 50))
META = np.empty((0, 0))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    # Dask sets variables here for the processes that it starts, and leaves them.
    with mock.patch.dict(os.environ, DOWNHAUL_CACHE_DIR=str(folder / "cache")):
        cluster = LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            n_workers=2,
            threads_per_worker=2,
            local_directory=folder,
        )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def counts(client, name):
    return np.array([each[name] for each in client.run(dh.stats).values()])


def check(client, blocks, expected):
    """The blocks and the weights may each come aligned or not. Nothing else needs a trace."""
    before = counts(client, "traces")
    assert_allclose(client.compute(blocks).result(), expected, rtol=1e-12)
    assert max(counts(client, "traces") - before) in range(1, 5)


def test_each_task_has_one_thread(client):
    assert [*client.run(lambda: _native.thread_count()).values()] == [1, 1]


def test_a_closure(client):
    for weights in (X[:50], X[50:100, :20].T.copy().T):
        project = dh.jit(lambda x, weights=weights: np.tanh(x @ weights / 50))
        blocks = BLOCKS.map_blocks(project, meta=META, chunks=(10, weights.shape[1]))
        check(client, blocks, np.tanh(X @ weights / 50))


def test_a_transform(client):
    slopes = dh.vmap(dh.grad(lambda row: np.sin(row).sum()))
    check(client, BLOCKS.map_blocks(slopes, meta=META), np.cos(X))


def test_a_program(client):
    weights = X[0].copy()
    program = dask.delayed(dh.export(lambda x: x * weights, (X[:10],)), traverse=False)
    check(client, da.map_blocks(operator.call, program, BLOCKS, meta=META), X * weights)


def test_workers_share_the_disk_cache(client):
    before = [counts(client, name) for name in ("compiles", "disk_hits")]
    for worker in client.run(os.getpid):
        result = client.submit(dh.jit(np.cumsum), X, workers=worker, pure=False).result()
        assert_allclose(result, np.cumsum(X))
    assert (counts(client, "compiles") - before[0]).tolist() == [1, 0]
    assert (counts(client, "disk_hits") - before[1]).tolist() == [0, 1]


def test_an_error_comes_back_with_its_line(client):
    with pytest.raises(IndexError, match=r"size 400\n.*:\d+"):
        client.submit(dh.jit(lambda x, i: x[i]), X, np.array([400])).result()


def test_an_array_larger_than_the_workers_memory():
    command = [sys.executable, ROOT / "examples/scaling_out/dask_blocks.py"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.stdout.startswith("1.6 GB in 100 blocks, on workers with 1.2 GB"), process.stderr
    assert float(re.findall(r"from NumPy is (\S+)", process.stdout)[0]) < 1e-14
    blocks = re.findall(r"made 1 trace for (\d+) blocks", process.stdout)
    assert sum(map(int, blocks)) >= 100
