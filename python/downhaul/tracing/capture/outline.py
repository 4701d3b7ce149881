"""The control flow graph of a function's bytecode: its blocks, loops and live variables."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from bytecode import Bytecode, Instr, Label
from bytecode.instr import TryBegin, TryEnd

BRANCHES = ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE")
RETURNS = ("RETURN_VALUE", "RETURN_CONST")
# The number of the block that stands for having returned.
RETURNED = -1

_CHECKED_LOADS = ("LOAD_FAST_CHECK", "DELETE_FAST", "LOAD_FAST_AND_CLEAR")
_STORES = ("STORE_FAST", "DELETE_FAST", "LOAD_FAST_AND_CLEAR")


class Instruction(NamedTuple):
    name: str
    argument: Any
    line: int | None


@dataclass(eq=False)
class Block:
    number: int
    # As the listing has them, and as plain data, which can be read while a trace is under way.
    items: list[Instr] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    # The depth of the stack before each instruction. Empty if only an exception leads here.
    depths: list[int] = field(default_factory=list)
    # The places on the stack where a `for` has put its iterator, and the header of each.
    iterators: dict[int, int] = field(default_factory=dict)
    # Where its last instruction jumps to, and where it falls through to.
    target: int | None = None
    following: int | None = None
    handlers: set[int] = field(default_factory=set)
    # The headers of the loops round it, outermost first. A header is in its own loop.
    loops: tuple[int, ...] = ()

    @property
    def successors(self) -> list[int]:
        return [each for each in (self.following, self.target) if each is not None]

    @property
    def is_header(self) -> bool:
        return self.loops[-1:] == (self.number,)

    @property
    def iterates(self) -> bool:
        return self.instructions[0].name == "FOR_ITER"

    @property
    def line(self) -> int | None:
        return next((each.line for each in self.instructions if each.line), None)


class Outline:
    def __init__(self, listing: Bytecode) -> None:
        self.blocks: list[Block] = []
        # The blocks of each loop, by its header. Those that end in `break` are not among them.
        self.loops: dict[int, frozenset[int]] = {}
        self._handled_lines: list[tuple[int | None, int]] = []
        self._beyond: dict[int, frozenset[int]] = {}
        self._split(listing)
        self._measure(int(bool(listing.flags & inspect.CO_GENERATOR)))
        self._ranks = {number: rank for rank, number in enumerate(self._find_loops())}

    def order(self, number: int) -> tuple[float, ...]:
        """Sorts blocks so that each follows those that lead to it, and a header ends its loop."""
        block = self.blocks[number]
        last = math.inf if block.is_header else self._ranks[number]
        return (*(self._ranks[header] for header in block.loops), last)

    def ahead(self, number: int) -> frozenset[int]:
        """This block, and those to which it leads without starting a loop's next trip."""

        def forward(each: int) -> list[int]:
            return [x for x in self._edges(each) if x not in self.blocks[each].loops]

        return frozenset([number] if number == RETURNED else _closure([number], forward))

    def beyond(self, header: int) -> frozenset[int]:
        """Where one trip of a loop ends. Raising an exception is no way out of it."""
        if header not in self._beyond:
            outside = frozenset(self._ranks) - self.loops[header] - self.doomed
            self._beyond[header] = outside | {header}
        return self._beyond[header]

    def stored_in(self, header: int) -> set[str]:
        blocks = (self.blocks[number] for number in self.loops[header])
        return {x.argument for block in blocks for x in block.instructions if x.name in _STORES}

    @cached_property
    def doomed(self) -> frozenset[int]:
        """The blocks from which the function can only raise."""
        found: set[int] = set()
        for block in (self.blocks[number] for number in reversed(self._ranks)):
            is_end = block.instructions[-1].name in RETURNS or block.line in self.catching_lines
            if not is_end and found.issuperset(block.successors):
                found.add(block.number)
        return frozenset(found)

    @cached_property
    def pauses(self) -> frozenset[int]:
        """Of a generator, the blocks that only its own frame can run, and the loops round them."""
        ending = ("YIELD_VALUE", *RETURNS)
        blocks = [x for x in self.blocks if any(each.name in ending for each in x.instructions)]
        return frozenset(number for block in blocks for number in (block.number, *block.loops))

    @cached_property
    def catching_lines(self) -> frozenset[int | None]:
        """Those within a `try` that has an `except`."""

        def is_except(block: Block) -> bool:
            names = [each.name for each in block.instructions]
            return names[:2] == ["PUSH_EXC_INFO", "POP_TOP"] or "CHECK_EXC_MATCH" in names

        def catches(handler: int) -> bool:
            chain = _closure([handler], lambda number: self.blocks[number].handlers)
            return any(is_except(self.blocks[number]) for number in chain)

        catching = set(filter(catches, {handler for _, handler in self._handled_lines}))
        return frozenset(line for line, handler in self._handled_lines if handler in catching)

    @cached_property
    def live(self) -> dict[int, frozenset[str]]:
        """The variables that may be read, from each block on, before they are assigned."""
        live = dict.fromkeys([RETURNED, *self._ranks], frozenset[str]())
        is_changed = True
        while is_changed:
            is_changed = False
            for block in (self.blocks[number] for number in reversed(self._ranks)):
                names = set().union(*(live[each] for each in block.successors))
                for each in reversed(block.instructions):
                    if each.name == "STORE_FAST":
                        names.discard(each.argument)
                    elif each.name == "LOAD_FAST" or each.name in _CHECKED_LOADS:
                        names.add(each.argument)
                names.update(*(live[each] for each in block.handlers))
                is_changed |= names != live[block.number]
                live[block.number] = frozenset(names)
        return live

    @cached_property
    def maybe_unbound(self) -> frozenset[str]:
        """The variables that Python itself checks before it reads them."""
        instructions = (each for block in self.blocks for each in block.instructions)
        return frozenset(each.argument for each in instructions if each.name in _CHECKED_LOADS)

    @cached_property
    def reads_locals(self) -> bool:
        return any(
            load.argument in ((True, "locals"), (True, "vars")) and following.name == "CALL"
            for block in self.blocks
            for load, following in itertools.pairwise(block.instructions)
            if load.name == "LOAD_GLOBAL"
        )

    def _edges(self, number: int) -> list[int]:
        return [*self.blocks[number].successors, *self.blocks[number].handlers]

    def _split(self, listing: Bytecode) -> None:
        numbers: dict[Label, int] = {}
        handled: list[tuple[Block, int | None, Label]] = []
        handler, is_open = None, False
        for item in listing:
            if isinstance(item, Label):
                numbers[item], is_open = len(self.blocks), False
            elif isinstance(item, TryBegin | TryEnd):
                handler = item.target if isinstance(item, TryBegin) else None
            elif isinstance(item, Instr):
                if not is_open or item.name == "FOR_ITER":
                    self.blocks.append(Block(len(self.blocks)))
                line = item.lineno if type(item.lineno) is int else None
                self.blocks[-1].items.append(item)
                self.blocks[-1].instructions.append(Instruction(item.name, item.arg, line))
                is_open = not (item.has_jump() or item.is_final() or item.name == "END_FOR")
                if isinstance(handler, Label):
                    handled.append((self.blocks[-1], line, handler))
        for block, line, label in handled:
            block.handlers.add(numbers[label])
            self._handled_lines.append((line, numbers[label]))
        for block in self.blocks:
            last = block.items[-1]
            if isinstance(last.arg, Label):
                # An exhausted iterator is popped at once, and the END_FOR that follows is skipped.
                block.target = numbers[last.arg] + block.iterates
            if not last.is_final():
                block.following = block.number + 1

    def _measure(self, first_depth: int) -> None:
        pending: list[tuple[int, int, dict[int, int]]] = [(0, first_depth, {})]
        while pending:
            number, depth, iterators = pending.pop()
            block = self.blocks[number]
            if block.depths:
                continue
            block.iterators = iterators | {depth - 1: number} if block.iterates else iterators
            for each in block.items:
                block.depths.append(depth)
                depth += each.stack_effect(jump=False)
            for successor in block.successors:
                left = depth - 2 * (block.iterates and successor == block.target)
                lowest = min(*block.depths, left)
                remaining = {k: header for k, header in block.iterators.items() if k < lowest}
                pending.append((successor, left, remaining))

    def _find_loops(self) -> list[int]:
        """Gives the blocks in reverse postorder."""
        finished: list[int] = []
        sources: dict[int, list[int]] = {0: []}
        latches: dict[int, list[int]] = {}
        path: dict[int, Iterator[int]] = {0: iter(self._edges(0))}
        while path:
            number = next(reversed(path))
            if (successor := next(path[number], None)) is None:
                finished.append(path.popitem()[0])
                continue
            if successor in path:
                latches.setdefault(successor, []).append(number)
            elif successor not in sources:
                path[successor] = iter(self._edges(successor))
            sources.setdefault(successor, []).append(number)
        for header in (each for each in reversed(finished) if each in latches):
            inward: dict[int, list[int]] = sources | {header: []}
            self.loops[header] = frozenset(_closure([header, *latches[header]], inward.__getitem__))
            for member in self.loops[header]:
                self.blocks[member].loops += (header,)
        return finished[::-1]


def _closure(starts: list[int], step: Callable[[int], Iterable[int]]) -> set[int]:
    found, pending = set(starts), list(starts)
    while pending:
        new = set(step(pending.pop())) - found
        found |= new
        pending += new
    return found
