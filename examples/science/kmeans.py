"""Lloyd's algorithm for k-means."""

from typing import Any

import numpy as np
from compare import compare

import downhaul as dh


@dh.jit
def kmeans(points: Any, centres: Any) -> Any:
    for _ in range(5):
        distances = ((points[:, None] - centres[None]) ** 2).sum(axis=-1)
        labels = distances.argmin(axis=1)
        centres = np.stack([points[labels == k].mean(axis=0) for k in range(len(centres))])
    return centres


def arguments(count: int = 20_000) -> list[Any]:
    generator = np.random.default_rng(0)
    blobs = generator.uniform(-4, 4, (8, 16))
    points = blobs[generator.integers(8, size=count)] + generator.normal(size=(count, 16))
    return [points, points[:8].copy()]


if __name__ == "__main__":
    compare(kmeans, arguments)
