"""The project's targets, and whether the measured rows meet them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched
from statistics import geometric_mean

from results import Quantity, Row
from sections import SECTIONS

SMALL_CALL = "8 elements"


@dataclass(frozen=True)
class Target:
    measure: str
    wanted: str
    sections: tuple[str, ...]
    # From rows of one thread count: the figures in words, and whether they are good enough.
    judge: Callable[[list[Row]], tuple[str, bool]]
    # Whether only the main size is measured, and only with all threads.
    is_main_only: bool = False
    workload: str | None = None
    peers: tuple[str, ...] | None = None

    def needs(self) -> Iterator[tuple[str, str, str]]:
        for section in self.sections:
            for workload in SECTIONS[section].workloads():
                if self.workload in (None, workload.name):
                    for size in [*workload.sizes][: 1 if self.is_main_only else None]:
                        yield section, workload.name, size

    @property
    def quantity(self) -> Quantity:
        return "first call" if self.is_main_only or self.sections == ("growth",) else "run"

    def can_use(self, row: Row) -> bool:
        peers = SECTIONS[row.section].peers if self.peers is None else self.peers
        return {"downhaul", *peers} <= {*row.engines(self.quantity)}


def ahead(mean: float, lowest: float) -> Callable[[list[Row]], tuple[str, bool]]:
    def judge(rows: list[Row]) -> tuple[str, bool]:
        average = geometric_mean(row.best_ratio() for row in rows)
        bound = [row for row in rows if row.workload != SMALL_CALL] or rows
        worst = min(row.best_ratio() for row in bound)
        return f"mean {average:.2f}x, lowest {worst:.2f}x", average >= mean and worst >= lowest

    return judge


def share_of(yardstick: str) -> Callable[[list[Row]], tuple[str, bool]]:
    def judge(rows: list[Row]) -> tuple[str, bool]:
        shares = [row.ratio(yardstick) for row in rows]
        return f"{min(shares):.0%} to {max(shares):.0%}", min(shares) >= 0.85

    return judge


def training_memory(rows: list[Row]) -> tuple[str, bool]:
    (row,) = rows
    share = 1 / row.ratio(min(row.peers(), key=row.figure), "memory")
    return f"{share:.2f}x", share <= 1


def small_call(rows: list[Row]) -> tuple[str, bool]:
    share = 1 / rows[0].ratio("numpy")
    return f"{share:.2f}x", share <= 1.5


def kernel_first_calls(rows: list[Row]) -> tuple[str, bool]:
    share = geometric_mean(1 / row.ratio("jax", "first call") for row in rows)
    return f"mean {share:.2f}x", share <= 1


def model_first_calls(rows: list[Row]) -> tuple[str, bool]:
    shares = [1 / row.ratio("inductor", "first call") for row in rows]
    return f"{min(shares):.2f}x to {max(shares):.2f}x", max(shares) <= 1 / 3


def growth_pairs(rows: list[Row]) -> list[tuple[Row, ...]]:
    """The short and the long row of each program that has both."""
    names = [row.workload for row in rows]
    paired = [row for row in rows if names.count(row.workload) == 2]
    return [*batched(sorted(paired, key=lambda row: (row.workload, len(row.size))), 2)]


def growth_of(pair: tuple[Row, ...], quantity: Quantity) -> float:
    return pair[1].figure("downhaul", quantity) / pair[0].figure("downhaul", quantity)


def growth(rows: list[Row]) -> tuple[str, bool]:
    if not (pairs := growth_pairs(rows)):
        return "", True
    seconds = max(growth_of(pair, "first call") for pair in pairs)
    memory = max(growth_of(pair, "memory") for pair in pairs)
    return f"time {seconds:.1f}x, memory {memory:.1f}x", max(seconds, memory) <= 12


def loops_beside_numpy(rows: list[Row]) -> tuple[str, bool]:
    worst = min(row.ratio("numpy") for row in rows)
    return f"lowest {worst:.2f}x", worst >= 1


def loops_beside_numba(rows: list[Row]) -> tuple[str, bool]:
    mean = geometric_mean(row.ratio("numba") for row in rows)
    return f"mean {mean:.2f}x", mean >= 1


TARGETS = [
    Target(
        "Kernels and gradients, against the fastest peer",
        "mean ≥ 1.5x, lowest ≥ 0.95x",
        ("kernels", "derivatives"),
        ahead(1.5, 0.95),
    ),
    Target(
        "Inference, against the fastest peer",
        "mean ≥ 1.25x, lowest ≥ 1x",
        ("inference",),
        ahead(1.25, 1),
    ),
    Target(
        "GPT-2 token by token, of memory bandwidth",
        "≥ 85%",
        ("decoding",),
        share_of("bandwidth"),
        peers=(),
    ),
    Target("Training step, against the faster peer", "lowest ≥ 1.2x", ("training",), ahead(0, 1.2)),
    Target("Its peak memory, over that peer's", "≤ 1x", ("training",), training_memory, True),
    Target("Large matmul, of FMA peak", "≥ 85%", ("matmul",), share_of("peak"), peers=()),
    Target("Other matrix products, against PyTorch", "lowest ≥ 1x", ("shapes",), ahead(0, 1)),
    Target(
        "A call on 8 elements, over NumPy's time",
        "≤ 1.5x",
        ("kernels",),
        small_call,
        workload=SMALL_CALL,
        peers=("numpy",),
    ),
    Target(
        "First call of a kernel, over jax.jit's",
        "mean ≤ 1x",
        ("first-calls",),
        kernel_first_calls,
        True,
    ),
    Target(
        "First call of a model, over Inductor's",
        "≤ 0.33x",
        ("inference", "training"),
        model_first_calls,
        True,
        peers=("inductor",),
    ),
    Target("Compiling ten times the ops", "≤ 12x", ("growth",), growth),
    Target(
        "Python loops, against NumPy",
        "lowest ≥ 1x",
        ("loops",),
        loops_beside_numpy,
        peers=("numpy",),
    ),
    Target(
        "Python loops, against Numba", "mean ≥ 1x", ("loops",), loops_beside_numba, peers=("numba",)
    ),
]


def assess(target: Target, rows: list[Row], cores: int) -> list[str]:
    """The figures with one thread and with all, and the verdict. A pass needs every row."""
    needs = {*target.needs()}
    rows = [row for row in rows if (row.section, row.workload, row.size) in needs]
    cells, is_met, is_whole = [], not any(row.failure for row in rows), True
    for threads in 1, cores:
        if threads < cores and target.quantity == "first call":
            cells.append("")
            continue
        usable = [row for row in rows if row.threads == threads and target.can_use(row)]
        text, is_good = target.judge(usable) if usable else ("", True)
        cells.append(text)
        is_met &= is_good
        is_whole &= 0 < len(usable) == len(needs)
    if not is_met:
        return [*cells, "miss" if is_whole else "miss, in part"]
    return [*cells, "pass" if is_whole else "incomplete" if any(cells) else "not measured"]
