"""Rewrites a function's bytecode so that it reaches the outside world only through hooks.

Bytecode, unlike source, is always there and is always what runs. File names and line numbers stay.
"""

import inspect
import weakref
from types import CodeType
from typing import Any

from bytecode import BinaryOp, Bytecode, Compare, Instr, Label
from bytecode.instr import FreeVar

from downhaul._native import MISSING
from downhaul.tracing.capture import hooks, printing
from downhaul.tracing.capture.instructions import (
    DISCARD,
    Instructions,
    apply,
    assembled,
    parameters_of,
)
from downhaul.tracing.capture.resuming import Routine

# By identity, because equal code objects may come from different files.
_copies: dict[int, CodeType] = {}

# The interpreter takes a value in place of a call's NULL as the function to call, and the callee
# as its first argument. So pushing the hook instead of NULL routes the call through it.
_PUSH_CALL_HOOK = ("LOAD_CONST", hooks.call)
_AS_CALLEE = [_PUSH_CALL_HOOK, ("SWAP", 2)]
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_HAS_SPECIFICATION = 4


def rewritten(code: CodeType) -> CodeType:
    """The copy of `code`. It takes each parameter, `*args` and `**kwargs` too, by position."""
    if id(code) not in _copies:
        _copies[id(code)] = _rewrite(code)
        weakref.finalize(code, _copies.pop, id(code))
    return _copies[id(code)]


def _rewrite(code: CodeType) -> CodeType:
    listing = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    has_jumps = any(isinstance(item, Label) for item in listing)
    if has_jumps and not code.co_flags & _ASYNCHRONOUS:
        return Routine(code, listing, _replacement).usual()
    items: list[Any] = []
    for item in listing:
        if isinstance(item, Instr):
            items += ((each, item.location) for each in _replacement(item.name, item.arg))
        else:
            items.append(item)
    return assembled(listing, items, code.co_stacksize, parameters_of(code))


def _replacement(opcode: str, argument: Any) -> Instructions:
    match opcode:
        case "PUSH_NULL":
            return [_PUSH_CALL_HOOK]
        case "CALL_FUNCTION_EX":
            return apply(hooks.call_unpacked, 3 + argument)
        case "LOAD_GLOBAL":
            is_callee, name = argument
            return apply(hooks.load_global, 0, name) + _AS_CALLEE * bool(is_callee)
        case "STORE_GLOBAL":
            return [*apply(hooks.store_global, 1, argument), DISCARD]
        case "DELETE_GLOBAL":
            return [*apply(hooks.delete_global, 0, argument), DISCARD]
        case "LOAD_ATTR":
            is_callee, name = argument
            return apply(hooks.load_attribute, 1, name) + _AS_CALLEE * bool(is_callee)
        case "LOAD_SUPER_ATTR":
            is_callee, _, name = argument
            return apply(hooks.load_super_attribute, 3, name) + _AS_CALLEE * bool(is_callee)
        case "STORE_ATTR":
            return [*apply(hooks.store_attribute, 2, argument), DISCARD]
        case "DELETE_ATTR":
            return [*apply(hooks.delete_attribute, 1, argument), DISCARD]
        case "IMPORT_FROM":
            return [("COPY", 1), *apply(hooks.import_from, 1, argument)]
        case "MATCH_CLASS":
            return apply(hooks.match_class, 3, argument)
        case "IS_OP":
            return apply(hooks.are_identical, 2) + apply(hooks.negation, 1) * bool(argument)
        case "CONTAINS_OP":
            return apply(hooks.contains, 2) + apply(hooks.negation, 1) * bool(argument)
        case "COMPARE_OP" if argument in (Compare.EQ, Compare.NE):
            note = [*[("COPY", 2)] * 2, *apply(printing.note_reading, 2), DISCARD]
            return [*note, (opcode, argument)]
        case "UNARY_NOT":
            return apply(hooks.negation, 1)
        case "LOAD_DEREF":
            return [(opcode, argument), *apply(hooks.bound, 1, argument.name)]
        case "BEFORE_WITH":
            return [(opcode,), ("SWAP", 2), *apply(hooks.with_exit, 1), ("SWAP", 2)]
        case "BINARY_OP" if argument >= BinaryOp.INPLACE_ADD:
            is_joining = argument in (BinaryOp.INPLACE_ADD, BinaryOp.INPLACE_OR)
            operand = apply(hooks.in_place_operand, 1) * is_joining
            return [*_check_change(2), *operand, (opcode, argument)]
        case "BINARY_OP" if argument == BinaryOp.REMAINDER:
            left = apply(printing.left_of_percent, 1)
            return [("SWAP", 2), *left, ("SWAP", 2), (opcode, argument)]
        case "FORMAT_VALUE":
            specification = [] if argument & _HAS_SPECIFICATION else [("LOAD_CONST", "")]
            return specification + apply(printing.formatted, 2, ("", "s", "r", "a")[argument & 3])
        case "STORE_SUBSCR":
            return [*[("COPY", 3)] * 3, *apply(hooks.check_item_store, 3), DISCARD, (opcode,)]
        case "STORE_SLICE" | "DELETE_SUBSCR":
            return [*_check_change(3 if opcode == "STORE_SLICE" else 2), (opcode,)]
        case "STORE_DEREF" | "DELETE_DEREF" if type(argument) is FreeVar:
            value = ("COPY", 1) if opcode == "STORE_DEREF" else ("LOAD_CONST", MISSING)
            check = apply(hooks.check_cell_store, 2, argument.name)
            return [value, ("LOAD_CLOSURE", argument), *check, DISCARD, (opcode, argument)]
        case "GET_ITER" | "GET_YIELD_FROM_ITER":
            return [*apply(hooks.check_iteration, 1), (opcode,)]
        case "LIST_EXTEND" | "SET_UPDATE" | "UNPACK_SEQUENCE" | "UNPACK_EX":
            return [*apply(hooks.check_iteration, 1), (opcode, argument)]
        case "MAKE_FUNCTION":
            return [(opcode, argument), *apply(hooks.made_function, 1)]
        case "PUSH_EXC_INFO":
            return [(opcode,), *apply(hooks.caught, 1)]
        case "LOAD_BUILD_CLASS":
            return [("LOAD_CONST", hooks.build_class)]
    return [(opcode, argument)]


def _check_change(depth: int) -> Instructions:
    return [("COPY", depth), *apply(hooks.check_change, 1), DISCARD]
