"""`Program.save`, `dh.load` and a program's pickle. docs/format.md describes the file."""

import hashlib
import io
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from downhaul import atomic
from downhaul.errors import FormatError, UnsupportedError
from downhaul.export import archive, bytecode, consistency, tensors, typed_json, weights
from downhaul.export.archive import MANIFEST
from downhaul.export.description import Description, Function
from downhaul.export.modules import written_weights
from downhaul.export.program import Program
from downhaul.export.weights import Weight

FORMAT = "downhaul program"
FORMAT_VERSION = 1
GRAPH = "graph.mlirbc"
LIMITS = {MANIFEST: 64 << 20, GRAPH: 1 << 30}


class Manifest(NamedTuple):
    format: str
    format_version: int
    # The archive's own checksums are made anew by whoever repacks it.
    manifest_sha256: str
    graph_sha256: str
    weights: tuple[Weight, ...]
    program: Description


def save(program: Program, path: str | os.PathLike[str]) -> None:
    members = _members(program)
    with atomic.replacing(path) as file:
        archive.write(file, members)


def to_bytes(program: Program) -> bytes:
    file = io.BytesIO()
    archive.write(file, _members(program))
    return file.getvalue()


def _members(program: Program) -> dict[str, Iterable[bytes]]:
    functions = tuple(map(_without_directories, program._description.functions))
    description = program._description._replace(functions=functions)
    described, blocks = weights.pack(program.weights, set(written_weights(functions)))
    graph = bytecode.serialize(program._module.operation)
    try:
        consistency.check(description, described, program._module)
    except FormatError as error:
        raise UnsupportedError(f"the program could not be loaded again: {error}") from None
    manifest = Manifest(FORMAT, FORMAT_VERSION, "", _sha256(graph), described, description)
    fields = typed_json.encode(manifest)
    fields["manifest_sha256"] = checksum(fields)
    members = {MANIFEST: typed_json.serialize(fields), GRAPH: graph}
    for name, data in members.items():
        if len(data) > LIMITS[name]:
            raise UnsupportedError(
                f"the program's {name} would have {len(data):,} bytes, and the limit is "
                f"{LIMITS[name]:,}"
            )
    chunks = {name: [data] for name, data in members.items()}
    return {**chunks, tensors.MEMBER: tensors.encode(blocks)}


def _without_directories(function: Function) -> Function:
    constraints = (x._replace(location=os.path.basename(x.location)) for x in function.constraints)
    return function._replace(constraints=tuple(constraints))


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def checksum(fields: dict[str, Any]) -> str:
    """Of a manifest's other fields, however its text is laid out."""
    others = {name: value for name, value in fields.items() if name != "manifest_sha256"}
    return _sha256(json.dumps(others, sort_keys=True, separators=(",", ":")).encode())


def load(path: str | os.PathLike[str]) -> Program:
    """Opens a file that `Program.save` wrote. It runs no code from the file, and imports no torch.

    The weights are mapped. What a call writes to its buffers never reaches the file.
    """
    name = os.fsdecode(path)
    try:
        with archive.opened(name) as opened:
            return _read(opened)
    except FormatError as error:
        raise FormatError(f"cannot load {name!r}: {error}") from None


def from_bytes(data: bytes) -> Program:
    """Pickles hold this name, so it must stay."""
    try:
        return _read(archive.Archive(io.BytesIO(data)))
    except FormatError as error:
        raise FormatError(f"cannot unpickle a program: {error}") from None


def _read(opened: archive.Archive) -> Program:
    fields = typed_json.parse_object(opened.read(MANIFEST, LIMITS[MANIFEST]), MANIFEST)
    _check_version(fields)
    manifest = typed_json.decode(Manifest, fields, "manifest")
    graph = opened.read(GRAPH, LIMITS[GRAPH])
    if _sha256(graph) != manifest.graph_sha256:
        raise FormatError(
            f"{GRAPH} does not have the checksum that the manifest states: it is damaged, or "
            "belongs to another program"
        )
    module = bytecode.parse(graph)
    consistency.check(manifest.program, manifest.weights, module)
    arrays = weights.unpack(manifest.weights, opened)
    # Last, as the other checks can say what is wrong.
    if checksum(fields) != manifest.manifest_sha256:
        raise FormatError(f"{MANIFEST} does not have its checksum: it is damaged, or was edited")
    return Program(module, manifest.program, arrays)


def _check_version(fields: dict[str, Any]) -> None:
    """These two fields mean the same in every version."""
    version = fields.get("format_version")
    if fields.get("format") != FORMAT:
        raise FormatError(f"it is not a saved program: its {MANIFEST} is of another format")
    if type(version) is not int or version < 1:
        raise FormatError(f"its {MANIFEST} states no valid format version")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"its format version {version} is newer than version {FORMAT_VERSION}, which this "
            "release reads; upgrade Downhaul"
        )
