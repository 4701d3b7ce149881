"""Arithmetic on polynomials with integer coefficients."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from downhaul.tracing.symbolic import Symbol

# The factors of a term, by age.
type Monomial = tuple[Symbol, ...]
# The coefficient of each monomial, where it is not 0.
type Terms = dict[Monomial, int]


def rank(monomial: Monomial) -> tuple[int, list[int]]:
    """Orders monomials by degree, then by their newest factors."""
    return len(monomial), [factor.age for factor in reversed(monomial)]


def add(a: Terms, b: Terms, sign: int = 1) -> Terms:
    total = a | {monomial: a.get(monomial, 0) + sign * value for monomial, value in b.items()}
    return {monomial: value for monomial, value in total.items() if value}


def multiply(a: Terms, b: Terms) -> Terms:
    total: Terms = defaultdict(int)
    for (left, x), (right, y) in itertools.product(a.items(), b.items()):
        total[tuple(sorted(left + right, key=lambda factor: factor.age))] += x * y
    return {monomial: value for monomial, value in total.items() if value}


def divide(dividend: Terms, divisor: Terms) -> Terms | None:
    """The quotient, if nothing remains."""
    if not divisor:
        return None
    leading = max(divisor, key=rank)
    quotient: Terms = {}
    while dividend:
        top = max(dividend, key=rank)
        coefficient, remainder = divmod(dividend[top], divisor[leading])
        if remainder or Counter(leading) - Counter(top):
            return None
        step = {tuple((Counter(top) - Counter(leading)).elements()): coefficient}
        dividend = add(dividend, multiply(step, divisor), -1)
        quotient = add(quotient, step)
    return quotient


def evaluate(terms: Terms, value_of: Callable[[Symbol], Any]) -> Any:
    """The value for any kind of number, with no needless `0 +` or `1 *`."""
    total: Any = None
    for monomial, coefficient in terms.items():
        factors = [*map(value_of, monomial), *([coefficient] if coefficient != 1 else [])] or [1]
        term = math.prod(factors[1:], start=factors[0])
        total = term if total is None else total + term
    return 0 if total is None else total
