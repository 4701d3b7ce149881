"""The table of kernels and the lines above it, in words that a terminal and the page share."""

from itertools import accumulate
from os.path import basename
from typing import NamedTuple

from downhaul.explanation.drawing import short_type
from downhaul.explanation.kernels import Row, sizes_of
from downhaul.explanation.report import Report
from downhaul.runtime.wording import amount, counted, duration, printable

_LETTERS_FOR_ARGUMENTS, _MOST_OPS = 60, 3


class Cell(NamedTuple):
    text: str
    # From 0 to 1 or more: how much that is of the whole, or of the machine's limit.
    part: float | None = None
    is_number: bool = True


def heading(report: Report) -> str:
    arguments = [f"{x.name}: {short_type(x.type)}" for x in report.record.traced if x.is_argument]
    count = sum(end <= _LETTERS_FOR_ARGUMENTS for end in accumulate(map(len, arguments)))
    shown = arguments[: max(count, 1)]
    if more := len(arguments) - len(shown):
        shown.append(f"and {more:,} more")
    return printable(f"{report.name}({', '.join(shown)})")


def summary(report: Report) -> list[str]:
    if report.seconds is None or report.limits is None:
        return [f"Compiled for {report.target.arch or 'this CPU'}.", *report.notes]
    threads, bandwidth, single, double = report.limits
    return [
        f"A call takes {duration(report.seconds)} on {counted(threads, 'thread')}. "
        f"Timed apart, the host and {counted(len(report.rows) - 1, 'kernel')} "
        f"add up to {duration(_total(report))}.",
        f"Rates are set beside this machine's limits: {_billions(bandwidth)} GB/s from memory, "
        f"{_billions(single)} GFLOP/s in float32 and {_billions(double)} in float64.",
        *report.notes,
    ]


def cells(report: Report) -> list[dict[str, Cell]]:
    """Those of each row, by the names of their columns."""
    total = _total(report)
    return [_cells(report, row, total) for row in report.rows]


def as_text(report: Report) -> str:
    rows = cells(report)
    columns = []
    for name, first in rows[0].items():
        texts = [row[name].text for row in rows]
        if any(row[name].part is not None for row in rows):
            texts = [f"{row[name].text} {percent(row[name].part):>4}" for row in rows]
        width = max(len(name), *map(len, texts))
        justify = str.rjust if first.is_number else str.ljust
        columns.append([justify(text, width) for text in (name, *texts)])
    lines = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return "\n".join([heading(report), *summary(report), "", *lines])


def percent(part: float | None) -> str:
    return "" if part is None else f"{part:.0%}"


def _cells(report: Report, row: Row, total: float) -> dict[str, Cell]:
    work, seconds, limits = row.work, row.seconds, report.limits
    found = {"kernel": Cell(row.name, is_number=False)}
    if seconds is not None:
        found["time"] = Cell(duration(seconds), seconds / total if total else None)
    found["launches"] = Cell(f"{work.launches:,}" if work else "?")
    found["sizes"] = Cell(sizes_of(row.steps))
    found["moved"] = Cell(amount(work.bytes) if work else "?")
    if seconds is None or limits is None:
        found["FLOPs"] = Cell("?" if row.flops is None else f"{row.flops:,}")
    elif work and seconds and row.sites != (0,):
        rate = work.bytes / seconds
        at_peak = work.single_flops / limits.single_flops + work.double_flops / limits.double_flops
        found["GB/s"] = Cell(_billions(rate), rate / limits.bandwidth)
        found["GFLOP/s"] = Cell(_billions((row.flops or 0) / seconds), at_peak / seconds)
    else:
        found["GB/s"] = found["GFLOP/s"] = Cell("")
    places = [f"{basename(file)}:{line}" for file, line in row.lines]
    found["source"] = Cell(_listed(places, 1), is_number=False)
    found["ops"] = Cell(_listed([*row.ops], _MOST_OPS), is_number=False)
    return found


def _listed(names: list[str], most: int) -> str:
    more = f" +{len(names) - most}" if len(names) > most else ""
    return printable(", ".join(names[:most])) + more


def _total(report: Report) -> float:
    return sum(report.site_seconds or ())


def _billions(rate: float) -> str:
    return f"{rate / 1e9:,.1f}"
