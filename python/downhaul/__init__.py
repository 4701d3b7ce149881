"""Downhaul compiles plain NumPy code to fast machine code."""

from downhaul import extend, partition, random, transforms
from downhaul.aot import aot_autograd
from downhaul.control import cond, fori_loop, scan, while_loop
from downhaul.errors import (
    DeviceError,
    Error,
    FormatError,
    ShapeError,
    TraceError,
    UnsupportedError,
)
from downhaul.explanation.interface import Explanation, explain
from downhaul.export.boundaries import boundary
from downhaul.export.exporting import export
from downhaul.export.files import load
from downhaul.export.program import Program
from downhaul.numpy.specs import ArraySpec
from downhaul.runtime.compiler import warm_up as _warm_up
from downhaul.runtime.executable import Executable
from downhaul.runtime.forks import watch as _watch_forks
from downhaul.runtime.graph import Graph, trace
from downhaul.runtime.jit import jit
from downhaul.runtime.memory import empty_cache
from downhaul.runtime.metadata import TensorMetadata
from downhaul.runtime.process import set_num_threads, stats
from downhaul.transforms.batching import vmap
from downhaul.transforms.custom import custom_vjp, stop_gradient
from downhaul.transforms.forward import jvp
from downhaul.transforms.gradients import grad, value_and_grad
from downhaul.transforms.jacobians import hessian, jacfwd, jacrev
from downhaul.transforms.pullbacks import vjp
from downhaul.transforms.transparent import checkpoint, functionalize

__all__ = [
    "ArraySpec",
    "DeviceError",
    "Error",
    "Executable",
    "Explanation",
    "FormatError",
    "Graph",
    "Program",
    "ShapeError",
    "TensorMetadata",
    "TraceError",
    "UnsupportedError",
    "aot_autograd",
    "boundary",
    "checkpoint",
    "cond",
    "custom_vjp",
    "empty_cache",
    "explain",
    "export",
    "extend",
    "fori_loop",
    "functionalize",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "load",
    "partition",
    "random",
    "scan",
    "set_num_threads",
    "stats",
    "stop_gradient",
    "trace",
    "transforms",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

_warm_up()
_watch_forks()
