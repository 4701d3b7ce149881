"""Makes rewritten code stop at a block, and start again there with any variables and stack.

A function's usual copy runs until it meets a branch on a traced value or a loop that may be kept.
It then hands the rest of the call to `downhaul.flow`, which runs a resumable copy piecewise.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from bytecode import Bytecode, Compare, Instr, Label
from bytecode.instr import CellVar, FreeVar

from downhaul._native import run_unredirected
from downhaul.errors import is_user_file
from downhaul.tracing.capture import hooks
from downhaul.tracing.capture.instructions import (
    DISCARD,
    Instructions,
    apply,
    assembled,
    parameters_of,
)
from downhaul.tracing.capture.outline import BRANCHES, RETURNED, RETURNS, Block, Outline
from downhaul.tracing.capture.places import UNBOUND

_RESUMING = (".block", ".stack", ".stops")
_ITERATORS = ("range", "enumerate", "zip", "reversed")
_BUILDERS = ("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE")

# By the identity of either copy.
_routines: weakref.WeakValueDictionary[int, Routine] = weakref.WeakValueDictionary()


class Stop(NamedTuple):
    stack: tuple[Any, ...]
    block: int
    # Whether it is at the block's end, with the condition on top of the stack.
    is_at_branch: bool
    variables: tuple[Any, ...]


def routine_of(code: CodeType) -> Routine | None:
    return _routines.get(id(code))


class Routine:
    """A function that has branches or loops. `replacement` rewrites the instructions as such."""

    def __init__(
        self, code: CodeType, listing: Bytecode, replacement: Callable[[str, Any], Instructions]
    ) -> None:
        self.outline = Outline(listing)
        self.filename, self.name, self.line = code.co_filename, code.co_name, code.co_firstlineno
        self.cells = code.co_cellvars
        self.variables = tuple(dict.fromkeys(code.co_varnames + code.co_cellvars))
        self._parameters = parameters_of(code)
        self._free = code.co_freevars
        self._stack_size = code.co_stacksize + len(self.variables) + len(self._free)
        self._listing = listing
        self._replacement = replacement
        self._iterator_loads = set(_iterator_loads(self.outline))

    @property
    def catches(self) -> bool:
        """Whether it is the user's, and has an `except`."""
        return is_user_file(self.filename) and bool(self.outline.catching_lines)

    def catches_in(self, header: int) -> bool:
        """Whether an `except` of this function would see an error in one of its loops."""
        lines = (self.outline.blocks[each].line for each in self.outline.loops[header])
        return not self.outline.catching_lines.isdisjoint(lines)

    def usual(self) -> CodeType:
        items = self._items(is_resumable=False)
        code = assembled(self._listing, items, self._stack_size, self._parameters)
        _routines[id(code)] = self
        return code

    @cached_property
    def resumable(self) -> CodeType:
        """It takes the variables, a block, the stack, and the blocks to stop at. Gives a `Stop`."""
        names = [*self.variables, *_RESUMING]
        code: CodeType = run_unredirected(
            lambda: assembled(self._listing, self._items(True), self._stack_size, names)
        )
        _routines[id(code)] = self
        return code

    def function(self, namespace: dict[str, Any], closure: tuple[CellType, ...]) -> FunctionType:
        return FunctionType(self.resumable, namespace, closure=closure)

    def _items(self, is_resumable: bool) -> list[Any]:
        blocks = [block for block in self.outline.blocks if block.depths]
        firsts = {id(block.items[0]): block for block in blocks}
        lasts = {id(block.items[-1]): block for block in blocks}
        entries = {block.number: Label() for block in blocks}
        stubs: list[Any] = []
        ending = Label()

        def stub(depth: int, number: int, is_at_branch: bool = False) -> Label:
            label = Label()
            place = ("LOAD_CONST", number), ("LOAD_CONST", is_at_branch)
            stubs.extend([label, ("BUILD_TUPLE", depth), *place, ("JUMP_FORWARD", ending)])
            return label

        items: list[Any] = self._dispatch(entries) if is_resumable else []
        for item in self._listing:
            if not isinstance(item, Instr):
                items.append(item)
                continue
            made: Instructions = []
            if block := firsts.get(id(item)):
                made += _arrival(block, is_resumable, stub)
                made += [entries[block.number]] * is_resumable
            if item.name in BRANCHES and (block := lasts.get(id(item))):
                label = stub(block.depths[-1], block.number, True)
                made += [("COPY", 1), *apply(hooks.is_traced, 1), ("POP_JUMP_IF_TRUE", label)]
            if is_resumable and item.name in RETURNS:
                made += [("LOAD_CONST", item.arg)] * (item.name == "RETURN_CONST")
                made.append(("JUMP_FORWARD", stub(1, RETURNED)))
            else:
                made += self._rewritten(item, is_resumable)
            items += ((each, item.location) if type(each) is tuple else each for each in made)
        tail = [*stubs, ending, *self._ending(is_resumable)]
        return items + [(each, None) if type(each) is tuple else each for each in tail]

    def _rewritten(self, item: Instr, is_resumable: bool) -> Instructions:
        opcode: str = item.name
        argument: Any = item.arg
        unbind = [("LOAD_CONST", UNBOUND), ("STORE_FAST", argument)]
        load = [("LOAD_FAST", argument), *apply(hooks.bound, 1, argument)]
        match opcode:
            case "RESUME" if not is_resumable:
                names = set(self.variables) - {*self._parameters, *self.cells}
                unbinding = [(("LOAD_CONST", UNBOUND), ("STORE_FAST", x)) for x in sorted(names)]
                return [(opcode, argument), *(each for pair in unbinding for each in pair)]
            case "LOAD_FAST_CHECK":
                return load
            case "LOAD_FAST" if is_resumable and argument in self.outline.maybe_unbound:
                return load
            case "DELETE_FAST":
                return [*load, DISCARD, *unbind]
            case "LOAD_FAST_AND_CLEAR" if argument not in self.cells:
                return [("LOAD_FAST", argument), *unbind]
            case "LOAD_GLOBAL" if id(item) in self._iterator_loads:
                return self._replacement(opcode, argument) + apply(hooks.for_loop, 1)
            case "GET_ITER" if id(item) in self._iterator_loads:
                return [*apply(hooks.loop_iterable, 1), (opcode, argument)]
            case "STORE_DEREF" | "DELETE_DEREF" if is_resumable and type(argument) is CellVar:
                note = apply(hooks.note_cell_store, 1, argument.name)
                return [("LOAD_CLOSURE", argument), *note, DISCARD, (opcode, argument)]
            case _ if is_resumable and (opcode in _BUILDERS or opcode == "MAP_ADD"):
                depth = argument + 1 + (opcode == "MAP_ADD")
                return [("COPY", depth), *apply(hooks.check_change, 1), DISCARD, (opcode, argument)]
        return self._replacement(opcode, argument)

    def _dispatch(self, entries: dict[int, Label]) -> list[Any]:
        made: Instructions = [("COPY_FREE_VARS", len(self._free))] * bool(self._free)
        made.append(("RESUME", 0))
        for number, entry in entries.items():
            depth, other = self.outline.blocks[number].depths[0], Label()
            made += [
                *(("LOAD_FAST", ".block"), ("LOAD_CONST", number), ("COMPARE_OP", Compare.EQ)),
                *(("POP_JUMP_IF_FALSE", other), ("LOAD_FAST", ".stack")),
                *(("UNPACK_SEQUENCE", depth), ("JUMP_FORWARD", entry), other),
            ]
        return [(each, None) if type(each) is tuple else each for each in made]

    def _ending(self, is_resumable: bool) -> Instructions:
        made: Instructions = [
            ("LOAD_CLOSURE", CellVar(name)) if name in self.cells else ("LOAD_FAST", name)
            for name in self.variables
        ]
        made.append(("BUILD_TUPLE", len(self.variables)))
        if is_resumable:
            return [*made, *apply(Stop, 4), ("RETURN_VALUE",)]
        made += [("LOAD_CLOSURE", FreeVar(name)) for name in self._free]
        made.append(("BUILD_TUPLE", len(self._free)))
        return [*made, *apply(hooks.hand_over, 5, self), ("RETURN_VALUE",)]


def _arrival(block: Block, is_resumable: bool, stub: Callable[[int, int], Label]) -> Instructions:
    """What decides whether to stop before a block."""
    if not is_resumable and not block.is_header:
        return []
    label = stub(block.depths[0], block.number)
    if block.is_header and not block.iterates:
        return [("JUMP_FORWARD", label)]
    made: Instructions = []
    if is_resumable:
        made += [("LOAD_CONST", block.number), ("LOAD_FAST", ".stops"), ("CONTAINS_OP", 0)]
        made.append(("POP_JUMP_IF_TRUE", label))
    if block.is_header:
        made += [("COPY", 1), *apply(hooks.may_be_kept, 1), ("POP_JUMP_IF_TRUE", label)]
    return made


def _iterator_loads(outline: Outline) -> Iterator[int]:
    """The GET_ITER of each loop, and the loads of `range` and its kin that serve only that."""
    for header in (outline.blocks[number] for number in outline.loops):
        before = outline.blocks[header.number - 1]
        if header.iterates and before.depths and before.items[-1].name == "GET_ITER":
            yield id(before.items[-1])
            yield from _callees(before, len(before.items) - 1, before.depths[-1] - 1)


def _callees(block: Block, end: int, slot: int) -> Iterator[int]:
    """Those of the expression that ends before `end`, and leaves its value in this slot."""
    start = _start(block, end, slot)
    if start is None or block.items[end - 1].name != "CALL":
        return
    callee: Any = block.items[start]
    is_direct = all(depth > slot + 1 for depth in block.depths[start + 1 : end])
    if is_direct and callee.name == "LOAD_GLOBAL" and callee.arg[1] in _ITERATORS:
        yield id(callee)
        end -= 1 + (block.items[end - 2].name == "KW_NAMES")
        for argument in reversed(range(slot + 2, block.depths[end])):
            yield from _callees(block, end, argument)
            end = _start(block, end, argument) or 0


def _start(block: Block, end: int, slot: int) -> int | None:
    return next((index for index in reversed(range(end)) if block.depths[index] == slot), None)
