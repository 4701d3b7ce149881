"""Whatever is wrong with a file, `dh.load` raises a `dh.FormatError` that says so."""

import gzip
import hashlib
import io
import json
import pickle
import random
import struct
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from archives import GRAPH, MANIFEST, WEIGHTS, changed_bytes, members_of, pack
from frozen_calls import FOLDER, ramp

import downhaul as dh
from downhaul import _native
from downhaul._mlir import ir
from downhaul.export import files
from downhaul.tracing.builder import context

W = ramp(3, 2)
inner = dh.boundary("inner", lambda x, scale: x @ W * scale)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "m.dhp"
    dh.export(lambda x, scale: (inner(x, scale), x.T), (ramp(4, 3), 2.0), dynamic=True).save(path)
    return path


@pytest.fixture
def members(original):
    return members_of(original)


@pytest.fixture
def refused(tmp_path):
    def check(contents, cause, method=zipfile.ZIP_STORED):
        path = tmp_path / "bad.dhp"
        pack(path, contents, method) if isinstance(contents, dict) else path.write_bytes(contents)
        tracemalloc.start()
        try:
            with pytest.raises(dh.FormatError, match=f"^cannot load '.*bad.dhp': .*{cause}"):
                dh.load(path)
            assert tracemalloc.get_traced_memory()[1] < 4 << 20
        finally:
            tracemalloc.stop()

    return check


def written(save, *values):
    save(file := io.BytesIO(), *values)
    return file.getvalue()


FOREIGN = {
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n",
    "PyTorch checkpoint": {"model/data.pkl": pickle.dumps({}), "model/version": b"3\n"},
    "a pickle": pickle.dumps({}),
    r"\(\.npz\)": written(np.savez, W),
    r"\(\.npy\)": written(np.save, W),
    "ONNX": b"\x08\x0a\x12\x07pytorch\x1a\x052.1.0",
    "bare safetensors": safetensors.numpy.save({"w": W}),
    "gzip": gzip.compress(b"", mtime=0),
    "web page": b"\n<!DOCTYPE html>",
    "starts with b'module": b"module {}",
    "without manifest.json": {"a.txt": b""},
    "a .dhp file inside": {"m.dhp": b""},
    "of another format": {MANIFEST: b'{"manifest_version": 3}'},
    "both 'a/manifest.json' and": {f"a/{MANIFEST}": b"", f"b/{MANIFEST}": b""},
}


@pytest.mark.parametrize("cause", FOREIGN)
def test_foreign(refused, cause):
    refused(FOREIGN[cause], cause)


def test_truncated(refused, original):
    data = original.read_bytes()
    for size in (*range(1, len(data), 97), *range(len(data) - 24, len(data))):
        refused(data[:size], "truncated")
    refused(data[:1000] + data[2000:], "damaged")


def test_members(refused, members):
    for name in (GRAPH, WEIGHTS):
        refused({key: data for key, data in members.items() if key != name}, f"lacks {name}")
    refused(members, "compressed by method 12", zipfile.ZIP_BZIP2)
    refused(members | {GRAPH: members_of(FOLDER / "control.dhp")[GRAPH]}, "another program")
    refused(members | {WEIGHTS: members[WEIGHTS][:-8]}, "states 48 bytes of tensors, but has 40")
    refused(members | {WEIGHTS: b""}, "has 0 bytes")
    refused(members | {WEIGHTS: struct.pack("<Q", 2**62) + b"{}"}, "states a header of 4,611")
    for tensors, cause in [
        ({"W": W.T.copy()}, r"float64\[3, 2\], but .* holds F64\[2, 3\]"),
        ({"W": W.astype(np.float32)}, "holds F32"),
        ({"V": W}, "lacks the tensor 'W'"),
        ({"W": W, "V": W}, "no weight uses the tensor 'V'"),
    ]:
        refused(members | {WEIGHTS: safetensors.numpy.save(tensors)}, cause)


def test_a_damaged_weight(refused, original):
    refused(original.read_bytes().replace(W.tobytes(), (-W).tobytes()), f"{WEIGHTS} is damaged")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"shape": [2**40, 2**20], "data_offsets": [0, 2**63]}, "does not fit 64 bits"),
        ({"shape": [2**40], "data_offsets": [0, 2**43]}, "states 8,796,093,022,208 bytes"),
        ({"shape": [2**40, 2**40, 0]}, "impossible shape"),
        ({"shape": [-3, -2]}, "impossible shape"),
        ({"shape": [1] * 1000}, "1000 axes"),
        ({"shape": [3]}, "a shape of 24 bytes, but offsets of 48"),
        ({"data_offsets": [8, 56]}, "does not start where"),
        ({"data_offsets": [0]}, "1 data offsets"),
        ({"dtype": "F8_E4M3"}, "unsupported dtype"),
    ],
)
def test_safetensors_header(refused, members, entry, cause):
    header = json.dumps({"W": {"dtype": "F64", "shape": [3, 2], "data_offsets": [0, 48]} | entry})
    data = struct.pack("<Q", len(header)) + header.encode() + W.tobytes()
    refused(members | {WEIGHTS: data}, cause, zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize("name", [MANIFEST, GRAPH, WEIGHTS])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_absurd_sizes_in_the_archive(refused, members, name, method):
    def stating(**fields):
        with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
            for key, data in members.items():
                archive.writestr(key, data)
            for field, value in fields.items():
                setattr(archive.getinfo(name), field, value)
        return file.getvalue()

    refused(stating(file_size=2**60), f"{name} has 1,152,921,504,606,846,976 bytes, but holds")
    refused(stating(file_size=2**33, compress_size=2**33), "would end outside")
    refused(stating(header_offset=2**63), "starts outside")
    refused(stating(flag_bits=1), "encrypted")


def test_limits(refused, members, original, monkeypatch):
    program = dh.load(original)
    monkeypatch.setitem(files.LIMITS, GRAPH, 100)
    refused(members, "the limit is 100")
    with pytest.raises(dh.UnsupportedError, match="the limit is 100"):
        program.save(original)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"[" * 100_000, "nested too deeply"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b"[]", "a list, not an object"),
        (b'{"a":1,"a":2}', "'a' is repeated"),
        (b"\xff", "not valid JSON"),
        (b"9" * 100_000, "not valid JSON"),
    ],
    ids=range(6),
)
def test_json(refused, members, text, cause):
    refused(members | {MANIFEST: text}, cause)


def edited(members, place, value):
    manifest = parent = json.loads(members[MANIFEST])
    *keys, last = (int(key) if key.isdigit() else key for key in place.split("."))
    for key in keys:
        parent = parent[key]
    parent[last] = value
    return members | {MANIFEST: json.dumps(manifest)}


def deep_nest(depth):
    return {"kind": "list", "children": [deep_nest(depth - 1)]} if depth else {"kind": "leaf"}


MAIN, INNER = "program.functions.0", "program.functions.1"
EDITS = [
    ("format_version", 2, "version 2 is newer than version 1.*upgrade"),
    ("format_version", "1", "no valid format version"),
    ("novelty", 1, "the field 'novelty', which this release does not know"),
    ("program", {}, "program lacks the field 'functions'"),
    ("program.entries", [], "has no entry"),
    ("program.alternatives", ["g"], "no function 'g'"),
    ("program.buffers", ["V"], "buffer 'V' is none"),
    ("weights", [], "there is no weight 'W'"),
    (
        "weights.0.shape",
        [2, 3],
        r"float64\[2,3\] in the manifest, but tensor<3x2xf64> in the graph",
    ),
    ("weights.0.shape", [3, True], r"shape\[1\] is true or false, not an integer"),
    ("weights.0.dtype", "object", "unknown dtype 'object'"),
    ("weights.0.offset", 8, "lies outside"),
    ("weights.0.strides", [2**62, 8], "lies outside"),
    ("weights.0.strides", [-16, 8], "lies outside"),
    ("weights.0.strides", [8], "2 axes and 1 strides"),
    (f"{MAIN}.arguments.0.dtype", "float32", "the argument 'x' is float32"),
    (f"{MAIN}.arguments.0.is_written", True, "manifest's outputs is 2, not 1"),
    (f"{MAIN}.arguments.0.form", "tensor", "'tensor', which this release does not know"),
    (f"{MAIN}.arguments.0.shape.0", {"formula": -1}, "no formula -1"),
    (f"{MAIN}.inputs", [], "manifest's inputs is 0"),
    (f"{MAIN}.inputs.0.weight", "W", "not exactly one"),
    (f"{MAIN}.outputs.0.order", [1, 1], "no order of axes"),
    (f"{MAIN}.results.0.output", 1, "no output 1"),
    (f"{MAIN}.results.1.views.0.operation", "roll", "the view 'roll'"),
    (f"{MAIN}.returned", {"kind": "leaf"}, "number of results is 2, not 1"),
    (f"{MAIN}.returned", deep_nest(150), "nested more than 110 deep"),
    (f"{MAIN}.formulas.0", {"operation": "eval", "operands": [0]}, "a form of 'eval'"),
    (f"{MAIN}.formulas.0", {"operation": "neg", "operands": [0]}, "uses a later one"),
    (f"{MAIN}.formulas.0.operands", [0, 2], "no axis 2"),
    (f"{MAIN}.example_numbers.0.text", "two", "constant that cannot be read"),
    (f"{MAIN}.calls", [], "other calls than the manifest"),
    (f"{MAIN}.calls.0.function", "main", "callee 'main' does not follow"),
    (f"{INNER}.symbol", "main", "2 functions have the name 'main'"),
    (f"{INNER}.draws", True, "does not have its checksum"),
]


@pytest.mark.parametrize(("place", "value", "cause"), EDITS, ids=[each[0] for each in EDITS])
def test_manifest(refused, members, place, value, cause):
    refused(edited(members, place, value), cause)


def test_graph(refused, members):
    def with_graph(data):
        return edited(members, "graph_sha256", hashlib.sha256(data).hexdigest()) | {GRAPH: data}

    def compiled(text):
        return with_graph(_native.to_bytecode(ir.Module.parse(text, context()).operation))

    newer = members[GRAPH].replace(b"\x07\x03\x03", b"\x07\x03\x05", 1)
    refused(with_graph(newer), "version 2 of the dh dialect is newer")
    refused(with_graph(b"ML\xefR\x7f" + members[GRAPH][5:]), "version 63 is newer")
    refused(with_graph(members[GRAPH].replace(b"dot\0", b"dob\0")), "dh.dob")
    refused(with_graph(b"module {}"), "not MLIR bytecode")
    refused(compiled("llvm.func @puts()"), "holds llvm.func")
    refused(compiled("func.func private @main()"), "no body")


@pytest.mark.parametrize("part", ["archive", "deflated archive", MANIFEST, GRAPH, WEIGHTS])
def test_mutations(original, members, tmp_path, part):
    """A file is refused or is the same program, but for weights with a new CRC."""
    rng, path, expected = random.Random(part), tmp_path / "m.dhp", dh.load(original)
    whole = original if part == "archive" else pack(path, members, zipfile.ZIP_DEFLATED)
    data = members.get(part) or whole.read_bytes()
    for _ in range(120):
        changed = changed_bytes(data, rng)
        path.unlink(missing_ok=True)
        pack(path, members | {part: changed}) if part in members else path.write_bytes(changed)
        with suppress(dh.FormatError):
            program = dh.load(path)
            assert program._description == expected._description
            assert str(program._module) == str(expected._module)
            assert part == WEIGHTS or np.array_equal(program.weights["W"], W)
