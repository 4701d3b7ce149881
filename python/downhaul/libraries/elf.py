"""Puts data of any size into a library that has been linked without it."""

import struct
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

_SEGMENT = np.dtype(
    [(name, "<u4") for name in ("type", "flags")]
    + [(name, "<u8") for name in ("offset", "address", "physical", "stored", "size", "alignment")]
)
_SECTION = np.dtype(
    [(name, "<u4") for name in ("name", "type")]
    + [(name, "<u8") for name in ("flags", "address", "offset", "size")]
    + [("rest", "V24")]
)
_LOADED = 1
_SECTION_TABLE_FIELD = 40


def refill_last_section(file: BinaryIO, write: Callable[[BinaryIO], None]) -> None:
    """Has `write` go on from the start of the section that is last in memory, which then grows."""
    image = bytearray(file.read())
    segment_table, section_table, *counts = struct.unpack_from("<32xQQ8xH2xH", image)
    segments = np.frombuffer(image, _SEGMENT, counts[0], segment_table)
    sections = np.frombuffer(image, _SECTION, counts[1], section_table)
    segment = segments[np.flatnonzero(segments["type"] == _LOADED)[-1]]
    section = sections[sections["address"].argmax()]
    begin, end = int(section["offset"]), int(section["offset"] + section["size"])
    assert end == segment["offset"] + segment["stored"] <= section_table

    file.seek(begin)
    write(file)
    growth = max(file.tell() - end, 0)
    sections["offset"][sections["offset"] >= end] += growth
    section["size"] += growth
    segment["stored"] += growth
    segment["size"] += growth
    struct.pack_into("<Q", image, _SECTION_TABLE_FIELD, section_table + growth)
    file.seek(end + growth)
    file.write(image[end:])
    file.seek(0)
    file.write(image[:begin])
