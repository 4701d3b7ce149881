"""Derives the minimax polynomials of the inline vector math, by Remez's exchange algorithm.

./dev run sh -c 'python tools/fit_polynomials.py | clang-format' \\
    > lib/Codegen/Common/Math/Coefficients.h
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from mpmath import mp

type Real = Any  # mpmath is untyped

mp.dps = 80
GRID_POINTS = 1000
MAX_EXCHANGES = 60


@dataclass(frozen=True)
class Problem:
    """Minimise the largest `weight(t) * |P(t) - target(t)|` between `low` and `high`.

    The weight turns an error in P into the relative error of the function that P is a part of.
    """

    name: str
    formula: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: float
    high: float
    terms: dict[str, int]


def of_square(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda z: function(mp.sqrt(z))


# Each range has a margin for the rounding of the reduction that leads to it.
EXP_RANGE = 0.3467  # log(2) / 2
LOG_RANGE = 0.1716**2  # s = (m - 1) / (m + 1) at m = sqrt(2)
TRIG_RANGE = 0.795**2  # pi / 4

# Enough of 2 / pi to reduce the largest float64, behind zeros that serve the smallest large angle.
TWO_OVER_PI_WORDS = 19
TWO_OVER_PI_ZEROS = 16

PROBLEMS = [
    Problem(
        "Expm1",
        "expm1(r) = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        -EXP_RANGE,
        EXP_RANGE,
        {"F32": 5, "F64": 10},
    ),
    Problem(
        "Log",
        "2 atanh(s) = 2s + s^3 P(s^2)",
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        of_square(lambda s: s**3 / (2 * mp.atanh(s))),
        0,
        LOG_RANGE,
        {"F32": 3, "F64": 7},
    ),
    Problem(
        "PreciseLog",
        "2 atanh(s) = 2s + 2/3 s^3 + s^5 P(s^2)",
        of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        of_square(lambda s: s**5 / (2 * mp.atanh(s))),
        0,
        LOG_RANGE,
        {"F64": 8},
    ),
    Problem(
        "Sin",
        "sin(r) = r + r^3 P(r^2)",
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        of_square(lambda r: r**3 / mp.sin(r)),
        0,
        TRIG_RANGE,
        {"F32": 3, "F64": 6},
    ),
    Problem(
        "Cos",
        "cos(r) = 1 + r^2 P(r^2)",
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        of_square(lambda r: r**2 / mp.cos(r)),
        0,
        TRIG_RANGE,
        {"F32": 4, "F64": 7},
    ),
    Problem(
        "Asin",
        "asin(s) = s + s^3 P(s^2), for |s| <= 1/2",
        of_square(lambda s: (mp.asin(s) - s) / s**3),
        of_square(lambda s: s**3 / mp.asin(s)),
        0,
        0.25,
        {"F32": 5, "F64": 12},
    ),
    Problem(
        "Atan",
        "atan(t) = t + t^3 P(t^2), for |t| <= 1/2",
        of_square(lambda t: (mp.atan(t) - t) / t**3),
        of_square(lambda t: t**3 / mp.atan(t)),
        0,
        0.25,
        {"F32": 5, "F64": 12},
    ),
    Problem(
        "Sinh",
        "sinh(x) = x + x^3 P(x^2), for |x| < 1",
        of_square(lambda x: (mp.sinh(x) - x) / x**3),
        of_square(lambda x: x**3 / mp.sinh(x)),
        0,
        1,
        {"F32": 4, "F64": 7},
    ),
    Problem(
        "Cbrt",
        "cbrt(1 + f) = P(f), to half the precision",
        lambda f: mp.cbrt(1 + f),
        lambda f: 1 / mp.cbrt(1 + f),
        0.5**0.5 - 1,
        2**0.5 - 1,
        {"F32": 5, "F64": 10},
    ),
    Problem(
        "Erf",
        "erf(x) = x + x P(x^2), for |x| < 1",
        of_square(lambda x: mp.erf(x) / x - 1),
        of_square(lambda x: x / mp.erf(x)),
        0,
        1,
        {"F32": 7, "F64": 12},
    ),
    Problem(
        "RootErfc",
        "sqrt(erfc(1 + t)) = P(t), for 0 <= t <= 3",
        lambda t: mp.sqrt(mp.erfc(1 + t)),
        lambda t: 2 * mp.sqrt(mp.erfc(1 + t)) / mp.erf(1 + t),
        0,
        3,
        {"F32": 11},
    ),
    Problem(
        "LogErfc",
        "log(erfc(1 + t)) = P(t), for 0 <= t <= 5",
        lambda t: mp.log(mp.erfc(1 + t)),
        lambda t: mp.erfc(1 + t) / mp.erf(1 + t),
        0,
        5,
        {"F64": 17},
    ),
]


def fit(problem: Problem, terms: int) -> tuple[list[Real], Real]:
    """The coefficients, lowest first, and the largest weighted error."""
    middle, radius = (problem.high + problem.low) / 2, (problem.high - problem.low) / 2
    grid = [middle - radius * mp.cospi((i + 0.5) / GRID_POINTS) for i in range(GRID_POINTS)]
    targets = [problem.target(t) for t in grid]
    weights = [problem.weight(t) for t in grid]
    reference = [int((i + 0.3) * GRID_POINTS / (terms + 1)) for i in range(terms + 1)]

    for _ in range(MAX_EXCHANGES):
        # The polynomial whose errors at the reference points are equal and alternate in sign.
        rows = [
            [*(grid[i] ** power for power in range(terms)), (-1) ** row / weights[i]]
            for row, i in enumerate(reference)
        ]
        *coefficients, _ = mp.lu_solve(rows, [targets[i] for i in reference])
        errors = [
            weight * (mp.polyval(coefficients[::-1], t) - target)
            for t, target, weight in zip(grid, targets, weights, strict=True)
        ]
        sizes = [abs(error) for error in errors]
        runs = groupby(range(GRID_POINTS), key=[error > 0 for error in errors].__getitem__)
        peaks = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if sizes[peaks[0]] < sizes[peaks[-1]] else -1)
        if peaks == reference:
            return coefficients, max(sizes)
        reference = peaks
    raise ArithmeticError(f"{problem.name} with {terms} terms did not converge")


def print_two_over_pi() -> None:
    bits = 64 * TWO_OVER_PI_WORDS
    with mp.workprec(2 * bits):
        digits = f"{int(mp.ldexp(2 / mp.pi, bits - TWO_OVER_PI_ZEROS)):0{bits // 4}x}"
    print("/// The bits of 2 / pi, behind some zeros.")
    print(f"inline constexpr unsigned kTwoOverPiZeros = {TWO_OVER_PI_ZEROS};")
    print("inline constexpr uint64_t kTwoOverPiBits[] = {")
    print(", ".join(f"0x{digits[i : i + 16]}" for i in range(0, len(digits), 16)) + "};\n")


def main() -> None:
    guard = "DOWNHAUL_LIB_CODEGEN_COMMON_MATH_COEFFICIENTS_H"
    print("// Written by tools/fit_polynomials.py. Coefficients are in rising powers.\n")
    print(f"#ifndef {guard}\n#define {guard}\n\n#include <cstdint>\n")
    print("namespace mlir::dh::vectormath {\n")
    for problem in PROBLEMS:
        for width, terms in problem.terms.items():
            coefficients, error = fit(problem, terms)
            rounded = np.array([float(c) for c in coefficients], f"float{width[1:]}")
            print(f"/// {problem.formula}. Relative error before rounding: {float(error):.1e}.")
            print(f"inline constexpr double k{problem.name}{width}[] = {{")
            print(", ".join(map(str, rounded)) + "};\n")
    print_two_over_pi()
    print(f"}} // namespace mlir::dh::vectormath\n\n#endif // {guard}")


if __name__ == "__main__":
    main()
