"""The safetensors member of an archive.

The library of that name can neither write into an archive without a copy of all the data, nor map
a part of a file. The format is the length of a JSON header, the header, and the data.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from downhaul.errors import FormatError, UnsupportedError
from downhaul.export import typed_json
from downhaul.export.archive import ALIGNMENT, CHUNK_BYTES, Archive
from downhaul.export.typed_json import quoted
from downhaul.tracing.sizes import DType

type NDArray = np.ndarray[Any, Any]

MEMBER = "weights.safetensors"
RESERVED_KEY = "__metadata__"
# The library's own limit.
MAX_HEADER_BYTES = 100_000_000
_LENGTH_BYTES = 8

# The code of each dtype. A complex number is a last axis of two floats.
CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "F32",
    "complex128": "F64",
}


class Block(NamedTuple):
    """An array to store. One that has to be made is made only when its turn comes."""

    dtype: DType
    shape: tuple[int, ...]
    contents: Callable[[], NDArray]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]


def stored_type(dtype: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    return CODES[dtype], (*shape, 2) if dtype.startswith("complex") else shape


def encode(blocks: Mapping[str, Block]) -> Iterator[bytes]:
    # The format allows no gaps. In this order each block is as aligned as its size is.
    ordered = sorted(blocks.items(), key=lambda item: -math.gcd(item[1].size, ALIGNMENT))
    entries, end = {}, 0
    for key, block in ordered:
        begin, end = end, end + block.size
        entries[key] = Entry(*stored_type(block.dtype.name, block.shape), (begin, end))._asdict()
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-(_LENGTH_BYTES + len(header)) % ALIGNMENT)
    if len(header) > MAX_HEADER_BYTES:
        raise UnsupportedError(f"the list of weights takes more than {MAX_HEADER_BYTES:,} bytes")
    yield len(header).to_bytes(_LENGTH_BYTES, "little") + header
    for _, block in ordered:
        yield from _row_major_chunks(block.contents())


def _row_major_chunks(array: NDArray) -> Iterator[bytes]:
    """Copies, so that the checksum is that of what is written even if another thread writes."""
    count = CHUNK_BYTES // array.itemsize
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    chunks: Any = np.nditer(array, flags, order="C", buffersize=count)
    return (chunk.tobytes() for chunk in chunks)


def read_entries(archive: Archive) -> tuple[dict[str, Entry], int]:
    """The tensors, which fill the member exactly, and where their data starts in it."""
    size = archive.size(MEMBER)
    length = int.from_bytes(archive.start(MEMBER, _LENGTH_BYTES), "little")
    start = _LENGTH_BYTES + length
    if start > size or length > MAX_HEADER_BYTES:
        raise FormatError(f"{MEMBER} has {size:,} bytes, and states a header of {length:,}")
    text = archive.start(MEMBER, start)[_LENGTH_BYTES:]
    header = typed_json.parse_object(text, f"the header of {MEMBER}")
    header.pop(RESERVED_KEY, None)
    entries = {key: _entry(value, f"the tensor {quoted(key)}") for key, value in header.items()}
    end = 0
    for key, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        if entry.data_offsets[0] != end:
            raise FormatError(f"the tensor {quoted(key)} does not start where the one before ends")
        end += entry.size
    if start + end != size:
        raise FormatError(f"{MEMBER} states {end:,} bytes of tensors, but has {size - start:,}")
    return entries, start


def _entry(value: Any, where: str) -> Entry:
    entry = typed_json.decode(Entry, value, where)
    if entry.dtype not in CODES.values():
        raise FormatError(f"{where} has the unsupported dtype {quoted(entry.dtype)}")
    if len(entry.data_offsets) != 2:
        raise FormatError(f"{where} has {len(entry.data_offsets)} data offsets, not 2")
    item_size = 1 if entry.dtype == "BOOL" else int(entry.dtype.lstrip("BFIU")) // 8
    if (size := byte_count(entry.shape, item_size, where)) != entry.size:
        raise FormatError(f"{where} has a shape of {size:,} bytes, but offsets of {entry.size:,}")
    return entry


def byte_count(shape: tuple[int, ...], item_size: int, where: str) -> int:
    """Refuses a shape that no array can have."""
    if len(shape) > 64:
        raise FormatError(f"{where} has {len(shape)} axes")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * item_size >= 2**63:
        raise FormatError(f"{where} has the impossible shape {list(shape)}")
    return math.prod(shape) * item_size
