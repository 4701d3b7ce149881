"""Gathers the sites that run the same code into the rows of the table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from downhaul.explanation.records import Line, Node, Record, Step, Work

_CONTROL = {"for", "while", "if", "yield", "return"}
_COMMONPLACE = {"add", "sub", "mul", "div", "convert", "compare", "select", "copy", *_CONTROL}


@dataclass(frozen=True)
class Row:
    steps: tuple[Step, ...]
    sites: tuple[int, ...]
    # The names of the ops that it computes, the most telling first.
    ops: tuple[str, ...]
    # Those with its products first, and then those with the most of its ops.
    lines: tuple[Line, ...]
    work: Work | None
    seconds: float | None

    @property
    def name(self) -> str:
        return name_of(self.steps)

    @property
    def flops(self) -> int | None:
        return self.work and self.work.single_flops + self.work.double_flops


def name_of(steps: Iterable[Step]) -> str:
    return " + ".join(step.name for step in steps)


def sizes_of(steps: Sequence[Step]) -> str:
    return "\N{MULTIPLICATION SIGN}".join("?" if x is None else str(x) for x in steps[0].sizes)


def members_of_sites(record: Record) -> list[list[int]]:
    """Each site's nodes, and those before them that need no code, such as views and arguments.

    Constants are left out, since lines that have nothing else in common share them.
    """
    nodes = record.nodes
    ends = {number for site in record.sites for number in site.nodes}
    for number, node in enumerate(nodes):
        if not node.is_argument and node.name in _CONTROL:
            ends.add(number)
    constants: set[int] = set()
    for number, node in enumerate(nodes):
        if number not in ends and not node.is_argument and constants.issuperset(node.operands):
            constants.add(number)
    ends |= constants

    members = []
    for site in record.sites:
        found, pending = set(site.nodes), list(site.nodes)
        while pending:
            new = set(nodes[pending.pop()].operands) - found - ends
            found |= new
            pending += new
        members.append(sorted(found))
    return members


def gather(
    record: Record,
    members: Sequence[Sequence[int]],
    work: Sequence[Work | None],
    seconds: Sequence[float] | None,
) -> list[Row]:
    """The slowest first, or in the order of the code if there are no times."""
    groups: dict[object, list[int]] = {}
    for number, site in enumerate(record.sites):
        is_loop = site.steps[0].name == "loop"
        key = frozenset(_lines(record.nodes[each] for each in site.nodes)) if is_loop else None
        groups.setdefault((site.steps, key), []).append(number)

    rows = []
    for sites in groups.values():
        steps = record.sites[sites[0]].steps
        known = [each for site in sites if (each := work[site])]
        computed = (record.nodes[node] for site in sites for node in record.sites[site].nodes)
        rows.append(
            Row(
                steps=steps,
                sites=tuple(sites),
                ops=_ops(computed, steps),
                lines=_lines(record.nodes[node] for site in sites for node in members[site]),
                work=Work(*map(sum, zip(*known, strict=True)))
                if len(known) == len(sites)
                else None,
                seconds=None if seconds is None else sum(seconds[site] for site in sites),
            )
        )
    return sorted(rows, key=lambda row: (-(row.seconds or 0), row.sites == (0,)))


def _lines(nodes: Iterable[Node]) -> tuple[Line, ...]:
    counts: Counter[Line] = Counter()
    for node in nodes:
        counts.update(dict.fromkeys(node.stack[:1], 100 if node.name == "dot" else 1))
    return tuple(line for line, _ in counts.most_common())


def _ops(nodes: Iterable[Node], steps: Sequence[Step]) -> tuple[str, ...]:
    """A kernel that a loop or a result needs only moves memory."""
    is_kernel = steps[0].name not in ("loop", "host")
    names = ("copy" if is_kernel and node.name in _CONTROL else node.name for node in nodes)
    return tuple(sorted(dict.fromkeys(names), key=_rank))


def _rank(name: str) -> int:
    kind = name.split()[0]
    return 0 if kind in ("dot", "reduce") else 2 if kind in _COMMONPLACE else 1
