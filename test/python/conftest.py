"""Settings for all tests, and for the processes that they start."""

import gc
import os

# A test must really compile, and leave the user's cache alone. Tests of the cache name a folder.
os.environ["DOWNHAUL_CACHE_DIR"] = "off"

# Keeps the garbage collector from walking PyTorch's modules again and again.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()
