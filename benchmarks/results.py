"""Measured rows, and the file that holds them: a line of JSON for each."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Literal

FOLDER = Path(__file__).parents[1] / "build/benchmarks"
YARDSTICKS = ("forward", "peak", "bandwidth")

Quantity = Literal["run", "first call", "memory"]


@dataclass
class Row:
    section: str
    workload: str
    size: str
    threads: int
    # In seconds or bytes, by quantity and then by engine.
    samples: dict[Quantity, dict[str, list[float]]] = field(default_factory=dict)
    # Why there are no samples.
    failure: str = ""
    # See `Workload.work`.
    work: int = 0

    def add(self, quantity: Quantity, engine: str, sample: float) -> None:
        self.samples.setdefault(quantity, {}).setdefault(engine, []).append(sample)

    def engines(self, quantity: Quantity = "run") -> list[str]:
        return [*self.samples.get(quantity, {})]

    def peers(self, quantity: Quantity = "run") -> list[str]:
        return [each for each in self.engines(quantity) if each not in ("downhaul", *YARDSTICKS)]

    def figure(self, engine: str, quantity: Quantity = "run") -> float:
        # An engine may touch no new page at all, and a mean cannot take a ratio of zero.
        return median(self.samples[quantity][engine]) or 4096

    def ratio(self, engine: str, quantity: Quantity = "run") -> float:
        """Above 1, Downhaul is ahead."""
        return self.figure(engine, quantity) / self.figure("downhaul", quantity)

    def best_ratio(self, quantity: Quantity = "run") -> float:
        return min(self.ratio(peer, quantity) for peer in self.peers(quantity))


def save(row: Row, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(asdict(row)), file=file)


def load(path: Path) -> list[Row]:
    """A row that was measured again replaces the earlier one."""
    rows = [Row(**json.loads(line)) for line in path.read_text().splitlines()]
    return [*{(row.section, row.workload, row.size, row.threads): row for row in rows}.values()]
