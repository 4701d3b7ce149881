"""Which results can still be differentiated, after a backward pass through others.

In eager, such a pass frees only the tensors that its own ops have saved.
"""

from collections.abc import Iterable, Sequence
from functools import cache, reduce
from operator import or_
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

_ALL_OPS = -1


class SavingOps:
    """Numbers the ops that save tensors in the histories of fakes, back to `arguments`."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        self._bits: dict[Any, int] = dict.fromkeys([None, *arguments], 0)
        self._count = 0

    def behind(self, fake: torch.Tensor) -> int:
        """A bit for each."""
        pending, bits = [fake.grad_fn], self._bits
        while pending:
            if (node := pending[-1]) in bits:
                pending.pop()
            elif isinstance(node, BackwardCFunction):
                # It stands for a whole loop, branch or function.
                bits[node] = _ALL_OPS
            elif earlier := [each for each, _ in node.next_functions if each not in bits]:
                pending += earlier
            else:
                own = _saves(node.__class__) << self._count
                self._count += bool(own)
                bits[node] = reduce(or_, (bits[each] for each, _ in node.next_functions), own)
        return bits[fake.grad_fn]


@cache
def _saves(kind: type) -> bool:
    return kind.__name__ == "CopySlices" or any(x.startswith("_raw_saved") for x in dir(kind))


def saved_tensors(ctx: Any, saving_ops: Sequence[int], present: Iterable[int]) -> list[Any]:
    """What a backward pass reads. It is held past the pass if eager would allow another.

    `saving_ops` has the bits of each differentiable result, and `present` those of this pass.
    """
    used = reduce(or_, present, 0)
    spent, held = vars(ctx).get("spent", 0), vars(ctx).get("held")
    if held is None or used & spent:
        tensors = list(ctx.saved_tensors)
    else:
        tensors = [each for each, _ in held]
        if any(each._version != version for each, version in held):
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation"
            )
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        ctx.spent = spent = spent | used
        has_future = any(not each & spent for each in saving_ops)
        ctx.held = [(each.detach(), each._version) for each in tensors] if has_future else None
    return tensors
