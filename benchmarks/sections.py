"""The parts of the benchmark, each of which can be measured alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Literal

from decoding import DECODING
from derivatives import DERIVATIVES
from growth import GROWTH
from models import INFERENCE, TRAINING, Model
from products import LARGE, SHAPED
from workloads import KERNELS, Workload, programs

ARRAY_PEERS = ("numpy", "torch", "inductor", "jax")


@dataclass(frozen=True)
class Section:
    title: str
    workloads: Callable[[], Sequence[Workload | Model]]
    peers: tuple[str, ...]
    # What is timed beside Downhaul but is no rival, and has no result to check.
    yardstick: str | None = None
    measures: Literal["runs", "models", "first calls", "growth"] = "runs"
    # For the samples of one row.
    seconds: float = 1.0
    # Peers that run only when they are named, as no target needs them.
    other_peers: tuple[str, ...] = ()

    @property
    def reference(self) -> str:
        return "torch" if self.measures == "models" else "numpy"


SECTIONS = {
    "kernels": Section("Kernels", lambda: KERNELS, ARRAY_PEERS, seconds=1.5),
    "derivatives": Section("Derivatives", lambda: DERIVATIVES, ARRAY_PEERS, "forward", seconds=1.5),
    "programs": Section("Programs", cache(programs), ("numpy",)),
    "loops": Section(
        "Python loops", cache(lambda: import_module("loops").workloads()), ("numpy", "numba")
    ),
    "matmul": Section("Large matrix products", lambda: LARGE, ("torch",), "peak", seconds=2.5),
    "shapes": Section("Other matrix products", lambda: SHAPED, ("torch",), seconds=0.7),
    "decoding": Section(
        "GPT-2, token by token", lambda: [DECODING], ("numpy",), "bandwidth", seconds=2.5
    ),
    "inference": Section(
        "Inference", lambda: INFERENCE, ("torch", "inductor", "onnx"), None, "models", 7
    ),
    "training": Section("Training", lambda: TRAINING, ("torch", "inductor"), None, "models", 15),
    "first-calls": Section(
        "Kernels",
        lambda: KERNELS + DERIVATIVES,
        ("jax",),
        None,
        "first calls",
        other_peers=ARRAY_PEERS,
    ),
    "growth": Section("Ten times the ops", lambda: GROWTH, (), None, "growth"),
}


def find_workload(section: str, name: str) -> Workload | Model:
    return next(each for each in SECTIONS[section].workloads() if each.name == name)
