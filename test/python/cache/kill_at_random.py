"""Eight processes share a small cache, and are killed at random. It must stay right and bounded.

Usage: kill_at_random.py KILLS
"""

import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

import downhaul as dh
from downhaul.runtime import cache_folder

PROCESSES = 8
KERNELS = 12
LIMIT = 160_000


def check_kernel(number):
    scale = dh.jit(lambda x, factor: x * factor, static_argnums=1)
    assert scale(np.ones(3), number + 2).tolist() == [number + 2] * 3


def contents_of(key):
    return key * 20 * key[-1]


def work(seed):
    """Most of its time goes to plain entries, so that a kill often lands inside a write."""
    chance, folder = random.Random(seed), cache_folder.configured()
    while True:
        for _ in range(chance.randrange(30)):
            key = chance.randrange(1, 40).to_bytes(32)
            assert folder.read(key) in (None, contents_of(key))
            folder.write(key, contents_of(key))
        check_kernel(chance.randrange(KERNELS))


def start(seed):
    if process := os.fork():
        return process
    try:
        work(seed)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def kill(process):
    os.kill(process, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == -signal.SIGKILL


def main(kills, path):
    os.environ.update(DOWNHAUL_CACHE_DIR=str(path), DOWNHAUL_CACHE_SIZE=str(LIMIT))
    check_kernel(0)
    chance, processes = random.Random(0), [*map(start, range(PROCESSES))]
    were_alive = []
    try:
        for seed in range(PROCESSES, kills):
            time.sleep(chance.uniform(0, 0.05))
            were_alive.append(kill(processes.pop(chance.randrange(PROCESSES))))
            processes.append(start(seed))
    finally:
        were_alive += map(kill, processes)
    assert all(were_alive)

    folder, drafts = cache_folder.configured(), list(path.glob("downhaul-drafts/*"))
    for entry in folder.entries():
        assert folder.read(bytes.fromhex(entry.name[:64]))
    for draft in drafts:
        os.utime(draft, (0, 0))
    check_kernel(KERNELS)
    before = dh.stats()["disk_hits"]
    check_kernel(KERNELS)
    assert dh.stats()["disk_hits"] == before + 1
    size = sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
    assert size <= LIMIT and not any(each.exists() for each in drafts)
    print(f"{len(were_alive)} kills left {len(drafts)} drafts, now removed, and {size:,} bytes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(int(sys.argv[1]), Path(temporary))
