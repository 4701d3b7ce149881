"""Saved libraries for a GPU."""

import gc
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import simulator
from device_tensors import Tensor
from eager import assert_same_call
from samples import program
from saved import assert_saved_programs_match, load
from table import GROUPS

import downhaul as dh
from downhaul.libraries import loader


class OnDevice:
    def __init__(self, array, device=0, stream=None):
        self.__cuda_array_interface__ = {
            **array.__array_interface__,
            "data": (simulator.upload(array, device, stream), False),
            "stream": stream,
        }


def download(array, **queue):
    interface = array.__cuda_array_interface__
    return simulator.download(
        interface["data"][0], interface["shape"], interface["typestr"], **queue
    )


def saved(function, *args, dynamic=False):
    return load(dh.trace(function, *args, dynamic=dynamic).compile("cuda", "sm_80"))


def test_sample_of_the_table():
    rows = random.Random(0).sample([source for group in GROUPS.values() for source in group], 12)
    assert_saved_programs_match([*map(program, rows)], target="cuda")


def test_host_arrays_that_overlap_and_views_that_depend_on_data():
    def function(x, y, z, row):
        x += 1
        return y * z[row], z[row], y[y > 2][1:]

    def arguments():
        base = np.arange(12.0)
        return base[0:8:2], base[2:10:2], np.arange(12).reshape(3, 4) * 1j, np.array(1)

    own, reference = arguments(), arguments()
    assert_same_call(saved(function, *arguments())(*own), own, function(*reference), reference)


def test_device_arrays_are_used_in_place_on_the_given_stream():
    weights = np.arange(50_000.0)

    def function(x, scale):
        x *= scale
        return x + weights[: len(x)], x.sum(), x[1:], weights[:2]

    stream = simulator.create_stream(device=1)
    queue = {"device": 1, "stream": stream}
    library = saved(function, np.ones(4), 2.0, dynamic=True).on(**queue)
    x = OnDevice(np.ones(7), **queue)
    library(x, 2.0)
    with simulator.counting() as counts:
        shifted, total, view, captured = library(x, 3.0)
    assert (counts["cuStreamSynchronize"], counts["cuMemcpyDtoHAsync_v2"]) == (0, 0)
    assert counts["cuMemcpyHtoDAsync_v2"] == 1, "more than the number is copied"
    assert (simulator.get("last device"), simulator.get("last stream")) == (1, stream)
    assert download(shifted, **queue).tolist() == [*range(6, 13)]
    assert download(total, **queue) == 42
    assert download(captured, **queue).tolist() == [0, 1]
    assert view.__cuda_array_interface__["data"][0] == x.__cuda_array_interface__["data"][0] + 8

    del shifted, total, view
    gc.collect()
    with simulator.counting() as counts:
        library.prepare(x, 1.0).discarding()
    assert counts["cuMemAlloc_v2"] == 0, "released results are not used again"
    with pytest.raises(ValueError, match="x belongs to stream"):
        library.on(device=1)(x, 1.0)


def test_what_the_array_interface_leaves_out_is_checked(monkeypatch):
    class TorchTensor(OnDevice):
        is_neg = is_conj = staticmethod(lambda: False)

        def __dlpack_device__(self):
            return 2, 1

    stream = simulator.create_stream(device=1)
    cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=stream))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=TorchTensor, cuda=cuda))
    library, x = saved(np.negative, np.ones(2)), TorchTensor(np.ones(2), 1, stream)
    del x.__cuda_array_interface__["stream"]
    for elsewhere in (library.on(1), library.on(0, stream)):
        with pytest.raises(ValueError, match=rf"library\.on\(1, {stream}\)"):
            elsewhere(x)
    assert download(library.on(1, stream)(x), device=1, stream=stream).tolist() == [-1, -1]
    for pending in ("is_neg", "is_conj"):
        with monkeypatch.context() as patch, pytest.raises(ValueError, match="resolve_conj"):
            patch.setattr(x, pending, lambda: True)
            library.on(1, stream)(x)


def test_a_graph_that_was_traced_with_device_arrays():
    x = np.arange(4.0)
    tensor = Tensor.of(x)
    doubled, total = saved(lambda x: (x * 2, float(x.sum())), tensor)(OnDevice(x))
    assert (download(doubled).tolist(), total) == ([0, 2, 4, 6], 6)
    with pytest.raises(dh.UnsupportedError, match="captured tensor, which is on a GPU"):
        saved(lambda x: x + tensor, x)


def test_state_and_draws_last_from_call_to_call():
    total = np.zeros(3)

    def function():
        total[:] += dh.random.random(3)
        return total

    library = saved(function)
    dh.random.seed(1)
    library.seed(1)
    for _ in range(2):
        np.testing.assert_array_equal(library(), function())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_call_is_refused():
    totals = np.zeros(20_000)

    def step():
        totals[:] += 1

    library, is_done = saved(step), threading.Event()
    library()

    def repeat():
        while not is_done.is_set():
            library()

    (thread := threading.Thread(target=repeat)).start()
    if (child := os.fork()) == 0:
        signal.alarm(10)
        try:
            library()
        finally:
            os._exit(int("forked" not in str(sys.exception())))
    is_done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_failures():
    x, ids = np.ones(3), np.array([0, 1])
    executable = dh.trace(lambda x, ids: x[ids], x, ids).compile("cuda", "sm_90")
    library = load(executable)
    with pytest.raises(IndexError, match=r"test_saved_for_cuda\.py"):
        library(x, ids + 2)
    with pytest.raises(loader.DeviceError, match="7"):
        library.on(device=7)(x, ids)
    simulator.fail("cuLaunchKernel", 701)
    with pytest.raises(loader.DeviceError, match="cuLaunchKernel"):
        library(x, ids)
    with simulator.settings(capability=80), pytest.raises(loader.DeviceError, match="sm_90"):
        load(executable)(x, ids)


def test_it_is_compiled_and_loaded_without_a_device_and_only_a_call_fails(tmp_path):
    script = """if True:
        import numpy as np, downhaul as dh
        from downhaul.libraries import loader
        executable = dh.trace(np.exp, np.ones(3)).compile("cuda", "sm_90")
        assert list(executable.stages)[-2:] == ["llvm", "ptx"]
        assert ".target sm_90" in executable.stages["ptx"]
        executable.save_library("exp.so")
        for call in (executable, loader.load("exp.so"), lambda x: dh.trace(abs, x).compile("cuda")):
            try:
                call(np.ones(3))
            except (dh.DeviceError, loader.DeviceError):
                print("refused")
    """
    environment = {
        "PYTHONPATH": str(Path(dh.__file__).parents[1]),
        "CUDA_VISIBLE_DEVICES": "",
        "DOWNHAUL_CACHE_DIR": "off",
    }
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.stdout.split() == ["refused"] * 3, process.stderr


def test_each_case_of_a_program_has_its_own_kernels(tmp_path):
    weights = np.arange(3.0)

    def function(x):
        return x + weights if len(x) == 1 else x * weights

    exported = dh.export(function, (np.ones((2, 3)),), dynamic=True)
    exported.save_library(tmp_path / "cases.so", target="cuda", arch="sm_80")
    library = loader.load(tmp_path / "cases.so")
    for x in (np.full((1, 3), 5.0), np.full((4, 3), 5.0)):
        np.testing.assert_array_equal(library(x), function(x), strict=True)
