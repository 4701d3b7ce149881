"""Fills in `page.html`. All that can be chosen on it has an origin: some lines, and some rows."""

import base64
import hashlib
import html
import json
import linecache
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template
from typing import Any

from downhaul.explanation import drawing, kernels, table
from downhaul.explanation.listings import Listing
from downhaul.explanation.records import Line, Node
from downhaul.explanation.report import Report
from downhaul.runtime.wording import duration, printable

_LONGEST_LINE = 1000
_LARGEST_FILE = 16 << 20
_MAIN = re.compile(r"\s*(func\.func|llvm\.func|define i32) @main\(|main:")
_AFTER_MAIN = re.compile(r" {0,2}\}|\.Lfunc_end")


def render(report: Report) -> str:
    origins = _Origins(report)
    graph = drawing.kernels_as_svg(report.record.nodes, _boxes(report, origins))
    rows = _table(report, origins)
    data = {"files": _files(report, origins), "stages": _stages(report, origins)}
    data |= {"kernels": [row.name for row in report.rows], "origins": origins.described()}
    script = _asset("page.js")
    return Template(_asset("page.html")).substitute(
        title=html.escape(printable(report.name)),
        heading=html.escape(table.heading(report)),
        summary="".join(f"<p>{html.escape(line)}</p>" for line in table.summary(report)),
        table=rows,
        graph=graph,
        # Nothing in it can then end the element or begin a comment.
        data=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def framed(page: str) -> str:
    """For a notebook, whose own styles and scripts it then cannot touch."""
    style = "width: 100%; height: 800px; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


class _Origins:
    """Numbers them. Origin 0 is that of what comes from nothing."""

    def __init__(self, report: Report) -> None:
        self._nodes = report.record.nodes
        # By their own lines, the lines that call those, and their rows.
        self._numbers: dict[tuple[frozenset[Line], frozenset[Line], frozenset[int]], int] = {}
        self.of_stacks((), ())
        self.row_of_site = {site: at for at, row in enumerate(report.rows) for site in row.sites}
        self.rows_of_node: dict[int, set[int]] = defaultdict(set)
        self.sites_of_line: dict[Line, set[int]] = {
            line: set() for node in report.record.traced + self._nodes for line in node.stack
        }
        for site, members in enumerate(report.members):
            for node in members:
                self.rows_of_node[node].add(self.row_of_site[site])
                for line in self._nodes[node].stack:
                    self.sites_of_line[line].add(site)
        self.rows_of_line = {
            line: {self.row_of_site[site] for site in sites}
            for line, sites in self.sites_of_line.items()
        }

    def of_stacks(self, stacks: Sequence[list[Line]], rows: Iterable[int]) -> int:
        own = frozenset(stack[0] for stack in stacks if stack)
        callers = frozenset(line for stack in stacks for line in stack) - own
        return self._numbers.setdefault((own, callers, frozenset(rows)), len(self._numbers))

    def of_nodes(self, nodes: Iterable[int], rows: Iterable[int]) -> int:
        return self.of_stacks([self._nodes[node].stack for node in nodes], rows)

    def of_line(self, line: Line) -> int:
        return self.of_stacks([[line]], self.rows_of_line[line])

    def of_traced(self, node: Node) -> int:
        """Graph passes keep no more of a traced op than its lines."""
        rows = [self.rows_of_line[line] for line in node.stack]
        return self.of_stacks([node.stack], set.intersection(*rows) if rows else ())

    def described(self) -> list[Any]:
        """A line is named by the origin that it has in its file."""
        numbers = {line: self.of_line(line) for line in self.rows_of_line}
        return [
            {
                "lines": sorted(numbers[line] for line in own),
                "callers": sorted(numbers[line] for line in callers),
                "kernels": sorted(rows),
            }
            for own, callers, rows in self._numbers
        ]


def _boxes(report: Report, origins: _Origins) -> list[drawing.Box]:
    """Site 0 has none."""
    times = report.site_seconds
    longest = max(times[1:], default=0) if times else 0
    boxes = []
    for number, site in [*enumerate(report.record.sites)][1:]:
        rows, members = [origins.row_of_site[number]], report.members[number]
        boxes.append(
            drawing.Box(
                title=kernels.name_of(site.steps),
                remark=duration(times[number]) if times else "",
                share=times[number] / longest if times and longest else 0,
                origin=origins.of_nodes(members, rows),
                members={each: origins.of_nodes([each], rows) for each in members},
                predecessors=[each - 1 for each in site.predecessors],
            )
        )
    return boxes


def _table(report: Report, origins: _Origins) -> str:
    def tag(name: str, cell: table.Cell, text: str) -> str:
        meter = ""
        if cell.part is not None and name == "td":
            width = table.percent(min(cell.part, 1))
            meter = f'<span class="meter" style="--part: {width}">{table.percent(cell.part)}</span>'
        kind = ' class="number"' * cell.is_number
        return f"<{name}{kind}>{html.escape(text)}{meter}</{name}>"

    def origin(row: int) -> int:
        members = (node for site in report.rows[row].sites for node in report.members[site])
        return origins.of_nodes(members, [row])

    rows = table.cells(report)
    head = "".join(tag("th", cell, name) for name, cell in rows[0].items())
    body = "".join(
        f'<tr class="kernel" data-origin="{origin(at)}">'
        f"{''.join(tag('td', cell, cell.text) for cell in cells.values())}</tr>\n"
        for at, cells in enumerate(rows)
    )
    return f"<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody>"


def _files(report: Report, origins: _Origins) -> list[Any]:
    """The file of the slowest kernel comes first."""
    numbers: dict[str, list[int]] = {row.lines[0][0]: [] for row in report.rows if row.lines}
    for file, line in origins.rows_of_line:
        numbers.setdefault(file, []).append(line)
    described = []
    for file, used in numbers.items():
        texts = dict(enumerate(_source(file), 1))
        texts |= {line: "# (no source)" for line in used if line not in texts}
        order = sorted(texts)
        is_used = set(used)
        lines = [origins.of_line((file, at)) if at in is_used else 0 for at in order]
        listing = Listing(os.path.basename(file), [texts[at] for at in order], lines)
        shares = {at: _share(report, origins.sites_of_line[file, at]) for at in used}
        more = {"path": printable(file), "numbers": order, "shares": shares}
        described.append(_described(listing) | more)
    return described


def _share(report: Report, sites: set[int]) -> str:
    """Of all the time. Lines that are fused each have the whole of their kernel's."""
    times = report.site_seconds
    if not (times and sites and sum(times)):
        return ""
    return table.percent(sum(times[site] for site in sites) / sum(times))


def _source(file: str) -> list[str]:
    """A saved program may name any file, so only what is known to be a program's text is read."""
    is_script = file == getattr(sys.modules.get("__main__"), "__file__", None)
    is_program = is_script or file.endswith((".py", ".mlir"))
    is_readable = is_program and os.path.isfile(file) and os.path.getsize(file) <= _LARGEST_FILE
    linecache.checkcache(file)
    lines = linecache.getlines(file) if is_readable or file in linecache.cache else []
    return [line.rstrip("\r\n") for line in lines]


def _stages(report: Report, origins: _Origins) -> list[Any]:
    record = report.record
    traced = [0, *map(origins.of_traced, record.traced)]
    compiled = [
        origins.of_nodes(
            nodes,
            [origins.row_of_site[site] for site in sites]
            or [row for node in nodes for row in origins.rows_of_node[node]],
        )
        for nodes, sites in record.origins
    ]

    def stage(listing: Listing, numbers: Sequence[int]) -> Any:
        renumbered = listing._replace(origins=[numbers[each] for each in listing.origins])
        return _described(renumbered) | {"host": _host_code(listing.lines)}

    return [stage(record.input, traced), *(stage(each, compiled) for each in record.stages)]


def _host_code(lines: list[str]) -> tuple[int, int]:
    """Where `main` begins and ends. The page prefers to show a kernel, rather than its launch."""
    begin = next((at for at, line in enumerate(lines) if _MAIN.match(line)), len(lines))
    ends = (at for at in range(begin, len(lines)) if _AFTER_MAIN.match(lines[at]))
    return begin, next(ends, len(lines))


def _described(listing: Listing) -> dict[str, Any]:
    lines = [
        printable(line[:_LONGEST_LINE].expandtabs()) + "…" * (len(line) > _LONGEST_LINE)
        for line in listing.lines
    ]
    return {"name": printable(listing.name), "lines": lines, "origins": listing.origins}


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")
