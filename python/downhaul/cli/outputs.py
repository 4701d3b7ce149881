"""Writes a command's output file, whole or not at all."""

import errno
import os
import signal
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from downhaul import atomic
from downhaul.cli.reporting import UsageError


def check_output(options: Namespace, inputs: Iterable[str], path: str | None = None) -> None:
    """Refuses, before the work, what would fail after it or would destroy an input."""
    path = path or options.output
    if path in ("", "-"):
        raise UsageError(f"the output needs a file's name, not {path!r}")
    if os.path.isdir(path) or path.endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not os.path.isdir(folder := os.path.dirname(path) or os.curdir):
        raise FileNotFoundError(errno.ENOENT, "No such directory", folder)
    if options.force or not os.path.isfile(path):
        return
    for each in inputs:
        if os.path.exists(each) and os.path.samefile(each, path):
            raise UsageError(f"{path} is also an input; give --force to replace it")


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Elsewhere Ctrl-C ends the process at once. Here it must first remove a partial file."""
    is_abrupt = signal.getsignal(signal.SIGINT) is signal.SIG_DFL
    if is_abrupt:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        if is_abrupt:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    # Nothing must be renamed over /dev/null or a pipe.
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    with cleaning_up(), open(path, "wb") if is_stream else atomic.replacing(path) as file:
        yield file
