"""Runs a compiled function beside the same code without its decorator."""

import inspect
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np


def compare(compiled: Callable[..., Any], make_arguments: Callable[[], list[Any]]) -> None:
    plain = inspect.unwrap(compiled)
    np.testing.assert_allclose(
        compiled(*make_arguments()), plain(*make_arguments()), rtol=1e-9, atol=1e-9
    )

    def seconds(function: Callable[..., Any]) -> float:
        arguments = make_arguments()
        return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=5))

    ours, theirs = seconds(compiled), seconds(plain)
    print(f"{compiled.__name__} matches NumPy: {ours * 1e3:.2f} ms against {theirs * 1e3:.2f} ms")
