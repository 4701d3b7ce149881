"""Shows that Downhaul and PyTorch share one pool of threads, whichever is imported first.

A compiled model and an eager one are timed apart, and then in turns. With two OpenMP runtimes, each
turn would start while the other's threads still spin. Run it with the install's own Python.
"""

import argparse
import importlib
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

ORDERS = ("downhaul,torch", "torch,downhaul")
CALLS = 20


def seconds(*functions: Callable[[], object]) -> float:
    """For one call of each. An untimed round comes first, in which idle threads fall asleep."""
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(CALLS):
            for function in functions:
                function()
    return (time.perf_counter() - start) / CALLS


def native_threads() -> int:
    return len(list(Path("/proc/self/task").iterdir())) - threading.active_count()


def measure(order: str, count: int) -> None:
    for name in order.split(","):
        importlib.import_module(name)
    import torch

    torch.set_grad_enabled(False)
    model = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True).eval()
    x = torch.randn(1, 64, 256)
    compiled = torch.compile(model, backend="downhaul", fullgraph=True)
    expected = model(x)
    before = native_threads()
    torch.testing.assert_close(compiled(x), expected, rtol=1e-4, atol=1e-4)
    ours, eager = (lambda: compiled(x)), (lambda: model(x))
    rounds = [(seconds(ours), seconds(eager), seconds(ours, eager)) for _ in range(count)]
    alone, others, both = (1e3 * statistics.median(each) for each in zip(*rounds, strict=True))

    maps = Path("/proc/self/maps").read_text()
    runtimes = set(re.findall(r"/\S+/lib[gi]?omp5?[-.]\S*", maps))
    print(f"import {order}\n  OpenMP runtimes: {len(runtimes)},", *runtimes)
    print(f"  threads that Downhaul adds to PyTorch's: {native_threads() - before}")
    print(f"  compiled {alone:.3f} ms, eager {others:.3f} ms, in turns {both:.3f} ms", end="")
    print(f" ({both / (alone + others):.2f} of their sum)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("order", nargs="?", choices=ORDERS, help="of the imports (default: each)")
    parser.add_argument("--rounds", type=int, default=25, help="of which the median is taken")
    options = parser.parse_args()
    if options.order:
        measure(options.order, options.rounds)
    else:
        for order in ORDERS:
            subprocess.run([sys.executable, __file__, order, *sys.argv[1:]], check=True)


if __name__ == "__main__":
    main()
