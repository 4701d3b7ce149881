"""`dh.explain` and `dh.Explanation`."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import MethodType
from typing import IO, TYPE_CHECKING, Any

from downhaul import atomic
from downhaul.errors import DeviceError, UnsupportedError
from downhaul.locating import hide_library_frames
from downhaul.numpy.specs import with_placeholders
from downhaul.runtime import compiler
from downhaul.runtime.jit import Jitted
from downhaul.runtime.target import Target
from downhaul.runtime.wording import printable
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call
from downhaul.tracing.trace import is_tracing

if TYPE_CHECKING:
    from downhaul.explanation.report import Report

# What code for a GPU is compiled for, on a machine that has none.
_DEFAULT_CHIP = "sm_90"


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """A row of the table. Its numbers are totals over one call, or None if they are not known."""

    name: str
    ops: tuple[str, ...]
    # Each is `file:line`.
    locations: tuple[str, ...]
    launches: int | None
    seconds: float | None
    bytes: int | None
    flops: int | None


class Explanation:
    """What `dh.explain` has found. `str` gives a table, and a notebook shows the page."""

    __module__ = "downhaul"

    def __init__(self, report: Report) -> None:
        from downhaul.explanation import page, table

        self._name = report.name
        self._page = page.render(report)
        self._table = table.as_text(report)
        self._path: Path | None = None
        self._seconds = report.seconds
        self._kernels = tuple(
            Kernel(
                name=row.name,
                ops=row.ops,
                locations=tuple(f"{file}:{line}" for file, line in row.lines),
                launches=row.work and row.work.launches,
                seconds=row.seconds,
                bytes=row.work and row.work.bytes,
                flops=row.flops,
            )
            for row in report.rows
        )

    @property
    def path(self) -> Path:
        """Where the page was last written."""
        assert self._path is not None
        return self._path

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The slowest first."""
        return self._kernels

    @property
    def seconds(self) -> float | None:
        """The time of a call of the ordinary compiled code, or None if it was not run."""
        return self._seconds

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page to a file of your choice."""
        with atomic.replacing(path) as file:
            self._write(file, path)

    def _write(self, file: IO[bytes], path: str | os.PathLike[str]) -> None:
        file.write(self._page.encode())
        self._path = Path(path).absolute()

    def _save_as_temporary(self) -> None:
        prefix = "downhaul-" + re.sub(r"\W", "", self._name.rpartition(".")[2], flags=re.ASCII)[:40]
        with tempfile.NamedTemporaryFile(prefix=f"{prefix}-", suffix=".html", delete=False) as file:
            self._write(file, file.name)

    def __repr__(self) -> str:
        return f"{self._table}\nThe page is {printable(str(self._path))}"

    def _repr_html_(self) -> str:
        from downhaul.explanation import page

        return page.framed(self._page)


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Shows what `f(*args, **kwargs)` is compiled to, and where its time goes.

    It writes an HTML page to a new temporary file, which is the result's `path`. All arguments are
    for `f`. To choose a target or dynamic sizes, pass what `dh.jit` makes of `f` with them.

    The compiled code runs many times, on copies of what it writes: no array, object or random
    generator changes.
    """
    if not callable(f):
        raise TypeError(f"dh.explain needs a callable, not a {type(f).__name__}")
    if is_tracing():
        raise UnsupportedError("dh.explain cannot be called inside a compiled function")
    try:
        explanation = explain_call(f, args, kwargs)
    except Exception as error:
        hide_library_frames(error)
        raise
    explanation._save_as_temporary()
    return explanation


def explain_call(
    f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], arch: str | None = None
) -> Explanation:
    """Writes nothing. `arch` is for a GPU."""
    from downhaul.explanation.callers import trace_with_callers
    from downhaul.explanation.report import investigate

    if isinstance(f, MethodType):
        owner, function = f.__self__, f.__func__
        if isinstance(function, Jitted):
            f, args = function, (owner, *args)
    jitted = f if isinstance(f, Jitted) else Jitted(f, frozenset(), None)
    given = args, kwargs
    arguments = args, kwargs = with_placeholders(given)
    policy = SizePolicy(jitted._dynamic)
    call = Call(jitted.__wrapped__, args, kwargs, policy, jitted._static, jitted._target)
    traced = trace_with_callers(call)
    device = traced.program.device
    try:
        is_cuda = call.target == "cuda" or device is not None
        target = Target.resolve("cuda" if is_cuda else "cpu", arch, device)
    except DeviceError:
        target = Target("cuda", _DEFAULT_CHIP)
    name = compiler.name_of(call.function).rpartition("<locals>.")[2]
    return Explanation(investigate(traced, name, target, given if arguments is given else None))
