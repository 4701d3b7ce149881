"""Rewrites a function's bytecode so that it reaches the outside world only through hooks.

Bytecode, unlike source, is always there and is always what runs. File names and line numbers stay.
"""

import inspect
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from bytecode import BinaryOp, Bytecode, Instr
from bytecode.instr import FreeVar

from downhaul._native import MISSING
from downhaul.tracing.capture import hooks, printing

type _Instructions = list[tuple[Any, ...]]

# By identity, because equal code objects may come from different files.
_copies: dict[int, CodeType] = {}

# The interpreter takes a value in place of a call's NULL as the function to call, and the callee
# as its first argument. So pushing the hook instead of NULL routes the call through it.
_PUSH_CALL_HOOK = ("LOAD_CONST", hooks.call)
_AS_CALLEE = [_PUSH_CALL_HOOK, ("SWAP", 2)]
_DISCARD = ("POP_TOP",)
_HAS_SPECIFICATION = 4


def rewritten(code: CodeType) -> CodeType:
    """The copy of `code`. It takes each parameter, `*args` and `**kwargs` too, by position."""
    if id(code) not in _copies:
        _copies[id(code)] = _rewrite(code)
        weakref.finalize(code, _copies.pop, id(code))
    return _copies[id(code)]


def _rewrite(code: CodeType) -> CodeType:
    listing = Bytecode.from_code(code)
    items: list[Any] = []
    for item in listing:
        if isinstance(item, Instr) and (replacement := _replacement(item.name, item.arg)):
            items += (Instr(*fields, location=item.location) for fields in replacement)
        else:
            items.append(item)
    listing[:] = items
    variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return listing.to_code().replace(
        co_argcount=code.co_argcount + code.co_kwonlyargcount + variadic.bit_count(),
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~variadic,
    )


def _replacement(opcode: str, argument: Any) -> _Instructions | None:
    match opcode:
        case "PUSH_NULL":
            return [_PUSH_CALL_HOOK]
        case "CALL_FUNCTION_EX":
            return _apply(hooks.call_unpacked, 3 + argument)
        case "LOAD_GLOBAL":
            is_callee, name = argument
            return _apply(hooks.load_global, 0, name) + _AS_CALLEE * bool(is_callee)
        case "STORE_GLOBAL":
            return [*_apply(hooks.store_global, 1, argument), _DISCARD]
        case "DELETE_GLOBAL":
            return [*_apply(hooks.delete_global, 0, argument), _DISCARD]
        case "LOAD_ATTR":
            is_callee, name = argument
            return _apply(hooks.load_attribute, 1, name) + _AS_CALLEE * bool(is_callee)
        case "LOAD_SUPER_ATTR":
            is_callee, _, name = argument
            return _apply(hooks.load_super_attribute, 3, name) + _AS_CALLEE * bool(is_callee)
        case "STORE_ATTR":
            return [*_apply(hooks.store_attribute, 2, argument), _DISCARD]
        case "DELETE_ATTR":
            return [*_apply(hooks.delete_attribute, 1, argument), _DISCARD]
        case "IMPORT_FROM":
            return [("COPY", 1), *_apply(hooks.import_from, 1, argument)]
        case "MATCH_CLASS":
            return _apply(hooks.match_class, 3, argument)
        case "IS_OP":
            return _apply(hooks.are_identical, 2) + [("UNARY_NOT",)] * bool(argument)
        case "BINARY_OP" if argument >= BinaryOp.INPLACE_ADD:
            is_joining = argument in (BinaryOp.INPLACE_ADD, BinaryOp.INPLACE_OR)
            operand = _apply(hooks.in_place_operand, 1) * is_joining
            return [*_check_change(2), *operand, (opcode, argument)]
        case "BINARY_OP" if argument == BinaryOp.REMAINDER:
            left = _apply(printing.left_of_percent, 1)
            return [("SWAP", 2), *left, ("SWAP", 2), (opcode, argument)]
        case "FORMAT_VALUE" if argument & _HAS_SPECIFICATION:
            return _apply(printing.formatted, 2, ("", "s", "r", "a")[argument & 3])
        case "STORE_SUBSCR":
            return [*[("COPY", 3)] * 3, *_apply(hooks.check_item_store, 3), _DISCARD, (opcode,)]
        case "STORE_SLICE" | "DELETE_SUBSCR":
            return [*_check_change(3 if opcode == "STORE_SLICE" else 2), (opcode,)]
        case "STORE_DEREF" | "DELETE_DEREF" if type(argument) is FreeVar:
            value = ("COPY", 1) if opcode == "STORE_DEREF" else ("LOAD_CONST", MISSING)
            check = _apply(hooks.check_cell_store, 2, argument.name)
            return [value, ("LOAD_CLOSURE", argument), *check, _DISCARD, (opcode, argument)]
        case "GET_ITER":
            return [*_apply(hooks.check_iteration, 1), (opcode,)]
        case "MAKE_FUNCTION":
            return [(opcode, argument), *_apply(hooks.made_function, 1)]
        case "PUSH_EXC_INFO":
            return [(opcode,), *_apply(hooks.caught, 1)]
        case "LOAD_BUILD_CLASS":
            return [("LOAD_CONST", hooks.build_class)]
    return None


def _check_change(depth: int) -> _Instructions:
    return [("COPY", depth), *_apply(hooks.check_change, 1), _DISCARD]


def _apply(hook: Callable[..., Any], operands: int, *constants: object) -> _Instructions:
    """Replaces the top `operands` values of the stack with `hook(*those, *constants)`."""
    return [
        ("LOAD_CONST", hook),
        *(("SWAP", depth) for depth in range(operands + 1, 1, -1)),
        *(("LOAD_CONST", constant) for constant in constants),
        ("CALL", operands + len(constants) - 1),
    ]
