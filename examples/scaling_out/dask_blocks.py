"""Runs a compiled kernel over a Dask array that is larger than the workers' memory."""

from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import downhaul as dh

WORKERS, BYTES_EACH = 2, 600 * 10**6
SHAPE, BLOCK = (200_000, 1000), (2000, 1000)
GAIN = np.linspace(0.5, 2, SHAPE[1])


def compress(rows: Any) -> Any:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred * GAIN / np.sqrt(1 + centred * centred)


def main() -> None:
    cluster = LocalCluster(
        host="127.0.0.1",
        dashboard_address=None,
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=BYTES_EACH,
    )
    with cluster, Client(cluster) as client:
        x = da.random.default_rng(0).random(SHAPE, chunks=BLOCK)
        print(f"{x.nbytes / 1e9} GB in {x.npartitions} blocks", end=", ")
        print(f"on workers with {WORKERS * BYTES_EACH / 1e9} GB in all")
        # Without `meta`, Dask would first call the function here, on a tiny array.
        compiled = x.map_blocks(dh.jit(compress), meta=np.empty((0, 0)))
        eager = x.map_blocks(compress, meta=np.empty((0, 0)))
        print(f"The largest difference from NumPy is {abs(compiled - eager).max().compute():.1e}")
        for counts in client.run(dh.stats).values():
            print(f"A worker made {counts['traces']} trace for {counts['memory_hits'] + 1} blocks")


if __name__ == "__main__":
    main()
