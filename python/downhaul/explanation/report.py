"""Finds out all that an explanation says."""

import math
from dataclasses import dataclass
from typing import Any

from downhaul.explanation import kernels, limits, measuring, records
from downhaul.explanation.kernels import Row
from downhaul.explanation.limits import Limits
from downhaul.explanation.records import Record
from downhaul.explanation.rehearsal import Rehearsal
from downhaul.runtime import cuda
from downhaul.runtime.target import Target
from downhaul.tracing.capture.tracer import TracedCall

_AGREEMENT = 0.15


@dataclass(frozen=True)
class Report:
    name: str
    target: Target
    record: Record
    # For each site, the nodes that it stands for.
    members: list[list[int]]
    rows: list[Row]
    notes: list[str]
    # These are None if the code was not run.
    seconds: float | None = None
    site_seconds: list[float] | None = None
    limits: Limits | None = None


def investigate(
    traced: TracedCall,
    name: str,
    target: Target,
    arguments: tuple[tuple[Any, ...], dict[str, Any]] | None,
) -> Report:
    """Without `arguments`, nothing is run."""
    if target.is_cuda:
        cuda.pack_sparse_inputs(traced)
    module = traced.module.module.operation
    record = records.record(module, name, target)
    members = kernels.members_of_sites(record)
    work = [site.work for site in record.sites]

    notes = []
    if traced.details and traced.details.needs_autograd:
        notes.append("This is the forward pass alone, with nothing saved for a backward pass.")
    if target.is_cuda or arguments is None:
        cause = "Code for a GPU" if target.is_cuda else "A call with an ArraySpec"
        notes.append(f"{cause} is not run, so there are no times.")
        rows = kernels.gather(record, members, work, None)
        return Report(name, target, record, members, rows, notes)

    rehearsal = Rehearsal(traced.program, *arguments)
    times = measuring.time_sites(module, name, rehearsal)
    if not math.isclose(sum(times.sites), times.call, rel_tol=_AGREEMENT):
        notes.append("The two times differ: the machine is busy, or kernels are too short to time.")
    if None in work:
        work = [*measuring.count_work(module, name, rehearsal)]
    rows = kernels.gather(record, members, work, times.sites)
    return Report(name, target, record, members, rows, notes, *times, limits.measure())
