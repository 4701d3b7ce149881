"""Levenshtein's distance between two strands of DNA, by dynamic programming."""

from typing import Any

import numpy as np

import downhaul as dh


@dh.jit
def edit_distance(a: Any, b: Any) -> Any:
    m, n = len(a), len(b)
    d = np.zeros((m + 1, n + 1), dtype=np.int64)
    for i in range(m + 1):
        d[i, 0] = i
    for j in range(n + 1):
        d[0, j] = j
    for i in range(1, m + 1):
        for j in range(1, n + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[m, n]


def arguments(size: int = 1000) -> list[Any]:
    letters = np.frombuffer(b"ACGT", np.uint8)
    generator = np.random.default_rng(0)
    return [generator.choice(letters, size), generator.choice(letters, size)]
