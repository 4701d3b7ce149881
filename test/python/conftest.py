"""Settings for all tests, and for the processes that they start."""

import gc
import os
import random
import sys

import numpy as np
import pytest

import downhaul as dh
from downhaul.runtime import retracing
from downhaul.tracing.capture import replacements

# A test must really compile, and leave the user's cache alone. Tests of the cache name a folder.
os.environ["DOWNHAUL_CACHE_DIR"] = "off"

# Keeps the garbage collector from walking PyTorch's modules again and again.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers, whichever others have run."""
    random.seed(0)
    np.random.seed(0)
    dh.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture
def three_threads():
    """An odd count makes uneven shares, whatever the machine."""
    dh.set_num_threads(3)
    yield
    dh.set_num_threads(1)


@pytest.fixture
def no_decompositions(monkeypatch):
    """Those that a test registers end with it."""
    for name in ("of_functions", "of_ops"):
        monkeypatch.setattr(replacements, name, replacements.Table())
    yield
    retracing.forget_traces()


def pytest_collection_finish():
    gc.collect()
    gc.freeze()
