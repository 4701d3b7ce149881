"""Downhaul compiles plain NumPy code to fast machine code."""

from downhaul import random
from downhaul.control import cond, fori_loop, scan, while_loop
from downhaul.errors import (
    DeviceError,
    Error,
    FormatError,
    ShapeError,
    TraceError,
    UnsupportedError,
)
from downhaul.numpy.specs import ArraySpec
from downhaul.runtime.compiler import warm_up as _warm_up
from downhaul.runtime.executable import Executable
from downhaul.runtime.graph import Graph, trace
from downhaul.runtime.jit import jit
from downhaul.runtime.metadata import TensorMetadata
from downhaul.runtime.process import set_num_threads, stats

__all__ = [
    "ArraySpec",
    "DeviceError",
    "Error",
    "Executable",
    "FormatError",
    "Graph",
    "ShapeError",
    "TensorMetadata",
    "TraceError",
    "UnsupportedError",
    "cond",
    "fori_loop",
    "jit",
    "random",
    "scan",
    "set_num_threads",
    "stats",
    "trace",
    "while_loop",
]

_warm_up()
