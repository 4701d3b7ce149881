"""Runs a graph in sections, between which PyTorch runs the ops that cannot be compiled."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from downhaul.errors import UnsupportedError
from downhaul.torch.dynamo import blocks, walker
from downhaul.torch.dynamo.sections import Section
from downhaul.torch.values.dtypes import from_torch

type Piece = Section | fx.Node


class WithFallback:
    """A section is cut when its trace is refused, which is before any of it has run."""

    def __init__(
        self,
        module: fx.GraphModule,
        whole: Section,
        make_section: Callable[[Sequence[fx.Node], Sequence[fx.Node], Any], Section],
    ) -> None:
        self._inputs = walker.placeholders(module)
        self._whole = whole
        self._make_section = make_section
        self._cuts: dict[Section, list[Piece]] = {}
        self._reported: set[str] = set()

    def __call__(self, *args: Any) -> Any:
        if self._whole not in self._cuts:
            try:
                return self._whole.run(*args)
            except UnsupportedError as error:
                self.cut(self._whole, error)
        values = dict(zip(self._inputs, args, strict=True))
        pending: list[Piece] = [self._whole]
        while pending:
            piece = pending.pop()
            if not isinstance(piece, Section):
                values[piece] = walker.run_node(piece, values)
            elif piece in self._cuts:
                pending += reversed(self._cuts[piece])
            else:
                try:
                    results = piece.run(*[values[node] for node in piece.inputs])
                except UnsupportedError as error:
                    self.cut(piece, error)
                    pending.append(piece)
                else:
                    values.update(zip(piece.outputs, results, strict=True))
        return walker.resolve(self._whole.outputs, values)

    def cut(self, section: Section, error: UnsupportedError) -> None:
        """Raises the error again unless one op is to blame."""
        refused = section.refused or next(filter(_takes_foreign_tensor, section.nodes), None)
        if refused is None:
            raise error
        reason = str(error).partition("\n")[0]
        if reason not in self._reported:
            self._reported.add(reason)
            warnings.warn(f"Downhaul leaves an op to PyTorch: {error}", stacklevel=1)
        pieces: list[Piece] = []
        stretch: list[fx.Node] = []
        for group in blocks.groups(section.nodes):
            # A block may now reach over several sections, so PyTorch has to enter it.
            if refused in group or (len(group) == 1 and blocks.is_boundary(group[0])):
                pieces += [*self._sections_of(stretch), *group]
                stretch = []
            else:
                stretch += group
        self._cuts[section] = pieces + self._sections_of(stretch)

    def _sections_of(self, nodes: list[fx.Node]) -> list[Piece]:
        if not nodes:
            return []
        inside = set(nodes)
        used = dict.fromkeys(each for node in nodes for each in node.all_input_nodes)
        inputs = [each for each in used if each not in inside and each.op != "get_attr"]
        outputs = [node for node in nodes if not inside.issuperset(node.users)]
        return [self._make_section(inputs, nodes, outputs)]


def _takes_foreign_tensor(node: fx.Node) -> bool:
    """Whether an operand is of a layout or dtype that compiled code cannot be given."""
    for example in tree_leaves([each.meta.get("example_value") for each in node.all_input_nodes]):
        if isinstance(example, torch.Tensor):
            try:
                from_torch(example.dtype)
            except UnsupportedError:
                return True
            if example.layout is not torch.strided:
                return True
    return False
