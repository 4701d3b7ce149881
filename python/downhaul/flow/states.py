"""Where a function is, and what its variables hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from downhaul.flow.patterns import UNUSED
from downhaul.tracing.capture.outline import RETURNED, Outline
from downhaul.tracing.capture.places import UNBOUND, Place
from downhaul.tracing.capture.resuming import Routine


class Flag(NamedTuple):
    """Whether this block is the one to run next."""

    block: int


# A variable, the stack that waits for a block, a flag, or a part of an object.
type Slot = str | int | Flag | Place


@dataclass(frozen=True)
class State:
    """After a traced branch there may be several blocks to go on at. Each has a traced flag, of
    which just one holds. A lone block's flag is True, and with none the function has raised."""

    variables: dict[str, Any]
    flags: dict[int, Any]
    stacks: dict[int, tuple[Any, ...]]

    @staticmethod
    def at(block: int, stack: tuple[Any, ...], variables: dict[str, Any]) -> State:
        return State(variables, {block: True}, {block: stack})

    @staticmethod
    def of(slots: dict[Slot, Any]) -> State:
        flags = {
            x.block: flag for x, flag in slots.items() if type(x) is Flag and flag is not False
        }
        return State(variables_in(slots), flags, {block: slots[block] for block in flags}).among(
            *flags
        )

    def among(self, *blocks: int) -> State:
        """Given that it goes on at one of these."""
        flags = {block: self.flags[block] if len(blocks) > 1 else True for block in blocks}
        return State(self.variables, flags, {block: self.stacks[block] for block in blocks})

    def without(self, block: int) -> State:
        return self.among(*(other for other in self.flags if other != block))

    def moved(self, old: int, new: int, stack: tuple[Any, ...]) -> State:
        flag = self.flags[old] | self.flags[new] if new in self.flags else self.flags[old]
        flags, stacks = self.flags | {new: flag}, self.stacks | {new: stack}
        return State(self.variables, flags, stacks).without(old)

    def slots(self, routine: Routine) -> dict[Slot, Any]:
        """All of it, with `UNUSED` for the variables that are dead."""
        outline = routine.outline
        live = {name for block in self.flags for name in outline.live[block]}
        if self.flags.keys() - {RETURNED}:
            live.update(routine.variables if outline.reads_locals else routine.cells)
        slots: dict[Slot, Any] = {}
        for name, value in self.variables.items():
            is_assigned_first = value is UNBOUND and name not in outline.maybe_unbound
            slots[name] = value if name in live and not is_assigned_first else UNUSED
        for block, flag in self.flags.items():
            slots[Flag(block)], slots[block] = flag, _needed(outline, block, self.stacks[block])
        return slots

    def objects(self) -> list[Any]:
        return [*self.variables.values(), *self.stacks.values()]


def variables_in(slots: dict[Slot, Any]) -> dict[str, Any]:
    return {slot: UNBOUND if x is UNUSED else x for slot, x in slots.items() if type(slot) is str}


def _needed(outline: Outline, number: int, stack: tuple[Any, ...]) -> tuple[Any, ...]:
    """A stack without the iterators of loops that have been left, which only wait to be popped."""
    if number == RETURNED:
        return stack
    block = outline.blocks[number]
    left = {place for place, header in block.iterators.items() if header not in block.loops}
    return tuple(
        None if k in left and hasattr(type(x), "__next__") else x for k, x in enumerate(stack)
    )


def name_of(slot: Slot) -> str:
    if type(slot) is Place:
        return slot.name
    if type(slot) is str:
        return f"`{slot}`"
    return "the result" if slot == RETURNED else "this expression"
