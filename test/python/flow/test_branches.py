"""Python's own branches on traced values, and what is refused."""

import math
import re

import numpy as np
import pytest
import structured_programs
from plainly import like_python, vector

import downhaul as dh

X = vector()
SIGNS = [(np.array([a, b]),) for a in (-1.0, 0.0, 2.0) for b in (0.0, 3.0)]


@like_python(*SIGNS, traces=1)
def test_statements(x):
    a, b = x
    y = x
    if a > 0 and b > 0:
        y = x * 2
    elif a < 0 or not b:
        x += 1
        if b:
            return x - 1, "done"
    else:
        x[0] = 5
    y[1] += 10
    return x + y, "done"


@like_python(*SIGNS, traces=1)
def test_complex_constants_in_a_cheap_side(x):
    z = x[0] * 1j
    if x[1] > 0:
        z = z + (1 - 2j)
    return z, np.complex64(1j) if x[0] > 0 else np.complex64(2)


@like_python(*SIGNS, traces=1)
def test_expressions(x):
    a, b = x
    flag = bool(a > 0)
    return (
        (a or b, a and b, not a, -1 < a <= b, flag is True, flag is not False),
        [value if value > 0 else -value for value in x],
        (x, 1) if b else (-x, 2),
        (min(a, b), max([a, b, a * b]), max(x), abs(a), int(b), float(a)),
        math.sqrt(a) if a >= 0 else 0.0,
        x[int(b)] if b < 2 else a,
        1 if len(x[x > 0]) else 2,
    )


@like_python(*SIGNS, traces=1)
def test_generators_and_built_in_tests(x):
    def halved():
        for value in x:
            while value > 1:
                value = value / 2
            yield value

    k = int(x[1])
    return (
        (sum(value if value > 0 else -value for value in x), [*halved()]),
        (any(x), all(x > 0), any(value > 2 for value in x), all([True, x[0]])),
        all(k < 2 if first else x[k] < 1 for first in (True, False)),
        (k in (1, 3), k not in range(0, 6, 2), 2.0 in x, hasattr(k, "shape")),
        max(np.tile(x, 10)),
    )


@like_python((np.array([np.nan, 1.0]),), (np.array([1.0, np.nan]),), (np.array([0.0, -0.0]),))
def test_min_and_max_keep_the_first(x):
    return min(x[0], x[1]), max(x[0], x[1]), np.signbit(max(x[1], x[0]))


@like_python(*SIGNS, traces=1)
def test_unbound_on_one_side(x):
    if x[0] > 0:
        y = x[1]
    if x[1] > 0:
        return y
    return x[0]


@like_python(*((*call, [], {"n": 0}) for call in SIGNS), traces=1)
def test_changes_to_objects(x, log, counts):
    own = []
    if x[0] > 0:
        counts["n"] += 1
        own.append(x[0])
    else:
        own.append(x[1])
    log.append(own[0])


@like_python(*SIGNS, traces=1)
def test_handlers_and_contexts(x):
    try:
        if x[0] > 0:
            raise KeyError
        y = x + 1
    except KeyError:
        y = x - 1
    finally:
        x *= 2
    with np.errstate(all="ignore"):
        if x[1] > 0:
            return y
    return -y


class DivergedError(RuntimeError):
    pass


def test_raise_assert_and_print(capsys):
    def solve(x, limit):
        assert (x >= 0).all(), "negative"
        for step in range(100):
            x = x * 1.5
            if step % 4 == 0:
                print(f"step {step}: {x.max():.2f}")
            if x.max() > limit:
                raise DivergedError(f"{x.max():.1f} at step {step}")
        print("bounded")

    compiled = dh.jit(solve)
    compiled(abs(X), 1e30)
    printed = capsys.readouterr().out
    solve(abs(X), 1e30)
    assert printed == capsys.readouterr().out
    with pytest.raises(DivergedError, match=r"119\.6 at step 6"):
        compiled(abs(X), 100.0)
    assert capsys.readouterr().out == "step 0: 10.50\nstep 4: 53.16\n"
    with pytest.raises(AssertionError, match="negative"):
        compiled(X, 100.0)


@like_python(*SIGNS, traces=1)
def test_every_side_raises(x):
    def fail():
        if x[0] > 0:
            raise ValueError("positive")
        raise IndexError("not positive")

    if x[1] > 0:
        return x[5] if x[0] else fail()
    return x[0]


class SlottedError(Exception):
    __slots__ = ("peak",)

    def __init__(self, peak):
        self.peak = peak


def test_an_exception_keeps_its_slots():
    @dh.jit
    def f(x):
        if x[0] > 0:
            raise SlottedError(x.max())
        return x.sum(3) if x[1] > 0 else x.sum()

    with pytest.raises(SlottedError) as caught:
        f(np.array([1.0, 5.0]))
    assert caught.value.peak == 5
    with pytest.raises(np.exceptions.AxisError, match="axis 3 is out of bounds"):
        f(np.array([0.0, 5.0]))


def test_an_exception_outside_the_usual_ones():
    @dh.jit
    def stop(x):
        if x[0] > 0:
            raise SystemExit(3)
        return x[1]

    assert stop(X) == X[1]
    with pytest.raises(SystemExit, match="3"):
        stop(-X)


def test_small_branches_are_selects():
    def clipped(x):
        a = x[0]
        return (a + 1 if a > 0 and a < 5 else -a), max(a, 0.0)

    assert "dh.if" not in str(dh.trace(clipped, X))
    assert "dh.if" in str(dh.trace(lambda x: np.exp(x[0]) if x[0] > 0 else x[1], X))


def other_dtype(x):
    y = x.astype("f4")
    if x[0] > 0:
        y = x
    return y


def other_rank(x):
    while x.sum() > 0:
        x = x[None] - 1
    return x


def growing(x):
    kept = []
    for value in x:
        if value > 0:
            kept.append(value)
    return kept


def filtered(x):
    return [value for value in x if value > 0]


def yields_sometimes(x):
    return sum(value for value in x if value > 0)


def sometimes_none(x):
    if x[0] > 0:
        return x
    return None


def shared_list(x):
    first, second = [1], [2]
    chosen = first if x[0] > 0 else second
    chosen[0] = 3


def leaves_generator(x):
    for value in (each for each in x):
        if value > 0:
            break
    return value


def caught_by_caller(x):
    def check():
        if x[0] > 0:
            raise ValueError

    try:
        check()
    except ValueError:
        return x


def selection(x):
    if x[0] > 0:
        x = x[x > 0]
    return x + 1


def recursive(x):
    return recursive(x - 1) if x[0] > 0 else x


@pytest.mark.parametrize(
    ("function", "message", "line"),
    [
        (other_dtype, "`y` is float64[20] after one side of this branch", "if x[0] > 0:"),
        (other_rank, "`x` is float64[", "while x.sum() > 0:"),
        (growing, "`kept` is 1 item after one side", "if value > 0:"),
        (filtered, "a list is 1 item", "return [value for value in x if value > 0]"),
        (yields_sometimes, "cannot yield", "return sum(value for value in x if value > 0)"),
        (sometimes_none, "the result is float64[20] after one side", "if x[0] > 0:"),
        (shared_list, "cannot change this list", "chosen[0] = 3"),
        (leaves_generator, "loop over this generator", "for value in (each for each in x):"),
        (caught_by_caller, "while a caller is in a `try`", "raise ValueError"),
        (selection, "`x` has a size that depends on data", "if x[0] > 0:"),
        (recursive, "nested more than 32 deep", "return recursive(x - 1) if x[0] > 0 else x"),
    ],
)
def test_refusal(function, message, line):
    with pytest.raises(dh.Error, match=f"(?s){re.escape(message)}.*{re.escape(line)}$"):
        dh.trace(function, X)


@pytest.mark.parametrize("seed", range(6, 18))
def test_random_programs(seed):
    structured_programs.check(seed)
