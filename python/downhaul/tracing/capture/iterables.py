"""Finds the calls of `range` and its kin whose results only a `for` statement ever sees."""

from collections.abc import Iterator
from typing import Any

from downhaul.tracing.capture.outline import Block, Outline

_NAMES = ("range", "enumerate", "zip", "reversed", "count", "product", "ndindex")


def of_loops(outline: Outline, headers: set[int]) -> Iterator[int]:
    """The ids of these loops' GET_ITERs, and of the instructions that load those functions."""
    for header in (outline.blocks[number] for number in headers):
        before = outline.blocks[header.number - 1]
        if header.iterates and before.depths and before.items[-1].name == "GET_ITER":
            yield id(before.items[-1])
            yield from _callees(before, len(before.items) - 1, before.depths[-1] - 1)


def _callees(block: Block, end: int, slot: int) -> Iterator[int]:
    """Those of the expression that ends before `end`, and leaves its value in this slot."""
    start = _start(block, end, slot)
    if start is None or block.items[end - 1].name != "CALL":
        return
    if block.items[start].name != "LOAD_GLOBAL":
        return
    start += block.items[start + 1].name == "LOAD_ATTR"
    callee: Any = block.items[start]
    # After the callee, nothing but arguments.
    first, *others = block.depths[start + 1 : end]
    is_direct = first == slot + 2 and all(depth > first for depth in others)
    if is_direct and callee.arg[1] in _NAMES:
        yield id(callee)
        end -= 1 + (block.items[end - 2].name == "KW_NAMES")
        for argument in reversed(range(slot + 2, block.depths[end])):
            yield from _callees(block, end, argument)
            end = _start(block, end, argument) or 0


def _start(block: Block, end: int, slot: int) -> int | None:
    return next((index for index in reversed(range(end)) if block.depths[index] == slot), None)
