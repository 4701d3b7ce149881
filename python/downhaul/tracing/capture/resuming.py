"""Makes rewritten code stop at a block, and start again there with any variables and stack.

A function's usual copy runs until it meets a branch on a traced value or a loop that may be kept.
It then hands the rest of the call to `downhaul.flow`, which runs a resumable copy piecewise.
A generator gets the call back before its next `yield`.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from functools import cached_property
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from bytecode import Bytecode, Compare, Instr, Label
from bytecode.instr import CellVar, FreeVar

from downhaul._native import run_unredirected
from downhaul.locating import is_user_file
from downhaul.tracing.capture import hooks, iterables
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


def is_resumable(code: CodeType) -> bool:
    return _RESUMING[-1] in code.co_varnames[: code.co_argcount]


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
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        # The loops that may be kept.
        self._headers = self.outline.loops.keys() - (
            self.outline.pauses if self.is_generator else ()
        )
        self._iterator_loads = set(iterables.of_loops(self.outline, self._headers))

    @property
    def catches(self) -> bool:
        """Whether it is the user's, and has an `except`."""
        return is_user_file(self.filename) and bool(self.outline.catching_lines)

    def catches_in(self, header: int) -> bool:
        """Whether an `except` of this function would see an error in one of its loops."""
        blocks = (self.outline.blocks[each] for each in self.outline.loops[header])
        lines = (each.line for block in blocks for each in block.instructions)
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
            lambda: assembled(
                self._listing, self._items(True), self._stack_size, names, inspect.CO_GENERATOR
            )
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

        items: list[Any] = []
        if is_resumable:
            start = [*[("COPY_FREE_VARS", len(self._free))] * bool(self._free), ("RESUME", 0)]
            items = _located([*start, *self._dispatch(entries, "JUMP_FORWARD")], None)
        for item in self._listing:
            if not isinstance(item, Instr):
                items.append(item)
                continue
            made: Instructions = []
            if block := firsts.get(id(item)):
                made += _arrival(block, block.number in self._headers, is_resumable, stub)
                made.append(entries[block.number])
            if item.name in BRANCHES and (block := lasts.get(id(item))):
                label = stub(block.depths[-1], block.number, True)
                made += [("COPY", 1), *apply(hooks.is_traced, 1), ("POP_JUMP_IF_TRUE", label)]
            if is_resumable and item.name in RETURNS:
                made += [("LOAD_CONST", item.arg)] * (item.name == "RETURN_CONST")
                made.append(("JUMP_FORWARD", stub(1, RETURNED)))
            else:
                made += self._rewritten(item, is_resumable)
            items += _located(made, item.location)
        return items + _located([*stubs, ending, *self._ending(is_resumable, entries)], None)

    def _rewritten(self, item: Instr, is_resumable: bool) -> Instructions:
        opcode: str = item.name
        argument: Any = item.arg
        unbind = [("LOAD_CONST", UNBOUND), ("STORE_FAST", argument)]
        load = [("LOAD_FAST", argument), *apply(hooks.bound, 1, argument)]
        may_be_undecided = is_resumable or self.is_generator
        match opcode:
            case "RESUME" if not is_resumable and argument == 0:
                names = set(self.variables) - {*self._parameters, *self.cells}
                unbinding = [(("LOAD_CONST", UNBOUND), ("STORE_FAST", x)) for x in sorted(names)]
                return [(opcode, argument), *(each for pair in unbinding for each in pair)]
            case "LOAD_FAST_CHECK":
                return load
            case "YIELD_VALUE" if is_resumable:
                return apply(hooks.refuse_yield, 1)
            case "LOAD_FAST" if may_be_undecided and argument in self.outline.maybe_unbound:
                return load
            case "DELETE_FAST":
                return [*load, DISCARD, *unbind]
            case "LOAD_FAST_AND_CLEAR" if argument not in self.cells:
                return [("LOAD_FAST", argument), *unbind]
            case "LOAD_GLOBAL" | "LOAD_ATTR" if id(item) in self._iterator_loads:
                return self._replacement(opcode, argument) + apply(hooks.for_loop, 1)
            case "GET_ITER" if id(item) in self._iterator_loads:
                return [*apply(hooks.loop_iterable, 1), (opcode, argument)]
            case "STORE_DEREF" | "DELETE_DEREF" if is_resumable and type(argument) is CellVar:
                note = apply(hooks.note_cell_store, 1, argument.name)
                return [("LOAD_CLOSURE", argument), *note, DISCARD, (opcode, argument)]
            case _ if is_resumable and (opcode in _BUILDERS or opcode == "MAP_ADD"):
                depth = argument + 1 + (opcode == "MAP_ADD")
                check = [("COPY", depth), *apply(hooks.check_change, 1), DISCARD]
                return [*check, *self._replacement(opcode, argument)]
        return self._replacement(opcode, argument)

    def _dispatch(self, entries: dict[int, Label], jump: str) -> Instructions:
        """Goes to `.block`, with the reverse of `.stack`."""
        made: Instructions = []
        for number, entry in entries.items():
            depth, other = self.outline.blocks[number].depths[0], Label()
            made += [
                *(("LOAD_FAST", ".block"), ("LOAD_CONST", number), ("COMPARE_OP", Compare.EQ)),
                *(("POP_JUMP_IF_FALSE", other), ("LOAD_FAST", ".stack")),
                *(("UNPACK_SEQUENCE", depth), (jump, entry), other),
            ]
        return [*made, ("RETURN_CONST", None)]

    def _ending(self, is_resumable: bool, entries: dict[int, Label]) -> Instructions:
        """What follows a stub, which leaves the first three fields of a `Stop` on the stack."""
        made: Instructions = [
            ("LOAD_CLOSURE", CellVar(name)) if name in self.cells else ("LOAD_FAST", name)
            for name in self.variables
        ]
        made.append(("BUILD_TUPLE", len(self.variables)))
        if is_resumable:
            return [*made, *apply(Stop, 4), ("RETURN_VALUE",)]
        made += [("LOAD_CLOSURE", FreeVar(name)) for name in self._free]
        made += [("BUILD_TUPLE", len(self._free)), *apply(hooks.hand_over, 5, self)]
        if not self.is_generator:
            return [*made, ("RETURN_VALUE",)]
        names = [*self.variables, ".block", ".stack"]
        made += [("UNPACK_SEQUENCE", len(names)), *(("STORE_FAST", name) for name in names)]
        pauses = {block: entry for block, entry in entries.items() if block in self.outline.pauses}
        return made + self._dispatch(pauses, "JUMP_BACKWARD")


def _located(made: Instructions, location: Any) -> list[Any]:
    return [(each, location) if type(each) is tuple else each for each in made]


def _arrival(
    block: Block, may_be_kept: bool, is_resumable: bool, stub: Callable[[int, int], Label]
) -> Instructions:
    """What decides whether to stop before a block."""
    if not is_resumable and not may_be_kept:
        return []
    label = stub(block.depths[0], block.number)
    if may_be_kept and not block.iterates:
        return [("JUMP_FORWARD", label)]
    made: Instructions = []
    if is_resumable:
        made += [("LOAD_CONST", block.number), ("LOAD_FAST", ".stops"), ("CONTAINS_OP", 0)]
        made.append(("POP_JUMP_IF_TRUE", label))
    if may_be_kept:
        made += [("COPY", 1), *apply(hooks.may_be_kept, 1), ("POP_JUMP_IF_TRUE", label)]
    return made
