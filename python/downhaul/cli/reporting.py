"""Runs a command, and turns what goes wrong into one message and an exit status."""

import importlib
import re
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from downhaul.errors import Error
from downhaul.locating import call_at
from downhaul.runtime.process import EVENTS, is_logging
from downhaul.runtime.wording import counted, printable  # noqa: F401

# The user's line, for errors and ops that have no other.
_PLACE = "<command line>"


class Failure(Exception):
    """The command cannot do its work, for a cause that is not Downhaul's own fault."""


class UsageError(Failure):
    """The command line itself is wrong."""


def run_command(options: Namespace) -> int:
    name, shows_traceback = f"downhaul {options.command}", False
    try:
        with blaming("the environment"):
            shows_traceback = is_logging(EVENTS)
        command = importlib.import_module(f"{__package__}.{options.command}")
        call_at(_PLACE, 1, options.command, command.main, options)
    except BrokenPipeError:
        raise
    except (Failure, Error, OSError, MemoryError) as error:
        if shows_traceback:
            traceback.print_exc()
        lines = f"{name}: error: {_message(error)}".split("\n")
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        if not isinstance(error, UsageError):
            return 1
        print(f"Try '{name} --help'.", file=sys.stderr)
        return 2
    return 0


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """For the user's own code and data, which may raise anything."""
    try:
        yield
    except (Failure, BrokenPipeError):
        raise
    except Exception as error:
        lines = [f"{culprit}: {type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
        raise Failure("\n".join(lines)) from error


def suggestion(name: str, names: Iterable[str]) -> str:
    nearest = get_close_matches(name, names)
    return f"; did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""


def _message(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return re.sub(rf"\n *{_PLACE}:.*", "", str(error)) or "out of memory"
