"""The overseer and the names with which a program runs eagerly."""

import ml_dtypes
import numpy as np
import torch

from fuzz.arrays import as_tensor
from fuzz.oracle.derivatives import Differentiator, Transforms
from fuzz.oracle.plain import Plain
from fuzz.oracle.referee import Referee

LIBRARIES = {"np": np, "torch": torch, "F": torch.nn.functional, "ml_dtypes": ml_dtypes}


def overseen(settings):
    """An overseer, and globals for code that it executes."""
    names = {"__name__": "fuzz.program", **LIBRARIES}
    if settings.derivatives:
        overseer = Differentiator(settings.library)
        return overseer, names | {"np": torch, "dh": Transforms(overseer)}
    overseer = Referee()
    return overseer, names | {"dh": Plain(overseer)}


def eager_arguments(settings, arguments):
    """Programs with derivatives write to no argument, so these may be copies."""
    if not settings.derivatives:
        return arguments
    return [as_tensor(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments]
