"""What `lib/Codegen/Explain/` tells of a graph and of its compilation."""

import json
import re
from typing import Any, NamedTuple

from downhaul import _native
from downhaul._mlir import ir
from downhaul.explanation import listings
from downhaul.explanation.listings import Listing
from downhaul.runtime import compiler
from downhaul.runtime.target import Target

# A file and a line in it.
type Line = tuple[str, int]


class Node(NamedTuple):
    """An argument or op of a graph. Its operands are the numbers of earlier nodes."""

    name: str
    type: str
    # The user's line, if it has one, and then those of the calls that led there.
    stack: list[Line]
    operands: list[int]
    is_argument: bool


class Step(NamedTuple):
    """A kernel's symbol, `matmul.` and a type, `sort`, `loop` or `host`. A size may be unknown."""

    name: str
    sizes: tuple[int | None, ...]


class Work(NamedTuple):
    launches: int
    bytes: int
    single_flops: int
    double_flops: int


class Site(NamedTuple):
    """A place where host code spends time. Site 0 is all of it that is in no other."""

    steps: tuple[Step, ...]
    # The nodes for which it has code.
    nodes: list[int]
    # The earlier sites that wrote what it uses.
    predecessors: list[int]
    # None if only a run can tell.
    work: Work | None


class Origin(NamedTuple):
    """The nodes whose work an op or instruction does, and the sites that run it."""

    nodes: list[int]
    sites: list[int]


class Record(NamedTuple):
    # The graph as it was traced. The origin of a line of `input` is one of these, from 1.
    traced: list[Node]
    input: Listing
    # The graph after its passes.
    nodes: list[Node]
    sites: list[Site]
    origins: list[Origin]
    stages: list[Listing]


def nodes_of(module: ir.Operation) -> list[Node]:
    with compiler.lock:
        return _nodes(json.loads(_native.describe_graph(module)))


def record(module: ir.Operation, name: str, target: Target) -> Record:
    recorder = _native.create_recorder()
    _, texts = compiler.compile_observed(module, name, target, recorder, keep_stages=True)
    found = json.loads(recorder.read())
    machine_code = "ptx" if target.is_cuda else "asm"
    return Record(
        traced=_nodes(found["traced"]),
        input=listings.of_mlir(**found["input"]),
        nodes=_nodes(found["nodes"]),
        sites=[
            Site(
                tuple(Step(step["name"], tuple(step["sizes"])) for step in each["steps"]),
                each["nodes"],
                each["predecessors"],
                each["work"] and Work(*each["work"]),
            )
            for each in found["sites"]
        ],
        origins=[Origin(**each) for each in found["origins"]],
        stages=[
            *(listings.of_mlir(**each) for each in found["stages"]),
            listings.of_llvm(texts["llvm"]),
            listings.of_assembly(machine_code, texts[machine_code]),
        ],
    )


def _nodes(described: list[Any]) -> list[Node]:
    for each in described:
        each["name"] = _as_written(each["name"])
        each["stack"] = [*map(tuple, each["stack"])]
    return [Node(**each) for each in described]


def _as_written(path: str) -> str:
    """`self.fc.weight` for `forward.__self__._modules['fc']._parameters['weight']`."""
    path = re.sub(r"^\w+\.__self__\b", "self", path)
    return re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", path)
