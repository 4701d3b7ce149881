"""Python's own loops: which are kept, and that nothing shows the difference."""

import contextlib
import functools
import itertools
import logging
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from plainly import like_python, vector, verdicts

import downhaul as dh

KEPT, UNROLLED = "^kept$", "^unrolled"
X = vector()


@like_python((X, 3), (X, 40), (X, 1), loops=[KEPT], traces=1)
def test_a_new_count_is_no_new_trace(x, steps):
    for step in range(steps):
        x = 0.5 * x + step
    return x, step


def test_a_short_setting_is_constant_until_it_changes():
    settings = SimpleNamespace()

    @dh.jit
    def repeated(x):
        for _ in range(settings.count):
            x = x * 2
        return x

    for settings.count, wanted in ((3, ["unrolled: it is short"]), (4, ["kept"]), (5, [])):
        with verdicts() as found:
            np.testing.assert_array_equal(repeated(X), X * 2**settings.count)
        assert found == wanted


@like_python((X, 2, 17, 3), (X, 15, -1, -4), (X, 5, 5, 1), (X, 1, 9, 0), loops=[KEPT] * 2)
def test_steps(x, start, stop, step):
    seen = 0
    for i in range(start, stop, step):
        x[i] += seen
        seen += 1
    for i in reversed(range(start, stop, step)):
        x[i] *= seen
        seen -= 1
    return seen


@like_python((np.outer(X, X[:3]), vector(25)), loops=[KEPT] * 3)
def test_arrays_iterate(m, v):
    for row in m:
        row[0] += row[1]
    total = 0.0
    for k, (row, value, j) in enumerate(zip(reversed(m), v, range(99), strict=False), start=2):
        total = total * 0.5 + k * row[0] - value * j
    for k, value in enumerate(v):
        v[k - 1] = value
    return total, k


@like_python((np.outer(X[:7], X[:4]), 3), (np.outer(X[:7], X[:4]), 4), loops=[KEPT] * 3, traces=1)
def test_products_and_counts(m, n):
    for i, j in np.ndindex(m.shape):
        m[i, j] += m[i - 1, j - 1] * 0.5
    for i, j in itertools.product(range(1, 7), reversed(range(n))):
        m[i, j] -= m[0, j - 1] * i
    for k in itertools.count(1):  # noqa: B007
        m *= 0.5
        if abs(m).max() < 1:
            break
    return k


@like_python((X, 0), (X, 2))
def test_no_trips_leave_a_variable_unbound(x, steps):
    for _ in range(steps):
        y = x + 1
    return y


@like_python((X,), (-abs(X) - 1,), traces=1)
def test_only_the_run_knows_whether_it_is_bound(x):
    for i in range((x > 0).sum()):
        y = x[i]
    return y, i


@like_python((X,), (X * 0,), (X + 5,), loops=[KEPT] * 2, traces=1)
def test_break_continue_and_else(x):
    count, ended = 0, False
    for i in range(20):
        if x[i] < 0:
            continue
        for j in range(i):
            if x[j] > x[i] + 5:
                break
        else:
            count += 1
            continue
        if count > 3:
            break
    else:
        ended = True
    return count, i, ended


@like_python((np.outer(X, X), 12.0), (np.outer(X, X), 0.5), loops=[KEPT] * 2, traces=1)
def test_return_from_a_nest(m, wanted):
    for i in range(len(m)):
        for j in range(len(m)):
            if m[i, j] == wanted:
                return i, j
    return -1, -1


@like_python((X, 1e-3), (X, 1e-6), loops=[KEPT], traces=1)
def test_while(x, tolerance):
    error, sweeps = np.inf, 0
    while error > tolerance and sweeps < 10_000:
        old = x.copy()
        x[1:-1] = 0.5 * (old[2:] + old[:-2])
        error = abs(x - old).max()
        sweeps += 1
    return error, sweeps


@like_python((np.array([27]),), (np.array([1]),), traces=1)
def test_while_with_continue(start):
    n, steps = int(start[0]), 0
    while n != 1:
        steps += 1
        if n % 2:
            n = 3 * n + 1
            continue
        n //= 2
    return steps


@like_python((X,), (abs(X),), traces=1)
def test_a_check_that_is_not_reached_does_not_fire(x):
    i = 1
    while i < len(x) and x[i] >= 0:
        i += 1
    return i


def smoothed(p):
    p[1:] = 0.5 * (p[1:] + p[:-1])
    return p


@like_python((X, X + 1, 5), (X, X + 1, 6), (X, X + 1, 1), loops=[KEPT], traces=1)
def test_swaps_and_aliases(u, v, steps):
    first = u
    for _ in range(steps):
        v[1:] = u[:-1] + first[0]
        u, v = smoothed(v), u
    u[0] = 99
    return u + 0, v + 0, first + 0


@like_python((X, X + 1), loops=[KEPT])
def test_a_swapped_argument_is_returned_itself(u, v):
    first = u
    for _ in range(21):
        v[1:] = u[:-1]
        u, v = v, u
    return v is first, u is first


@like_python(loops=[KEPT])
def test_two_names_for_a_new_array(x):
    a, b = x, x + 1
    for i in range(20):
        a[i] += b[i - 1]
        if a[i] > 4:
            a = b = a * 0.5
    a[0] = 7
    return b + 0


@dataclass
class Particle:
    position: object
    t: float = 0.0

    def advance(self, dt):
        self.position = self.position + dt
        self.t += dt


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0

    def __eq__(self, other):
        return self.count == other.count


@like_python((Particle(X), {"energy": 0.0}, Slotted(), [0.0, X], 30), loops=[KEPT])
def test_parts_of_objects_are_carried(particle, totals, slotted, pair, steps):
    own, window, calls = SimpleNamespace(t=0.0), [0.0, 1.0], 0

    def count():
        nonlocal calls
        calls += 1

    for i in range(steps):
        particle.advance(0.25)
        totals["energy"] += particle.t
        slotted.count += 2
        pair[0] += i
        own.t -= 1
        window.append(window.pop(0) + 1)
        count()
    return own.t, window, calls


@like_python(loops=[KEPT])
def test_new_objects_are_carried(x):
    state, pair = Particle(x), (0, {"x": x})
    for _ in range(20):
        state = Particle(state.position * 0.5, state.t + 1)
        pair = pair[0] + 1, {"x": pair[1]["x"] + state.position}
    return state, pair


@like_python(loops=[KEPT])
def test_results_are_what_the_last_trip_left(x):
    weights = {"w": x}
    for i in range(20):
        weights = {name: 0.9 * value for name, value in weights.items()}
        old = x
        x += 1
        y = z = x + i
    weights["b"] = 1
    return weights, old is x, y is z


@like_python((vector(dtype=int),), loops=["two types", "after 1 unrolled"])
def test_types_and_layouts_that_depend_on_the_trip(x):
    for i in range(20):
        scaled = x * (2 if i > 5 else 0.5)
    y = x.reshape(4, 5)[:, ::2]
    for _ in range(20):
        y.ravel()[0] += 1
        y = y * 1
    return scaled, y


@like_python((vector(dtype="i4"),), loops=[KEPT], is_exact=False)
def test_ints_from_infinity(x):
    least = np.inf
    for value in x:
        least = min(least, value)
    return least


@like_python(loops=[KEPT])
def test_the_index_in_a_generator_expression(x):
    for i in range(18):
        x[i] = sum(x[i + k] for k in range(3))
    return [x[i] * k for k in range(2)]


@like_python((vector(dtype="f4"),), loops=[KEPT] * 2)
def test_a_python_float_stays_weak(x):
    t = 0.0
    for _ in range(20):
        t += 0.1
        x = x + t
    total = 0
    for value in x:
        total += value
    return x, t, total


@like_python((X, vector(dtype="f4")), loops=["after 1 unrolled"] * 3)
def test_first_trips_that_differ_are_unrolled(x, narrow):
    total, previous, scale = 0, None, 1.0
    for i in range(20):
        total = total + x * i
    for i in range(20):
        x[i] += 0 if previous is None else previous
        previous = x[i]
    kinds = narrow * 0
    for i in range(20):
        kinds[i] = (narrow * scale).itemsize
        scale = x[i]
    return total, kinds


@like_python(loops=[KEPT])
def test_slices_clip(x):
    out = np.zeros(25)
    for i in range(25):
        out[i] = x[i : i + 4].sum() + x[:i] @ x[:i] + x[i - 2 : i + 1].sum() + len(x[i::3])
    return out


@like_python(loops=[KEPT])
def test_division_by_zero(x):
    for i in range(20):
        x[i] = 1 / (i - 19)


@like_python(loops=["64 bits", "64 bits", "may be a float", "numbers alone"])
def test_ints_are_pythons(x):
    a, b = 0, 1
    for _ in range(100):
        a, b = b, a + b
    for i in range(60, 77):
        x[0] += 2**i % 7
    for i in range(17):
        x[1] += 2**-i
    total = 0
    for i in range(100):
        total += i
    return a, total**20


@like_python((300,), (900,), loops=[KEPT] * 2, traces=1)
def test_an_int_that_grows_and_shrinks(limit):
    longest = 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        longest = max(longest, steps)
    return longest


def test_an_int_that_cannot_be_unrolled_does_not_wrap():
    @dh.jit
    def power(x):
        n = 1
        for _ in range(x[0]):
            n *= 3
        return n

    assert power(np.array([39])) == 3**39
    with pytest.raises(OverflowError, match=r"(?s)64 bits.*n \*= 3"):
        power(np.array([40]))


@like_python(
    (X, [], list(range(17))), loops=["`own` is 2 items", "change log", "Python index", "`x`"]
)
def test_what_cannot_be_kept_is_done_once(x, log, table):
    own, count = [], SimpleNamespace(n=0)
    for _ in range(17):
        count.n += 1
        x += 1
        own.append(count.n)
    for _ in range(17):
        count.n += 1
        log.append(count.n)
    for i in range(17):
        count.n += 1
        x[i] += table[i]
    for _ in range(17):
        x = x[1:]
    return own, count.n, x


@like_python((X, {"w3": 2.0}), loops=["becomes text", "^unrolled: later", KEPT])
def test_python_may_need_a_number(x, weights):
    for i in range(17):
        x = x * weights.get(f"w{i}", 1.0)
    count = 0
    for _ in range(17):
        x = x + 1
        count += 1
    t = 0.0
    for _ in range(10_000):
        t += 0.5
        x = x + t
    return x, "abcdefghijklmnopqrstuvwxyz"[count]


@like_python(loops=[UNROLLED, KEPT])
def test_hidden_changes(x):
    history = defaultdict(list)
    for _ in range(17):
        history["first"].append(x[0])
    for value in x:  # noqa: B007
        x[-1] = 0 if x[-1] else 1
    for _ in [] if x is None else ():
        break
    return history["first"], value


@functools.cache
def ramp(size):
    return np.arange(size) * 2.0


@like_python()
def test_a_cache_filled_in_a_loop(x):
    for _ in range(17):
        x = x + ramp(20)
    return x + ramp(20)


@like_python(loops=["`try`", "`try`", "outer iterator"])
def test_handlers_and_iterators(x):
    try:
        for i in range(25):
            x[i] += 1
    except IndexError:
        x[0] = i
    with contextlib.suppress(IndexError):
        for i in range(25):
            x[i] += 1
    source = iter(range(100))
    for _ in range(17):
        x += next(source)


def test_draws_and_output_happen_once(capsys, caplog):
    def walk(x, generator):
        print("start")
        logging.warning("start")
        count = 0
        for i in range(17):
            logging.warning("step %d", i)
            x = x + generator.normal()
        for _ in range(17):
            x, count = x + 1, count + 1
        return x * range(99)[count]

    with verdicts() as found:
        result = dh.jit(walk)(X, np.random.default_rng(0))
    assert "would draw just once" in found[0]
    assert capsys.readouterr().out == "start\n"
    assert caplog.messages == ["start", *(f"step {i}" for i in range(17))]
    np.testing.assert_allclose(result, walk(X, np.random.default_rng(0)))


def test_short_loops_unroll_but_their_nests_do_not_explode():
    def nest(x):
        for a in range(8):
            for b in range(8):
                for c in range(8):
                    for d in range(8):
                        x[a + b] += c - d
        return x

    with verdicts() as found:
        graph = dh.trace(nest, X)
    assert found[-1] == "unrolled: it is short"
    assert str(graph).count("\n") < 2000
    np.testing.assert_allclose(graph.compile()(X.copy()), nest(X.copy()))


@like_python((X,), (X * 0,), traces=1)
def test_leaving_an_unrolled_loop(x):
    for k, (function, scale) in enumerate([(np.sin, 2), (np.cos, 3), (np.exp, 4)]):  # noqa: B007
        x = function(x) * scale
        if x[0] > 2:
            break
    return x, k


@pytest.mark.parametrize("dynamic", [True, False])
def test_a_loop_over_a_size(dynamic):
    @dh.jit(dynamic=dynamic)
    def running_sum(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]
        return x

    before = dh.stats()["traces"]
    for size in (20, 33):
        np.testing.assert_allclose(running_sum(vector(size)), vector(size).cumsum())
    assert dh.stats()["traces"] - before == 2 - dynamic


def test_a_function_without_source():
    namespace = {"__name__": "typed"}
    exec("def halve(x):\n while x.max() > 1:\n  x = x / 2\n return x", namespace)
    np.testing.assert_allclose(dh.jit(namespace["halve"])(X), X / 8)
