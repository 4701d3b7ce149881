"""Programs with and without ten times the ops, written out so that no loop can be kept as one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from workloads import Function, Sizes, Workload, uniform


def written_out(line: Callable[[int], str], count: int, result: str) -> Function:
    body = ["y = x.copy()", *map(line, range(count)), f"return {result}"]
    scope: dict[str, Any] = {"np": np}
    exec("\n    ".join(["def program(x):", *body]), scope)
    return scope["program"]  # type: ignore[no-any-return]


def sizes(line: Callable[[int], str], count: int, result: str = "y") -> Sizes:
    """The program is the first argument."""

    def arguments(lines: int) -> list[Any]:
        return [written_out(line, lines, result), *uniform(np.float64, (100, 100))()]

    return {f"{lines} lines": partial(arguments, lines) for lines in (count, 10 * count)}


def chain(i: int) -> str:
    scaled = f"y * {0.5 + 1 / (i + 3)}"
    return f"y = x + {scaled} / (1 + y * y)" if i % 10 else f"y = np.tanh({scaled} + x)"


def wide(i: int) -> str:
    return f"y = y + np.abs(x - {1 / (i + 1)}).max({i % 2})"


def views(i: int) -> str:
    row, column = i % 97, 7 * i % 89
    return f"y[{row}:{row + 3}, {column}:] = 0.5 * y.T[{i % 83}:{i % 83 + 3}, {column}:] + x[0, 0]"


def stencil(i: int) -> str:
    return "y[1:-1, 1:-1] = (y[:-2, 1:-1] + y[2:, 1:-1] + y[1:-1, :-2] + y[1:-1, 2:]) / 4"


def run(program: Function, x: Any) -> Any:
    return program(x)


def complex_step(program: Function, x: Any) -> Any:
    """The derivative of an elementwise program, exact to rounding."""
    return program(x + 1e-30j).imag / 1e-30


GROWTH = [
    Workload("long chain", sizes(chain, 300), run),
    Workload("wide sum", sizes(wide, 200), run),
    Workload("views and writes", sizes(views, 100), run),
    Workload("stencil steps", sizes(stencil, 100), run),
    Workload(
        "chain's gradient",
        sizes(chain, 100),
        complex_step,
        downhaul=lambda dh: lambda program, x: dh.grad(lambda x: program(x).sum())(x),
    ),
]
