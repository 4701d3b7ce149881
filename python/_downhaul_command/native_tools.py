"""Starts the programs that lie inside the package, where they find its libraries."""

import os
import signal
import sys
from typing import NoReturn

from _downhaul_command.options import PACKAGE


def opt() -> NoReturn:
    _start("downhaul-opt")


def lsp_server() -> NoReturn:
    _start("downhaul-lsp-server")


def _start(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    path = os.path.join(PACKAGE, "bin", name)
    os.execv(path, [path, *sys.argv[1:]])
