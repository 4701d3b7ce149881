"""The discrete Fourier transform, in Stockham's form, which needs no reordering at the end.

Before each round, a row holds the transforms of `count` interleaved subsequences, each `done` long:
its shape is (count, 2, done), with real parts before imaginary ones. A round of radix r makes one
transform of each r of them.
"""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from operator import add, mul
from typing import Any

import numpy as np

from downhaul.tracing import primitives, views
from downhaul.tracing.primitives import concat, iota, narrow, reshape
from downhaul.tracing.sizes import FLOAT64, DType, element_count
from downhaul.tracing.tensor import (
    Tensor,
    apply,
    compare,
    conjugate,
    constant,
    convert,
    from_parts,
    full,
    imag,
    real,
    select,
)

type Parts = tuple[Tensor, Tensor]

# Rounds of these radices are written out, as one loop. The others are matrix products.
_WRITTEN_OUT = (8, 4, 2, 3, 5, 7)
# A larger prime factor is cheaper to reach through a convolution.
_LARGEST_PRIME = 127
# More roots of unity than this are computed, not written into the program.
_LARGEST_TABLE = 2**14


def transform(x: Tensor, sign: int) -> Tensor:
    """The sums of x[j] * exp(sign * 2 pi i * j * k / n) along the last axis, real or complex."""
    length = int(x.shape[-1])
    rows = reshape(x, (element_count(x.shape[:-1]), length))
    rows = convert(rows, np.promote_types(x.dtype, np.complex64))
    is_smooth = math.prod(_radices(length)) == length
    return reshape(_in_rounds(rows, sign) if is_smooth else _by_chirp(rows, sign), x.shape)


def transform_reals(x: Tensor) -> Tensor:
    """The first half of the forward transform. An even length is paired up as complex numbers."""
    last, length = x.ndim - 1, int(x.shape[-1])
    half = length // 2
    if length % 2:
        return narrow(transform(x, -1), last, 0, half + 1)
    z = transform(from_parts(_every(x, 0, half, 2), _every(x, 1, half, 2)), -1)
    first = narrow(z, last, 0, 1)
    ends = [from_parts(apply(name, real(first), imag(first)), 0) for name in ("add", "sub")]
    inner = _untangled(narrow(z, last, 1, half - 1), _every(z, half - 1, half - 1, -1), 1, half, -1)
    return concat([ends[0], from_parts(real(inner) * 0.5, imag(inner) * 0.5), ends[1]], last)


def transform_to_reals(z: Tensor, length: int) -> Tensor:
    """The backward transform of a first half, whose second is its mirrored conjugate."""
    last, half = z.ndim - 1, length // 2
    is_real = compare("eq", iota(half + 1), 0) | compare("eq", iota(half + 1) * 2, length)
    z = from_parts(real(z), select(is_real, 0, imag(z)))
    mirrored = _every(z, half, half, -1)
    if length % 2:
        return real(transform(concat([z, conjugate(mirrored)], last), 1))
    pairs = transform(_untangled(narrow(z, last, 0, half), mirrored, 0, half, 1), 1)
    layers = [reshape(part(pairs), (*pairs.shape, 1)) for part in (real, imag)]
    return reshape(concat(layers, last + 1), (*z.shape[:-1], length))


def _untangled(z: Tensor, mirrored: Tensor, first: int, half: int, sign: int) -> Tensor:
    """Goes between the spectrum of reals and that of their pairs, from frequency `first` on."""
    if 2 * half <= _LARGEST_TABLE:
        roots = constant(_table(2, half, 2 * half, sign)[1, first:].astype(z.dtype))
    else:
        roots = _powers(iota(half - first) + first, 2 * half, sign, z.dtype)
    turned = from_parts(imag(roots) * -sign, real(roots) * sign)
    return z + conjugate(mirrored) + (z - conjugate(mirrored)) * turned


def _every(x: Tensor, start: int, count: int, step: int) -> Tensor:
    """A slice of the last axis."""
    others = x.ndim - 1
    view = views.sliced([0] * others + [start], (*x.shape[:-1], count), [1] * others + [step])
    return view.of_tensor(x)


def _radices(length: int) -> list[int]:
    """The factors of a length, but for large primes. The largest come first, to make long runs."""
    radices = []
    for radix in (*_WRITTEN_OUT, *range(11, _LARGEST_PRIME + 1, 2)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return sorted(radices, reverse=True)


def _in_rounds(rows: Tensor, sign: int) -> Tensor:
    batch, count, done = rows.shape[0], int(rows.shape[1]), 1
    x, y = real(rows), imag(rows)
    for radix in _radices(count):
        count //= radix
        z = from_parts(*(reshape(part, (batch, radix, count, done)) for part in (x, y)))
        twiddles = reshape(_roots(radix, done, radix * done, sign, z.dtype), (radix, 1, done))
        one_round = _written_out if radix in _WRITTEN_OUT else _as_product
        done *= radix
        both = reshape(one_round(z, twiddles, sign), (batch, count, 2, done))
        x, y = narrow(both, 2, 0, 1), narrow(both, 2, 1, 1)
    return reshape(from_parts(x, y), rows.shape)


def _as_product(z: Tensor, twiddles: Tensor, sign: int) -> Tensor:
    batch, radix, count, done = z.shape
    matrix = _roots(int(radix), int(radix), int(radix), sign, z.dtype)
    terms = primitives.transpose(z if done == 1 else z * twiddles, [0, 2, 3, 1])
    sums = primitives.dot(reshape(terms, (batch * count * done, radix)), matrix)
    sums = primitives.transpose(reshape(sums, (batch, count, done, radix)), [0, 1, 3, 2])
    return concat([real(sums), imag(sums)], 2)


def _written_out(z: Tensor, twiddles: Tensor, sign: int) -> Tensor:
    batch, radix, count, done = z.shape
    terms = []
    for index in range(radix):
        x, y = (
            reshape(narrow(part(z), 1, index, 1), (batch, count, 1, done)) for part in (real, imag)
        )
        if index and done != 1:
            c, s = (narrow(part(twiddles), 0, index, 1) for part in (real, imag))
            x, y = x * c + -(y * s), x * s + y * c
        terms.append((x, y))
    sums = _butterfly(terms, sign)
    return concat([each[part] for part in (0, 1) for each in sums], 2)


def _butterfly(terms: list[Parts], sign: int) -> list[Parts]:
    """The transform of a power of two or an odd number of terms."""
    radix = len(terms)
    if radix % 2:
        return _odd_butterfly(terms, sign)
    lower, upper = [], []
    halves = zip(_butterfly(terms[::2], sign), _butterfly(terms[1::2], sign), strict=True)
    for index, ((a, b), (x, y)) in enumerate(halves):
        c, s = math.cos(math.tau * index / radix), sign * math.sin(math.tau * index / radix)
        if 4 * index == radix:
            x, y = (-y, x) if sign > 0 else (y, -x)
        elif index:
            x, y = x * c + y * -s, x * s + y * c
        lower.append((a + x, b + y))
        upper.append((a - x, b - y))
    return lower + upper


def _odd_butterfly(terms: list[Parts], sign: int) -> list[Parts]:
    """Opposite terms have conjugate weights, and so do opposite results."""
    radix = len(terms)
    pairs = [(terms[index], terms[-index]) for index in range(1, radix // 2 + 1)]
    sums = [(p[0] + q[0], p[1] + q[1]) for p, q in pairs]
    gaps = [(p[0] - q[0], p[1] - q[1]) for p, q in pairs]

    def weighted(values: list[Parts], weight: Callable[[float], float], frequency: int) -> Parts:
        weights = [weight(math.tau * (frequency * j % radix) / radix) for j in range(1, radix)]
        x, y = (reduce(add, map(mul, part, weights)) for part in zip(*values, strict=True))
        return x, y

    results = [reduce(lambda p, q: (p[0] + q[0], p[1] + q[1]), sums, terms[0])] * radix
    for frequency in range(1, radix // 2 + 1):
        a, b = map(add, terms[0], weighted(sums, math.cos, frequency))
        x, y = weighted(gaps, math.sin, frequency)
        results[sign * frequency], results[-sign * frequency] = (a - y, b + x), (a + y, b - x)
    return results


def _roots(rows: int, columns: int, order: int, sign: int, dtype: DType) -> Tensor:
    """The matrix of w ** (row * column), for the root of unity w of this order."""
    if rows * columns <= _LARGEST_TABLE:
        return constant(_table(rows, columns, order, sign).astype(dtype))
    return _powers(iota(rows, 1) * iota(columns), order, sign, dtype)


@lru_cache(64)
def _table(rows: int, columns: int, order: int, sign: int) -> np.ndarray[Any, Any]:
    # Whole quarter turns are taken out first, which makes the roots on the axes exact.
    eighths = 8 * (sign * np.outer(np.arange(rows), np.arange(columns)) % order)
    quarters = (eighths + order) // (2 * order)
    rest = np.exp(0.25j * np.pi * (eighths - 2 * order * quarters) / order)
    table: np.ndarray[Any, Any] = rest * np.array([1, 1j, -1, -1j])[quarters % 4]
    return table


def _powers(exponents: Tensor, order: int, sign: int, dtype: DType) -> Tensor:
    """Powers of a root of unity, for exponents below its order."""
    nearest = select(exponents > order // 2, exponents - order, exponents)
    angle = convert(nearest, FLOAT64) * (sign * math.tau / order)
    return convert(from_parts(apply("cos", angle), apply("sin", angle)), dtype)


def _by_chirp(rows: Tensor, sign: int) -> Tensor:
    """Bluestein's method: as 2jk = j^2 + k^2 - (k - j)^2, the sums are a convolution."""
    dtype, length = rows.dtype, int(rows.shape[1])
    padded = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5))

    def chirp(positions: Tensor) -> Tensor:
        return _powers(apply("mod", positions * positions, 2 * length), 2 * length, sign, dtype)

    distances = apply("min", iota(padded), -iota(padded) + padded)
    kernel = reshape(select(distances < length, conjugate(chirp(distances)), 0), (1, padded))
    weights = chirp(iota(length))
    zeros = full((rows.shape[0], padded - length), 0, dtype)
    signal = concat([rows * weights, zeros], 1)
    spectrum = _in_rounds(signal, -1) * _in_rounds(kernel, -1)
    return narrow(_in_rounds(spectrum, 1), 1, 0, length) * (weights * (1 / padded))
