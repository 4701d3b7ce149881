"""The table and random arithmetic, each compiled with symbolic sizes and called at several.

`python test_symbolic_sizes.py 0 2000` runs the whole table and more arithmetic.
"""

import random
import re
import sys
import zlib

import numpy as np
import pytest
from eager import Program, assert_same_call, run_eagerly
from samples import program
from table import GROUPS

import downhaul as dh

# Resizing repeats values, and eager's default sort leaves equal ones in any order.
ROWS = [
    source
    for group in GROUPS.values()
    for source in group
    if not re.search(r"argsort|argpartition|sort\(f\d", source)
]
ERRORS = (IndexError, OverflowError, TypeError, ValueError, ZeroDivisionError)


def resized(value, new_size):
    """A contiguous array with other sizes. Others never have symbolic sizes, and are left alone."""
    if not isinstance(value, np.ndarray) or not value.flags.forc or not value.flags.writeable:
        return value
    shape = [size if size < 2 else new_size(size) for size in value.shape]
    return np.array(np.resize(value, shape), order="C" if value.flags.c_contiguous else "F")


def assert_matches_at_sizes(case, size_maps, compiled=None):
    compiled = compiled or dh.jit(case.function, dynamic=True)
    for new_size in size_maps:
        own, reference = ([resized(x, new_size) for x in case.arguments()] for _ in range(2))
        try:
            try:
                expected = run_eagerly(case.function, *reference)
            except ERRORS:
                with pytest.raises(ERRORS):
                    compiled(*own)
            else:
                assert_same_call(compiled(*own), own, expected, reference)
        except BaseException as error:
            error.add_note(f"{case.source}\nat {[np.shape(x) for x in own]}")
            raise


def size_maps(seed):
    """Sizes that stay, that grow, and that become small, 0 and 1 included."""
    rng = random.Random(seed)
    small = [[rng.choice(choices) for _ in range(300)] for choices in ([0, 1, 2, 6], [1, 1, 4, 9])]
    maps = [lambda n: n, lambda n: n + 2, lambda n: 2 * n, *(sizes.__getitem__ for sizes in small)]
    # Code traced at small sizes must not be taken for large ones either.
    return maps if seed % 2 else maps[::-1]


def checksum(source):
    """Unlike a row's position, it does not change when other rows are added."""
    return zlib.crc32(source.encode())


def check_row(source):
    assert_matches_at_sizes(program(source), size_maps(checksum(source)))


@pytest.mark.parametrize("source", [source for source in ROWS if checksum(source) % 7 == 0])
def test_row(source):
    check_row(source)


# Eager does nothing special for these at any size.
GENERAL = [
    "np.tanh(a * b + v) / u[:, None], np.where(a > 0, a, x).astype(np.float32)",
    "a.sum(0), a.mean(1), b.var(1, keepdims=True), np.linalg.norm(a), a.size, a / a.shape[1]",
    "a @ c, a.T @ b, a @ v, np.outer(u, v), np.stack([a, b]) @ c",
    "a.reshape(-1), a.T, a[::-1], a[::2, None], np.flip(a)",
    "np.concatenate([a, b], 1), np.tile(v, 2)",
    "a += v; b[:, ::2] = 0; a[mask] = 1; v *= 2; ()",
    "np.zeros(a.shape), np.ones_like(fortran), np.arange(len(v)), np.eye(len(u)), np.tril(a)",
    "fortran * 2 + v, fortran.sum(1), fortran.T.ravel(), np.broadcast_to(v, a.shape)",
    "a[np.arange(len(a))], np.zeros(2 * a.size + 1), np.repeat(a, 2, 0)",
]


@pytest.mark.parametrize("source", GENERAL)
def test_one_compile_serves_all_sizes(source):
    changes = [{}, {5: 40, 7: 33}, {5: 1}, {7: 1}, {5: 0}, {7: 0}, {5: 4, 7: 4, 3: 1}]
    before = dh.stats()["compiles"]
    assert_matches_at_sizes(program(source), [lambda n, c=c: c.get(n, n) for c in changes])
    assert dh.stats()["compiles"] == before + 1


# Eager raises, copies or gives other sizes when these are very small.
GENERAL_IF_LARGE = [
    "e = np.exp(a - a.max(1, keepdims=True)); e / e.sum(1, keepdims=True), a.argmax(0)",
    "a[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] - a[1:-1, 2:]; a[0] = a[-1]; a[-1, 1:]",
    "a.T.reshape(-1), a.reshape(len(a), -1, 1), np.roll(a, -1, 0), np.diff(v), v[ids]",
    "np.split(np.concatenate([a, b, a], 1), 3, 1), np.linspace(0, 1, len(v)), v[: len(v) // 2]",
]


@pytest.mark.parametrize("source", GENERAL_IF_LARGE)
def test_one_compile_serves_large_sizes(source):
    before = dh.stats()["compiles"]
    assert_matches_at_sizes(program(source), [lambda n, d=d: n + d for d in (0, 1, 12, 60)])
    assert dh.stats()["compiles"] == before + 1


def test_a_size_may_equal_its_own_quotient():
    def f(n, a):
        half = np.ones((n + 1) // 2)
        return np.ones(n) + a + half, np.zeros(n)

    compiled = dh.jit(f, dynamic=True)
    for size in (1, 0):
        assert [len(result) for result in compiled(size, np.ones(size))] == [size, size]


@pytest.mark.parametrize(
    "source",
    [
        "np.lib.stride_tricks.sliding_window_view(cube.reshape(len(cube), -1), 2, 0) * 2",
        "fortran * column[:, None].repeat(column.shape[1], 1).reshape(len(column), -1)",
    ],
)
def test_a_product_of_sizes_that_is_pinned(source):
    assert_matches_at_sizes(program(source), [lambda n: n, lambda n: n + 1])


def test_parts_of_one_row_do_not_order_a_concatenation():
    def f(a):
        return np.concatenate([a.T, a.T])

    compiled = dh.jit(f, dynamic=True)
    for shape in (2, 2), (2, 1), (3, 4):
        assert compiled(np.ones(shape)).strides == f(np.ones(shape)).strides


def test_sizes_from_long_or_huge_arithmetic():
    def f(a):
        n = len(a)
        for _ in range(300):
            n = (3 * n + 1) // 2 % 101
        return np.ones(n), np.ones((len(a) * 2**62 + 1) // 2**61), a + len(a) * 2**70 / 2**69

    assert_matches_at_sizes(
        Program("f(a)", lambda: {"f": f, "a": np.ones(5)}), [lambda n: n, lambda n: n + 1]
    )


def random_integer(rng, depth):
    if depth == 0:
        return rng.choice(["len(a)", "a.shape[1]", "a.size", "p", "q", str(rng.randint(-3, 4))])
    left, right = (random_integer(rng, rng.randrange(depth)) for _ in range(2))
    form = rng.choice(["{} + {}", "{} - {}", "{} * {}", "{} // {}", "{} % {}", "min({}, {})"])
    return f"({form.format(left, right)})"


def check_arithmetic(seed):
    """Sizes and Python ints mix as Python's ints do, in numbers, branches, slices and shapes."""
    rng = random.Random(seed)
    x, y = (random_integer(rng, rng.randint(0, 3)) for _ in range(2))
    start, stop = rng.choice([(x, y), (x, ""), ("", y), (x, f"{x} + 2")])
    source = rng.choice(
        [
            f"{x}, a + {y}, a.sum() if {x} {rng.choice(['<', '<=', '==', '!='])} {y} else -a",
            f"a[{start}:{stop}:{rng.choice([1, 1, 2, -1, -3])}], a[:, {start}:{stop}] * 2",
            f"a[{start}:{stop}] += 1; a[{x}]",
            f"np.ones(({x}, 2)), np.arange({x}, {y}, {rng.choice([1, 2, -2])})",
            f"a.reshape({x}, -1), np.zeros({y}) + a",
        ]
    )
    compiled = None
    for _ in range(8):
        m, n, p, q = rng.randint(0, 6), rng.randint(0, 6), rng.randint(-2, 5), rng.randint(0, 3)
        case = Program(
            f"# {p=} {q=}\n{source}",
            lambda m=m, n=n, p=p, q=q: {"a": np.arange(m * n).reshape(m, n), "p": p, "q": q},
        )
        compiled = compiled or dh.jit(case.function, dynamic=rng.choice([True, True, None]))
        assert_matches_at_sizes(case, [lambda size: size], compiled)


@pytest.mark.parametrize("seed", range(30))
def test_arithmetic(seed):
    check_arithmetic(seed)


if __name__ == "__main__":
    for source in ROWS:
        check_row(source)
    for seed in range(*map(int, sys.argv[1:])):
        check_arithmetic(seed)
