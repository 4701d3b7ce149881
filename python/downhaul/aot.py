"""`dh.aot_autograd`."""

from collections.abc import Callable, Mapping
from typing import Any

from downhaul.partition import min_cut
from downhaul.runtime.graph import Graph

type Compiler = Callable[[Graph, list[Any]], Callable[..., Any]]
type Partitioner = Callable[[Graph], tuple[Graph, Graph]]
type Decompositions = Mapping[Any, Callable[..., Any]]


def aot_autograd(
    *,
    fw_compiler: Compiler,
    bw_compiler: Compiler | None = None,
    inference_compiler: Compiler | None = None,
    decompositions: Decompositions | Callable[[], Decompositions] | None = None,
    partition_fn: Partitioner | None = None,
) -> Callable[..., Any]:
    """Makes a backend for `torch.compile`, which hands Downhaul's graphs to these compilers.

    A compiler takes a `Graph` and example inputs, and gives a function from tensors to a sequence
    of tensors, such as `graph.compile()`. The backward graph is compiled when it is first needed.
    `decompositions` maps ATen ops to functions of tensors that take their place.
    """
    from downhaul.torch.backend import Backend
    from downhaul.torch.calling.autograd import Compilers  # which imports torch

    compilers = Compilers(
        fw_compiler,
        fw_compiler if bw_compiler is None else bw_compiler,
        fw_compiler if inference_compiler is None else inference_compiler,
        min_cut if partition_fn is None else partition_fn,
    )
    for function in compilers:
        if not callable(function):
            raise TypeError(f"dh.aot_autograd needs functions, not a {type(function).__name__}")
    return Backend(compilers, decompositions)
