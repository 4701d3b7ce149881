"""The zip archive of a saved program, with members that can be mapped where they lie."""

import io
import mmap
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from downhaul.errors import FormatError

MANIFEST = "manifest.json"
ALIGNMENT = 64
CHUNK_BYTES = 1 << 20

# The part of a member's own header that comes before its name, which ends in two lengths.
_LOCAL_HEADER = struct.Struct("<26xHH")
_ZIP64_FIELD_BYTES = 20
# The extra field that Android's zipalign defined: its tag, its length and the alignment.
_PADDING_FIELD = struct.Struct("<HHH")
_PADDING_TAG = 0xD935
_UNIX = 3
_ENCRYPTED = 1
# No deflate stream grows more than this.
_LARGEST_RATIO = 1032
# What `zipfile` raises on bytes that it does not expect.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)

_FOREIGN_STARTS = {
    b"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file itself",
    b"ML\xefR": "bare MLIR bytecode",
    b"\x93NUMPY": "a NumPy array (.npy)",
    b"\x7fELF": "a native library or executable",
    b"\x89HDF": "an HDF5 file",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"GGUF": "a GGUF model",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}
_FOREIGN_MEMBERS = {
    "data.pkl": "a PyTorch checkpoint",
    "archive_format": "a PyTorch archive",
    ".npy": "an archive of NumPy arrays (.npz)",
    ".dhp": "a zip archive with a .dhp file inside; unpack it first",
}


def write(file: BinaryIO, members: dict[str, Iterable[bytes]]) -> None:
    """Stores each member uncompressed and aligned. Nothing depends on the time or the machine."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, chunks in members.items():
            info = zipfile.ZipInfo(name)
            info.create_system = _UNIX
            info.external_attr = (stat.S_IFREG | 0o644) << 16
            header = _LOCAL_HEADER.size + len(name) + _PADDING_FIELD.size + _ZIP64_FIELD_BYTES
            padding = -(file.tell() + header) % ALIGNMENT
            info.extra = _PADDING_FIELD.pack(_PADDING_TAG, 2 + padding, ALIGNMENT) + bytes(padding)
            with archive.open(info, "w", force_zip64=True) as member:
                member.writelines(chunks)


@contextmanager
def opened(path: str) -> Iterator["Archive"]:
    # Opening a pipe would wait for its writer.
    if not stat.S_ISREG(os.stat(path).st_mode) and not os.path.isdir(path):
        raise FormatError("it is not a regular file, so it cannot be mapped")
    with open(path, "rb") as file:
        yield Archive(file)


class Archive:
    """The members that lie beside the manifest, in whichever folder that is."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        try:
            self._zip = zipfile.ZipFile(file)
        except _ZIP_ERRORS as error:
            raise FormatError(_why_no_zip(self._bytes_at(0, 64), error)) from None
        self._members: dict[str, list[zipfile.ZipInfo]] = {}
        for info in self._zip.infolist():
            self._members.setdefault(info.filename.replace("\\", "/"), []).append(info)
        manifests = [name for name in self._members if name.rpartition("/")[2] == MANIFEST]
        if not manifests:
            raise FormatError(_why_no_manifest(self._members))
        if len(manifests) > 1:
            raise FormatError(f"it holds both {manifests[0]!r} and {manifests[1]!r}")
        self._folder = manifests[0].removesuffix(MANIFEST)

    def size(self, name: str) -> int:
        """The size that the archive states, which its own size allows."""
        return self._info(name).file_size

    def read(self, name: str, limit: int) -> bytes:
        if (size := self.size(name)) > limit:
            raise FormatError(f"{name} has {size:,} bytes, and the limit is {limit:,}")
        return b"".join(self._chunks(name))

    def start(self, name: str, count: int) -> bytes:
        """At most the first `count` bytes."""
        with _reading(name), self._zip.open(self._info(name)) as member:
            return member.read(count)

    def map(self, name: str) -> memoryview:
        """The member in aligned memory, writes to which never reach the file.

        One that is compressed, not aligned or in no file is read into memory.
        """
        info = self._info(name)
        begin = self._data_offset(info)
        is_in_file = not isinstance(self._file, io.BytesIO)
        if info.compress_type != zipfile.ZIP_STORED or begin % ALIGNMENT or not is_in_file:
            return self._unpack(name)
        # This checks the sum without touching the mapping, so that no page of it is resident.
        for _ in self._chunks(name):
            pass
        memory = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY)
        return memoryview(memory)[begin : begin + info.file_size]

    def _unpack(self, name: str) -> memoryview:
        size = self.size(name)
        if size > os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE:
            raise FormatError(
                f"{name} is compressed or not aligned, so it cannot be mapped, and its {size:,} "
                "bytes are more than this machine's memory"
            )
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        for chunk in self._chunks(name):
            memory.write(chunk)
        return memoryview(memory)

    def _chunks(self, name: str) -> Iterator[bytes]:
        info = self._info(name)
        total = 0
        with _reading(name), self._zip.open(info) as member:
            while chunk := member.read(CHUNK_BYTES):
                total += len(chunk)
                yield chunk
        if total != info.file_size:
            raise FormatError(f"{name} is damaged: it has {total:,} bytes, not {info.file_size:,}")

    def _info(self, name: str) -> zipfile.ZipInfo:
        found = self._members.get(self._folder + name, [])
        if len(found) != 1:
            raise FormatError(
                f"it holds {name} {len(found)} times" if found else f"it lacks {name}"
            )
        [info] = found
        if info.flag_bits & _ENCRYPTED:
            raise FormatError(f"{name} is encrypted")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(
                f"{name} is compressed by method {info.compress_type}; use deflate or none"
            )
        ratio = 1 if info.compress_type == zipfile.ZIP_STORED else _LARGEST_RATIO
        if info.file_size > ratio * info.compress_size:
            raise FormatError(
                f"it states that {name} has {info.file_size:,} bytes, but holds only "
                f"{info.compress_size:,} for it"
            )
        if self._data_offset(info) + info.compress_size > self._size:
            raise FormatError(
                f"it states that {name} takes {info.compress_size:,} bytes, which would end "
                f"outside its own {self._size:,}"
            )
        return info

    def _data_offset(self, info: zipfile.ZipInfo) -> int:
        if not 0 <= info.header_offset <= self._size - _LOCAL_HEADER.size:
            raise FormatError(f"it is truncated or damaged: {info.filename} starts outside it")
        header = self._bytes_at(info.header_offset, _LOCAL_HEADER.size)
        lengths: tuple[int, int] = _LOCAL_HEADER.unpack(header)
        return info.header_offset + _LOCAL_HEADER.size + sum(lengths)

    def _bytes_at(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(count)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise FormatError(f"{name} is damaged: {str(error) or 'it ends early'}") from None


def _why_no_zip(start: bytes, error: Exception) -> str:
    if not start:
        return "it is empty"
    if b"PK\x03\x04".startswith(start[:4]):
        if "not a zip file" in str(error):
            return "it is truncated: the list of members, which ends a zip archive, is missing"
        return f"its list of members is damaged: {error}"
    return f"it is not a saved program, but {_foreign_kind(start)}"


def _foreign_kind(start: bytes) -> str:
    if start[8:10] == b'{"' and not any(start[4:8]):
        return "bare safetensors, which hold weights and no graph"
    # The number of the format's version, and then one of the fields that may follow it.
    if start[:1] == b"\x08" and start[2:3] in (b"\x12", b"\x1a", b"\x28", b"\x32", b"\x3a"):
        return "an ONNX model or another protocol buffer"
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "a web page"
    kinds = (kind for magic, kind in _FOREIGN_STARTS.items() if start.startswith(magic))
    return next(kinds, f"some other file, which starts with {start[:16]!r}")


def _why_no_manifest(names: Iterable[str]) -> str:
    kinds = (kind for name in names for end, kind in _FOREIGN_MEMBERS.items() if name.endswith(end))
    return f"it is not a saved program, but {next(kinds, f'a zip archive without {MANIFEST}')}"
