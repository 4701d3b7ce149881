"""How any exception comes to name the user's line, and to show only the user's frames."""

import dis
import linecache
import os
import traceback
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

import numpy as np

from downhaul import _native
from downhaul._mlir import ir
from downhaul.errors import OUR_FAULT, Error

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_LIBRARY_FOLDERS = [_OWN_FOLDER, os.path.dirname(np.__file__) + os.sep]
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")

# What a mistake in the user's program raises. Anything else is ours, and keeps its traceback.
_USER_ERRORS = (
    Error,
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    NameError,
    RecursionError,
    TypeError,
    ValueError,
)


@lru_cache(4096)
def is_user_file(filename: str) -> bool:
    """Whether a source file belongs to none of Downhaul, array libraries and Python's own."""
    is_standard = filename.startswith(_STANDARD_LIBRARY) and "site-packages" not in filename
    return not is_standard and not filename.startswith(tuple(_LIBRARY_FOLDERS))


def count_as_library(package: ModuleType) -> None:
    _LIBRARY_FOLDERS.extend(folder + os.sep for folder in package.__path__)
    is_user_file.cache_clear()


def call_at[T](
    filename: str, line: int, name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any
) -> T:
    """Calls a function from a frame that stands for this line of the user's function `name`."""
    result: T = _caller_at(filename, line, name)(function, args, kwargs)
    return result


@lru_cache(4096)
def _caller_at(filename: str, line: int, name: str) -> FunctionType:
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    moved = code.replace(co_filename=filename, co_firstlineno=line, co_name=name, co_qualname=name)
    return FunctionType(moved, globals())


def user_frame() -> FrameType:
    """The innermost running frame of the user's code."""
    return _native.find_frame(is_user_file)


def describe_line(filename: str, line: int, function: str | None = None) -> str:
    """The lines that follow an error's message: the place, and its source text if there is any."""
    place = f"\n  {os.path.basename(filename)}:{line}" + (f" in {function}" if function else "")
    text = linecache.getline(filename, line).strip()
    return f"{place}\n    {text}" if text else place


def describe_place(place: str) -> str:
    """Likewise for "file:line". Anything else is no place, and gives no text."""
    filename, _, line = place.rpartition(":")
    return describe_line(filename, int(line)) if line.isdigit() else ""


def locate[E: BaseException](error: E) -> E:
    """Adds the user's line to an exception's message, once.

    That is the innermost one of its traceback, or of the stack if it has not been raised yet.
    """
    if getattr(error, "_downhaul_located", False):
        return error
    code, line = _user_line(error)
    return locate_at(error, code.co_filename, line, code.co_name)


def locate_at[E: BaseException](
    error: E, filename: str, line: int, function: str | None = None
) -> E:
    vars(error)["_downhaul_located"] = True
    place = describe_line(filename, line, function)
    if isinstance(error, np.exceptions.AxisError):
        error.__init__(f"{error}{place}")  # type: ignore[misc]
    elif type(error).__str__ is BaseException.__str__ and [*map(type, error.args)] == [str]:
        error.args = (f"{error}{place}",)
    else:
        error.add_note(place.removeprefix("\n"))
    return error


def is_reported_by_library(error: BaseException) -> bool:
    """Whether a library raised this exception about the user's program."""
    return isinstance(error, _USER_ERRORS) and _is_raised_by_library(error)


def hide_library_frames[E: BaseException](error: E) -> E:
    """Leaves only the user's frames in the traceback, unless the fault is Downhaul's."""
    if _is_our_slip(error):
        if OUR_FAULT not in getattr(error, "__notes__", ()):
            error.add_note(OUR_FAULT)
        return error
    is_users = isinstance(error, _USER_ERRORS) or getattr(error, "_downhaul_located", False)
    if not is_users and _is_raised_by_library(error):
        return error
    kept, callee = None, ""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        # A frame that has handed its call over is at no line of its own.
        if is_user_file(frame.f_code.co_filename) and callee != "hand_over":
            kept = TracebackType(kept, frame, frame.f_lasti, line)
        callee = "" if is_user_file(frame.f_code.co_filename) else frame.f_code.co_name
    return error.with_traceback(kept)


def _is_our_slip(error: BaseException) -> bool:
    """Whether our own code has gone wrong, as opposed to refusing something or calling what did."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or not (code := last.tb_frame.f_code).co_filename.startswith(_OWN_FOLDER):
        return False
    if isinstance(error, AssertionError):
        return not getattr(error, "_downhaul_located", False)
    instruction = dis.opname[code.co_code[last.tb_lasti]]
    is_missing = isinstance(error, AttributeError | NameError) and instruction.startswith("LOAD_")
    return is_missing or isinstance(error, ir.MLIRError | SystemError)


def _is_raised_by_library(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and not is_user_file(frames[-1].f_code.co_filename)


def _user_line(error: BaseException) -> tuple[CodeType, int]:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_user_file(frame.f_code.co_filename):
            return frame.f_code, line
    frame = user_frame()
    return frame.f_code, frame.f_lineno
