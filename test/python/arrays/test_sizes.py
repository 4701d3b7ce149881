"""Common programs at sizes on either side of vector widths, tiles and the threshold for threads.

`python test_sizes.py 0 500` runs more of them.
"""

import random
import sys

import numpy as np
import pytest
from eager import Program, assert_programs_match

SIZES = (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 97, 128, 255, 300, 513)

# `a` and `b` are m by n, `c` is n by k, `v` has n elements, and `holes` is `a` with some NaN.
SOURCES = [
    "a.sum(), a.sum(0), a.sum(1), (a * b).sum(1, keepdims=True), (a > 0).sum(0)",
    "a.max(), a.min(0), a.max(1), (a > 3).any(0), (a > -4).all(1), np.sign(a + 4).prod(1)",
    "holes.max(), holes.min(0), holes.max(1), holes.argmax(), holes.argmin(0), holes.argmax(1)",
    "a.argmax(), a.argmin(0), a.argmax(1), np.maximum(holes, b), np.isnan(holes).any(1)",
    "t = a - a.max(1, keepdims=True); t * t.sum(1, keepdims=True)",
    "t = a - a.min(0); s = (t * b).sum(0); t - s, s",
    "a @ c, a @ v, v @ c, a.T @ b, a @ b.T, v @ v",
    "np.maximum(a @ c + c[0], 0), ((a + 1) @ (c * 2)).sum(1), (a @ c).T.copy()",
    "np.stack([a, b]) @ np.stack([c, -c]), np.stack([a, b]) @ c",
    "a += (a @ c) @ c.T % 3; ()",
    "a[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]; ()",
    "a[...] = a[::-1, ::-1]; b[:, ::2] -= a[:, ::2]; v[1:] += v[:-1]; ()",
    "t = a.copy(); a[...] = b; b[...] = t; b -= b.sum(0); a -= a.max(); ()",
    "a.T.copy(), a.T.ravel(), a.ravel()[::3] + 1, np.roll(a, (1, -1), (0, 1)) + b",
    "np.concatenate([a, b], 1).sum(0), np.concatenate([a, c.T]) * 2, np.tril(a), np.repeat(v, 3)",
    "ids = (a * 37 + b).astype(int) % len(v); v[ids].ravel(), c[ids[0]], a[:, ids[0]]",
    "ids = (a * 37 + b).astype(int) % len(v); np.add.at(v, ids, b); np.add.at(c, ids[0], c); ()",
    "a[a > b] = 0; np.where(b > 0, a, v), a > v, a.astype(np.int32), a // 2, b % 3",
]


def sized_programs(seed):
    choose = random.Random(seed).choice
    m, n, k = (choose(SIZES) for _ in range(3))
    dtype = choose(["float32", "float32", "float64", "int32", "int64"])
    layouts = [choose(["rows", "rows", "columns", "spaced"]) for _ in range(3)]

    def make_arguments():
        rng = np.random.default_rng(seed)

        def matrix(rows, columns, layout):
            if layout == "columns":
                return matrix(columns, rows, "rows").T
            if layout == "spaced":
                return matrix(rows, 2 * columns, "rows")[::-1, ::2]
            return rng.integers(-4, 5, (rows, columns)).astype(dtype)

        a, b, c = map(matrix, (m, m, n), (n, n, k), layouts)
        holes = np.where(rng.random((m, n)) < 1 / max(m, n), np.nan, a)
        return {"a": a, "b": b, "c": c, "v": matrix(1, n, "rows")[0], "holes": holes}

    header = f"# {m=} {n=} {k=} {dtype} {layouts}\n"
    return [Program(header + source, make_arguments) for source in SOURCES]


@pytest.mark.parametrize("seed", range(8))
def test_matches_eager(seed):
    assert_programs_match(sized_programs(seed), dynamic=seed % 2 == 1, exact=True)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        test_matches_eager(seed)
