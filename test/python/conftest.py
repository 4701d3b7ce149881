"""Keeps the garbage collector from walking PyTorch's modules again and again."""

import gc

gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()
