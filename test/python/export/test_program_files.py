"""`Program.save` and `dh.load`."""

import errno
import io
import json
import os
import resource
import signal
import stat
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from archives import GRAPH, MANIFEST, WEIGHTS, members_of, pack
from frozen_calls import FOLDER, ramp
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import downhaul as dh

MIB = 1 << 20


def holding(weights):
    """A program with these weights, which its code does not use."""
    program = dh.export(lambda: None, ())
    return dh.Program(program._module, program._description, weights)


def counter(start=0.0):
    w, calls = ramp(3, 2), np.full(1, start)

    def step(x):
        calls[0] += 1
        return x @ w + calls

    return dh.export(step, (ramp(4, 3),), dynamic=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.dhp"


def saved_again(weights, path):
    holding(weights).save(path)
    loaded = dh.load(path).weights
    assert list(loaded) == list(weights)
    for name, array in weights.items():
        assert_array_equal(loaded[name], array, name, strict=True)
        assert loaded[name].flags.aligned
    return loaded


def stored(path):
    return dict(safetensors.deserialize(members_of(path)[WEIGHTS]))


def test_buffers_advance_in_memory_and_not_in_the_file(path):
    counter().save(path)
    before, program, x = path.read_bytes(), dh.load(path), ramp(5, 3)
    for count in (1, 2):
        assert_allclose(program(x), x @ ramp(3, 2) + count)
    assert path.read_bytes() == before
    assert dh.load(path).weights["calls"] == 0
    program.save(path)
    assert dh.load(path).weights["calls"] == 2


def test_saving_over_a_mapped_file(path):
    first = saved_again({"w": np.arange(MIB)}, path)
    saved_again({"w": np.ones(1)}, path)
    assert_array_equal(first["w"], np.arange(MIB))


def test_every_dtype_in_every_layout(path):
    weights = {}
    for dtype in map(np.dtype, [*"?bhilBHILefdFD", ml_dtypes.bfloat16]):
        bits = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 64, 24 * 16)
        cube = bits.astype(np.uint8)[: 24 * dtype.itemsize].view(dtype).reshape(2, 3, 4)
        views = cube, cube.T, cube[::-1], cube[:, ::2, 1:], cube[0, 0, 0, ...], cube[:, :0]
        weights |= {f"{dtype} {at} shared": view for at, view in enumerate(views)}
        weights[f"{dtype} row-major"] = cube.copy()
        weights[f"{dtype} permuted"] = cube.copy().transpose(1, 2, 0)[::-1]
        weights[f"{dtype} gaps"] = cube.copy()[:, ::2, 1:]
        weights[f"{dtype} rank 0"] = cube[1, 1, 1, ...].copy()
    loaded = saved_again(weights, path)
    for name, array in weights.items():
        assert "gaps" in name or not array.size or loaded[name].strides == array.strides
    tensors = stored(path)
    for name in weights.keys() & tensors.keys():
        assert tensors[name]["data"] == weights[name].tobytes()
    assert tensors["complex128 row-major"]["shape"] == [2, 3, 4, 2]
    assert tensors["bfloat16 rank 0"]["dtype"] == "BF16"


def test_memory_is_stored_once(path):
    table, line, raw = ramp(8, 8), ramp(20), np.arange(32, dtype=np.uint8)
    weights = {
        **{"transposed": table.T, "table": table, "tied": table, "row": table[2]},
        **{"head": line[:12], "tail": line[8:], "bytes": raw[1:], "floats": raw[4:12].view("f4")},
        "repeated": np.broadcast_to(ramp(3), (1000, 3)),
        "windows": sliding_window_view(ramp(10), 4),
    }
    loaded = saved_again(weights, path)
    sizes = {key: len(tensor["data"]) for key, tensor in stored(path).items()}
    assert sizes.pop("table") == table.nbytes
    assert sorted(sizes.values()) == [24, 32, 80, 160]
    for first in weights:
        for second in weights:
            is_shared = np.shares_memory(weights[first], weights[second])
            assert np.shares_memory(loaded[first], loaded[second]) == is_shared


def test_what_lies_between_elements_stays_out(path):
    secret = np.frombuffer(b"secret!!" * 10_000, np.float64).reshape(100, 100).copy()
    other = secret[:9].copy()
    secret[:, :2] = other[:, :99] = 1
    saved_again(
        {"a": secret[:, 0], "b": secret[:, 1], "c": other[:, :60], "d": other[:, 9:99]}, path
    )
    assert b"secret" not in path.read_bytes()
    assert len(stored(path)["a"]["data"]) == 800


def test_names(path):
    names = ["", 'a"b', "../c\\d", "重み", "e\0\n", "\udc80", "__metadata__", "__metadata__.memory"]
    weights = {name: np.full(2, at) for at, name in enumerate(names)}
    saved_again(weights, path)
    assert stored(path).keys() > set(names[:5])
    program = dh.export(lambda **x: dh.boundary('ж/"\\', np.exp)(x["é/'"]), (), {"é/'": ramp(2)})
    program.save(path := path.with_name('模型 "1".dhp'))
    loaded = dh.load(path)
    assert (loaded.signature, loaded.submodules) == (program.signature, ('ж/"\\',))


def test_the_library_reads_the_weights_and_may_replace_them(path):
    counter().save(path)
    members = members_of(path)
    tensors = safetensors.numpy.load(members[WEIGHTS])
    assert_array_equal(tensors["w"], ramp(3, 2), strict=True)
    members[WEIGHTS] = safetensors.numpy.save(tensors | {"w": -tensors["w"]}, {"by": "hand"})
    assert_array_equal(dh.load(pack(path, members)).weights["w"], -ramp(3, 2))


def test_safetensors_without_padding(path):
    saved_again({"w": ramp(2)}, path)
    header = b'{"w":{"dtype":"F64","shape":[2],"data_offsets":[0,16]}}'
    data = len(header).to_bytes(8, "little") + header + ramp(2).tobytes()
    loaded = dh.load(pack(path, members_of(path) | {WEIGHTS: data})).weights["w"]
    assert len(header) % 8 and loaded.flags.aligned
    assert_array_equal(loaded, ramp(2))


def test_weights_are_aligned(path):
    loaded = saved_again({f"{size}": np.ones(size, np.uint8) for size in (3, 64, 10, 192, 8)}, path)
    assert all(x.ctypes.data % np.gcd(x.size, 64) == 0 for x in loaded.values())


def test_the_bytes_depend_only_on_the_program(path):
    counter().save(path)
    first = path.read_bytes()
    counter().save(path)
    assert path.read_bytes() == first
    dh.load(path).save(path)
    assert path.read_bytes() == first
    here = Path(__file__)
    for name in (MANIFEST, GRAPH):
        data = members_of(path)[name]
        assert here.name.encode() in data and bytes(here.parent) not in data


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("folder", ["", "./", "my model/", "a\\b\\"])
def test_repacked(path, method, folder):
    counter(7).save(path)
    first, members = path.read_bytes(), members_of(path)
    members[MANIFEST] = json.dumps(json.loads(members[MANIFEST]), indent=2, sort_keys=True)
    others = {"__MACOSX/._manifest.json": b"?", "notes.txt": b"!"}
    program = dh.load(pack(path, others | dict(reversed(members.items())), method, folder))
    assert all(x.flags.aligned and x.flags.writeable for x in program.weights.values())
    program.save(path)
    assert path.read_bytes() == first


def resident(kind):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"Rss{kind}"))


def test_weights_are_never_held_twice(path):
    weights = {"w": np.ones((4096, 1024)), "gaps": np.ones((4096, 1024))[:, 1:]}
    program = holding(weights)
    tracemalloc.start()
    try:
        program.save(path)
        before = resident("Anon"), resident("File") + resident("Shmem")
        loaded = dh.load(path).weights
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()
    assert resident("File") + resident("Shmem") - before[1] < 8 * MIB
    assert loaded["w"].sum() == weights["w"].size
    assert resident("Anon") - before[0] < 8 * MIB


def test_zip64(path, monkeypatch):
    """The same records as past 4 GiB, which take too long to write here."""
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    loaded = saved_again({"w": ramp(1024)}, path)
    assert b"PK\x06\x06" in path.read_bytes()
    assert loaded["w"].ctypes.data % 64 == 0


KILLED_WHILE_SAVING = """
import os, resource, signal, sys
import numpy as np, downhaul as dh

program = dh.load(sys.argv[1])
assert program(np.ones((7, 3), np.float32)).hidden.shape == (7, 3)
assert not {"torch", "safetensors", "freeze"} & set(sys.modules)
signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]), -1))
program.save(sys.argv[2])
"""


def test_a_process_without_torch_is_killed_half_way_through_a_save(path):
    counter().save(path)
    before, source = path.read_bytes(), FOLDER / "module.dhp"
    half = source.stat().st_size // 2
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, source, path, str(half)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert process.returncode == -signal.SIGKILL, process.stderr
    assert path.read_bytes() == before
    [partial] = path.parent.glob(".downhaul-*.partial")
    assert partial.stat().st_size == half


@pytest.mark.parametrize("room", [0, 100, MIB, 8 * MIB + 700])
def test_a_full_disk(path, room):
    counter().save(path)
    before, program = path.read_bytes(), holding({"w": np.ones(MIB)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            program.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert path.read_bytes() == before
    assert [*path.parent.iterdir()] == [path]


def test_the_data_is_on_the_disk_before_it_has_the_name(path, monkeypatch):
    events = []

    def note(descriptor):
        status = os.fstat(descriptor)
        events.append(("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, path.exists()))

    monkeypatch.setattr(os, "fsync", note)
    counter().save(path)
    assert events == [(path.stat().st_size, False), ("folder", True)]


def test_modes_and_links(path):
    program, link = counter(), path.with_name("link" * 63)
    link.symlink_to(path.name)
    umask = os.umask(0o027)
    try:
        program.save(link)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        path.chmod(0o604)
        counter(5).save(link)
    finally:
        os.umask(umask)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o604
    assert dh.load(path).weights["calls"] == 5


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_read_only_file_stays(path):
    path.touch(0o444)
    with pytest.raises(PermissionError):
        counter().save(path)
    assert path.read_bytes() == b""


def test_paths_that_are_no_files(tmp_path):
    program, pipe = counter(), tmp_path / "pipe"
    os.mkfifo(pipe)
    for use in (program.save, dh.load):
        with pytest.raises(FileNotFoundError, match=r"absent/m\.dhp'"):
            use(tmp_path / "absent" / "m.dhp")
        with pytest.raises(FileNotFoundError):
            use("")
        with pytest.raises(IsADirectoryError):
            use(tmp_path)
        with pytest.raises((OSError, dh.FormatError), match="ot a regular file"):
            use(pipe)
        with pytest.raises(TypeError, match="BytesIO"):
            use(io.BytesIO())
    with pytest.raises(IsADirectoryError):
        program.save(f"{tmp_path}/new/")
    assert [*tmp_path.iterdir()] == [pipe]


def test_printing_to_a_file_cannot_be_saved(path):
    log = io.StringIO()
    program = dh.export(lambda x: print(x, file=log), (ramp(2),))
    with pytest.raises(dh.UnsupportedError, match=r"only to stdout(.|\n)*file=log"):
        program.save(path)
    assert not path.exists()
