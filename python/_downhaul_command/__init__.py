"""Starts the `downhaul` command, whose work is in `downhaul.cli`.

It lies outside the package so that help, wrong use and Ctrl-C need not wait for MLIR to load.
"""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from _downhaul_command.options import parse


def main(words: Sequence[str]) -> int:
    """Runs one command line, and gives its exit status."""
    try:
        options = parse(words)
    except SystemExit as stop:
        return int(stop.code or 0)
    status: int = importlib.import_module("downhaul.cli.reporting").run_command(options)
    return status


def start() -> NoReturn:
    # Python would act on Ctrl-C only once the compiler or the compiled code had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        status = main(sys.argv[1:])
        print(end="", flush=True)
    except BrokenPipeError:
        _end_by(signal.SIGPIPE)
    except KeyboardInterrupt:
        _end_by(signal.SIGINT)
    except OSError as error:
        if status == 0:
            print(f"downhaul: error: cannot write the output: {error.strerror}", file=sys.stderr)
        # An ordinary exit would try to write it again.
        os._exit(1)
    sys.exit(status)


def _end_by(number: signal.Signals) -> NoReturn:
    """As a shell expects of a command that this signal has stopped."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)
