"""The functions of `dh.random`. Outside a compiled function, each draw is compiled on its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from downhaul.errors import UnsupportedError
from downhaul.numpy import counter_draws
from downhaul.runtime.jit import jit
from downhaul.tracing.trace import is_tracing

_COMPILED: dict[Callable[..., Any], Callable[..., Any]] = {}


def _draw(distribution: Callable[..., Any], *arguments: Any) -> Any:
    if is_tracing():
        return distribution(*arguments)
    if distribution not in _COMPILED:
        _COMPILED[distribution] = jit(distribution)
    return _COMPILED[distribution](*arguments)


def seed(seed: Any = None) -> None:
    """Restarts the stream from an int or a sequence of ints, or with None from fresh entropy."""
    if is_tracing():
        raise UnsupportedError(
            "dh.random.seed cannot be traced; call it before the compiled function"
        )
    counter_draws.STATE[:] = (
        np.random.SeedSequence(seed).generate_state(1, np.uint64).view(int)[0],
        0,
    )


def random(size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
    """Floats that are uniform in [0, 1), as `numpy.random.Generator.random` gives."""
    return _draw(counter_draws.random, size, dtype, out)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    """Floats that are uniform in [low, high), as `numpy.random.Generator.uniform` gives."""
    return _draw(counter_draws.uniform, low, high, size)


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    """Floats from a normal distribution, as `numpy.random.Generator.normal` gives."""
    return _draw(counter_draws.normal, loc, scale, size)


def integers(
    low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
) -> Any:
    """Integers that are uniform in [low, high), as `numpy.random.Generator.integers` gives."""
    return _draw(counter_draws.integers, low, high, size, dtype, endpoint)


seed()
