"""Writing bytecode: an instruction is a tuple of its opcode and argument."""

import inspect
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from bytecode import Bytecode, Instr
from bytecode.instr import InstrLocation

type Instructions = list[Any]

DISCARD = ("POP_TOP",)

# What the calls of hooks may add to the depth of the stack.
_HEADROOM = 12
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def apply(hook: Callable[..., Any], operands: int, *constants: object) -> Instructions:
    """Replaces the top `operands` values of the stack with `hook(*those, *constants)`."""
    return [
        ("LOAD_CONST", hook),
        *(("SWAP", depth) for depth in range(operands + 1, 1, -1)),
        *(("LOAD_CONST", constant) for constant in constants),
        ("CALL", operands + len(constants) - 1),
    ]


def parameters_of(code: CodeType) -> list[str]:
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _VARIADIC).bit_count()
    return list(code.co_varnames[:count])


def assembled(
    like: Bytecode,
    items: Iterable[Any],
    stack_size: int,
    parameters: list[str],
    dropped_flags: int = 0,
) -> CodeType:
    """Code that takes all its parameters by position.

    An item is a label, a bound of a `try`, or an instruction paired with its location.
    """
    first = InstrLocation(like.first_lineno, None, None, None)
    listing = like.copy()
    listing[:] = [
        Instr(*item[0], location=item[1] or first) if type(item) is tuple else item
        for item in items
    ]
    listing.argnames, listing.argcount, listing.kwonlyargcount = parameters, len(parameters), 0
    listing.flags = like.flags & ~(_VARIADIC | dropped_flags)
    return listing.to_code(stacksize=stack_size + _HEADROOM, compute_exception_stack_depths=False)
