"""Loops over single elements and short rows, which the host runs itself, against plain Python."""

import itertools
import random
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import downhaul as dh

SIZE = 24


class RandomNest:
    """Writes `nest(a, v, c, n)`, whose indices are in range only for some `n`."""

    def __init__(self, seed):
        self.choose = random.Random(seed).choice
        self.names = itertools.count()
        body = ["x, p = v[0], c[0]", *self.loop([]), "return a, v, c, x, p"]
        self.source = "\n".join(self.function("nest(a, v, c, n)", body))

    def function(self, head, body):
        return [f"def {head}:", *(f"    {line}" for line in body)]

    def step(self, counters, before=()):
        """A function of the carried scalars, and its name."""
        name = f"step{next(self.names)}"
        body = [line for _ in range(self.choose([1, 2, 3])) for line in self.statement(counters)]
        head = f"{name}({', '.join([*before, 'carry'])})"
        return name, self.function(head, ["x, p = carry", *body, "return x, p"])

    def loop(self, counters):
        outer = self.choose(counters or ["n // 2"])
        low, high = self.choose(
            [(0, "n"), (1, "n - 1"), (0, SIZE - 1), (1, SIZE), (0, outer), (f"{outer} + 1", "n")]
        )
        counter = "ijk"[len(counters)]
        name, lines = self.step([*counters, counter], [counter])
        return [*lines, f"x, p = dh.fori_loop({low}, {high}, {name}, (x, p))"]

    def index(self, counters):
        i, j = self.choose(counters), self.choose(counters)
        plain = [i, i, i, f"{i} - 1", f"{i} + 1", f"-{i}", f"n - 1 - {i}", f"{i} - {j}", "2"]
        by_data = [
            f"({i} * {j}) % n",
            f"p % {SIZE}",
            f"c[{i}] & 15",
            f"c[{i}] % 9 - 4",
            f"{i} // 2",
        ]
        return self.choose(plain + by_data)

    def element(self, counters):
        i, j = self.index(counters), self.index(counters)
        return self.choose([f"a[{i}, {j}]", f"a[{i}][{j}]", f"a.T[{i}, {j}]", f"v[{i}]"])

    def real(self, counters):
        first, second = self.element(counters), self.element(counters)
        return self.choose(
            [first, f"0.5 * ({first} - x)", f"np.maximum({first}, {second})", f"np.sin({first})"]
        )

    def test(self, counters):
        i, j = self.choose(counters), self.index(counters)
        relation = self.choose(["<", "<=", "==", "!=", ">", ">="])
        return self.choose([f"{i} {relation} {j}", f"({i} > 0) & (p % 3 == 1)", f"c[{j}] > 0"])

    def statement(self, counters):
        kind = self.choose(["element"] * 4 + ["loop", "loop", "branch", "row"])
        if kind == "loop" and len(counters) < 2:
            return self.loop(counters)
        if kind == "branch" and next(self.names) < 6:
            (then, first), (other, second) = self.step(counters), self.step(counters)
            test = self.test(counters)
            return [*first, *second, f"x, p = dh.cond({test}, {then}, {other}, (x, p))"]
        i, j, end = self.index(counters), self.index(counters), self.choose(counters)
        if kind == "row":
            return self.choose(
                [
                    [f"x = np.tanh(a[{i}, :{end}] @ a[{j}, :{end}])"],
                    [f"a[{i}, {end} + 1 :] -= np.tanh(a[{i}, {end}]) / 9 * a[{j}, {end} + 1 :]"],
                    [f"a[{i}, 1:4] = 0.5 * (a[{j}, :3] + x)"],
                    [f"old = a[{i}].copy()", f"a[{i}] = -a[:, {j}]", "v[:] = old - v[::-1] / 2"],
                    [f"x = a[{i}, :7].max() - v.mean()"],
                ]
            )
        first, second = self.element(counters), self.element(counters)
        return self.choose(
            [
                [f"{first} = {self.real(counters)}"],
                [f"{first} += np.tanh({self.real(counters)})"],
                [f"{first}, {second} = {second}, {first}"],
                [f"x = {self.real(counters)}"],
                [f"p = p * 6364136223846793005 + c[{i}]"],
                [f"c[{i}] = c[{j}] + p % 5 - {end}"],
            ]
        )


def outcome(function, n):
    generator = np.random.default_rng(n + 1)
    a, v = generator.normal(size=(SIZE, SIZE)), generator.normal(size=SIZE)
    try:
        with np.errstate(over="ignore"):
            return function(a, v, generator.integers(-9, 9, SIZE), n)
    except IndexError as error:
        return re.search(r"index -?\d+", str(error))[0]


@pytest.mark.parametrize("seed", range(8))
def test_random_nests_match_python(seed):
    source, names = RandomNest(seed).source, {"np": np, "dh": dh}
    exec(source, names)
    compiled = dh.jit(names["nest"], dynamic=seed % 4 == 3)
    for n in (2, 7, SIZE - 1, SIZE, SIZE + 2):
        result, expected = outcome(compiled, n), outcome(names["nest"], n)
        if isinstance(expected, str) or isinstance(result, str):
            assert result == expected, source
            continue
        for ours, theirs in zip(result, expected, strict=True):
            assert ours.dtype == theirs.dtype, source
            assert np.abs(ours - theirs).max() < 1e-9, source


def by_element(function, x, y):
    """`function` applied in a loop, whose results then also go into a kernel."""
    out, spread = np.empty_like(function(x, y)), np.empty((len(x), 20), function(x, y).dtype)

    def step(i, _):
        out[i] = spread[i] = function(x[i], y[i])

    dh.fori_loop(0, len(x), step, None)
    return out, spread[:, -1]


def test_each_dtype_gives_what_kernels_give():
    def of_integers(x, y):
        return (x // y + x % y) * np.gcd(x, y) ^ (x >> (y & 3)) + x ** (y & 3)

    def of_floats(x, y):
        return np.maximum(np.exp(x) / np.cos(y), np.abs(x) ** y) - x % y

    numbers = np.array([0, 1, -1, 2.5, -7, 100, 0.3, 9])
    cases = [
        *((of_integers, numbers.astype(int), t) for t in (np.int8, np.uint16, np.int32, np.uint64)),
        *((of_floats, numbers, t) for t in (ml_dtypes.bfloat16, np.float16, np.float32, float)),
        (np.logical_xor, numbers, bool),
        (np.subtract, numbers + 2j, np.complex64),
    ]
    functions = tuple(function for function, _, _ in cases)

    @dh.jit
    def both(pairs):
        return [
            (function(x, y), *by_element(function, x, y))
            for function, (x, y) in zip(functions, pairs, strict=True)
        ]

    for whole, *others in both([(x.astype(t), np.roll(x, 3).astype(t)) for _, x, t in cases]):
        for other in others:
            assert other.dtype == whole.dtype
            np.testing.assert_array_equal(other.astype(complex), whole.astype(complex))


def test_division_by_powers_of_two_rounds_down():
    def divide(x, _):
        return x // 4 * 3 + x % 8 + np.fmod(x, 16) + x // 1 + x % -128 + x // 64

    x = np.arange(-128, 128).astype(np.int8)
    for result in dh.jit(lambda x: by_element(divide, x, x))(x):
        np.testing.assert_array_equal(result, divide(x, x))
    np.testing.assert_array_equal(dh.jit(divide)(x, x), divide(x, x))


def test_indices_that_wrap_around_are_still_checked():
    @dh.jit
    def total(x, start, stride, count):
        return dh.fori_loop(0, count, lambda i, s: s + x[np.int64(start) + i * stride], 0.0)

    x = np.arange(10.0)
    assert total(x, 9, -2, 5) == 25
    assert total(x, 2, -2, 4) == 2 + 0 + 8 + 6
    # The first and last indices are both 1.
    with pytest.raises(IndexError, match=str(1 + 2**62)):
        total(x, 1, 2**62, 5)
    with pytest.raises(IndexError, match="index 10 "):
        total(x, 1, 3, 9)


def test_threads_share_only_independent_trips():
    def nests(x, scale):
        own, above, crossed = x.copy(), x.copy(), x.copy()
        for i in range(1, len(x)):
            for j in range(1, len(x)):
                own[-i, j] = own[-i, j - 1] * scale + x[i - 1, j]
        for i in range(1, len(x)):
            for j in range(len(x)):
                above[i, j] += above[i - 1, j] * scale
        for i in range(len(x)):
            for j in range(len(x)):
                crossed[i, j] += crossed[j, i] * scale
        return own, above, crossed

    arguments = np.random.default_rng(0).random((250, 250), np.float32), np.float32(0.5)
    compiled = dh.trace(nests, *arguments).compile()
    assert compiled.stages["kernels"].count("dhk.work") == 1
    np.testing.assert_array_equal(compiled(*arguments), nests(*arguments))


@pytest.mark.parametrize(
    "case",
    [
        ("driven_cavity", 12, 30),
        ("laplace", 12),
        ("cholesky", 40),
        ("lu", 40),
        ("gauss_seidel", 20),
        ("edit_distance", 40),
        ("escape_times", 20),
        ("lattice_boltzmann", 8, 30),
    ],
    ids=lambda case: case[0],
)
def test_examples_match_numpy(case, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/loops")
    from race import race

    assert "matches NumPy" in race(*case)
