"""Runs the `downhaul` command in this process."""

import contextlib
import io
import shlex
from typing import NamedTuple

from _downhaul_command import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def attempt(line):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(shlex.split(line))
    return Outcome(status, out.getvalue(), err.getvalue())


def downhaul(line):
    outcome = attempt(line)
    assert outcome.status == 0, outcome.err
    return outcome.out


def assert_refused(line, status, *parts):
    outcome = attempt(line)
    assert (outcome.status, outcome.out) == (status, ""), outcome
    assert all(part in outcome.err for part in parts), outcome.err
    assert "Traceback" not in outcome.err and "<command line>" not in outcome.err
