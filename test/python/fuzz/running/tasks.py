"""What a worker can be asked. Importing this loads all that it needs."""

import gc

import torch._dynamo  # noqa: F401

from fuzz.running.checking import check
from fuzz.writing.program import write

__all__ = ["check", "write"]

gc.freeze()
gc.set_threshold(50_000)
