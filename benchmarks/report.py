"""Tables of measured rows, as text or as Markdown."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from results import Quantity, Row
from sections import SECTIONS
from targets import TARGETS, assess, growth_of, growth_pairs

NAMES = {
    "numpy": "NumPy",
    "torch": "PyTorch",
    "inductor": "Inductor",
    "jax": "jax.jit",
    "numba": "Numba",
    "onnx": "ONNX Runtime",
}
TITLES: dict[Quantity, str] = {
    "run": "run time",
    "first call": "first call, with empty caches",
    "memory": "peak memory to compile and run",
}


@dataclass(frozen=True)
class Table:
    title: str
    # The first holds the headings.
    lines: list[list[str]]
    # How many columns hold words, and not figures.
    labels: int = 2

    def as_text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.lines, strict=True)]
        forms = [f"{'<' if i < self.labels else '>'}{width}" for i, width in enumerate(widths)]
        lines = ["  ".join(map(format, line, forms)).rstrip() for line in self.lines]
        return "\n".join([self.title, *lines])

    def as_markdown(self) -> str:
        rule = ["---" if i < self.labels else "--:" for i in range(len(self.lines[0]))]
        head, *body = (f"| {' | '.join(line)} |" for line in self.lines)
        return "\n".join([f"### {self.title}\n", head, f"|{'|'.join(rule)}|", *body])


def format_time(seconds: float) -> str:
    if seconds < 1e-4:
        return f"{seconds * 1e6:.2f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def format_memory(size: float) -> str:
    return f"{size / 2**20:.0f} MiB"


def format_threads(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def rate(row: Row, engine: str) -> float:
    return row.work / row.figure(engine) / 1e9


YARDSTICK_COLUMNS: dict[str, dict[str, Callable[[Row], str]]] = {
    "forward": {"Over its forward pass": lambda row: f"{1 / row.ratio('forward'):.2f}"},
    "peak": {
        "Peak": lambda row: f"{2 * rate(row, 'peak'):.0f} GFLOP/s",
        "Of peak": lambda row: f"{row.ratio('peak'):.0%}",
    },
    "bandwidth": {
        "Bandwidth": lambda row: f"{rate(row, 'bandwidth'):.1f} GB/s",
        "Of bandwidth": lambda row: f"{row.ratio('bandwidth'):.0%}",
    },
}


def comparison(title: str, rows: list[Row], quantity: Quantity) -> Table:
    show = format_memory if quantity == "memory" else format_time
    columns = {
        "Workload": [*(row.workload for row in rows), "Geometric mean"],
        "Size": [*(row.size for row in rows), ""],
        "Downhaul": [*(show(row.figure("downhaul", quantity)) for row in rows), ""],
    }

    def add_ratios(heading: str, ratios: list[float | None]) -> None:
        mean = geometric_mean(filter(None, ratios))
        columns[heading] = [f"{ratio:.2f}" if ratio else "" for ratio in [*ratios, mean]]

    peers = [peer for peer in NAMES if any(peer in row.engines(quantity) for row in rows)]
    for peer in peers:
        add_ratios(
            NAMES[peer],
            [row.ratio(peer, quantity) if peer in row.engines(quantity) else None for row in rows],
        )
    if len(peers) > 1:
        add_ratios("Best peer", [row.best_ratio(quantity) for row in rows])
    for yardstick, its_columns in YARDSTICK_COLUMNS.items():
        for heading, cell in its_columns.items():
            cells = [cell(row) if yardstick in row.engines(quantity) else "" for row in rows]
            if any(cells):
                columns[heading] = [*cells, ""]
    lines = [[*columns], *map(list, zip(*columns.values(), strict=True))]
    return Table(title, lines if len(rows) > 1 and peers else lines[:-1])


def growth_table(title: str, rows: list[Row]) -> Table:
    lines = [["Program", "Size", "First call", "Memory", "Time, tenfold", "Memory, tenfold"]]
    for pair in growth_pairs(rows):
        short = pair[0]
        lines.append(
            [
                short.workload,
                short.size,
                format_time(short.figure("downhaul", "first call")),
                format_memory(short.figure("downhaul", "memory")),
                f"{growth_of(pair, 'first call'):.1f}x",
                f"{growth_of(pair, 'memory'):.1f}x",
            ]
        )
    return Table(title, lines)


def tables(rows: list[Row], cores: int) -> Iterator[Table]:
    for name, section in SECTIONS.items():
        own = [row for row in rows if row.section == name and not row.failure]
        for threads in sorted({row.threads for row in own}, reverse=True):
            alike = [row for row in own if row.threads == threads]
            if section.measures == "growth" and growth_pairs(alike):
                yield growth_table(f"{section.title}, {format_threads(threads)}", alike)
                continue
            for quantity, words in TITLES.items():
                if shown := [row for row in alike if row.engines(quantity)]:
                    title = f"{section.title}, {format_threads(threads)}: {words}"
                    yield comparison(title, shown, quantity)
    if failed := [row for row in rows if row.failure]:
        lines = [
            [row.workload, row.size, str(row.threads), row.failure.splitlines()[0]]
            for row in failed
        ]
        yield Table("Failures", [["Workload", "Size", "Threads", "Cause"], *lines], labels=4)
    lines = [[each.measure, each.wanted, *assess(each, rows, cores)] for each in TARGETS]
    headings = ["Measure", "Target", "1 thread", "All threads", "Verdict"]
    yield Table("Targets", [headings, *lines], labels=5)
