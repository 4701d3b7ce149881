"""Downhaul compiles plain NumPy code to fast machine code."""

from downhaul import random
from downhaul.errors import (
    DeviceError,
    Error,
    FormatError,
    ShapeError,
    TraceError,
    UnsupportedError,
)
from downhaul.runtime.compiler import warm_up as _warm_up
from downhaul.runtime.executable import Executable
from downhaul.runtime.graph import Graph, TensorMetadata, trace
from downhaul.runtime.jit import jit
from downhaul.runtime.process import set_num_threads, stats

__all__ = [
    "DeviceError",
    "Error",
    "Executable",
    "FormatError",
    "Graph",
    "ShapeError",
    "TensorMetadata",
    "TraceError",
    "UnsupportedError",
    "jit",
    "random",
    "set_num_threads",
    "stats",
    "trace",
]

_warm_up()
