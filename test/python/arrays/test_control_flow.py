"""Compiled branches and loops, against the plain Python that the same functions are outside."""

import random
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from eager import assert_matches_eager, leaves

import downhaul as dh

Pair = namedtuple("Pair", "first second")
TABLE = np.zeros(8)


def vector(n, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, n).astype(float)


def assert_same_values(function, *calls, compiles=1, **options):
    """Each call is a function that makes the arguments."""
    compiled, before = dh.jit(function, **options), dh.stats()["compiles"]
    for make in calls:
        own, reference = make(), make()
        for actual, wanted in leaves((compiled(*own), own), (function(*reference), reference)):
            assert np.shape(actual) == np.shape(wanted)
            np.testing.assert_allclose(actual, wanted, rtol=1e-12)
    assert compiles is None or dh.stats()["compiles"] - before == compiles


def with_counts(*shape, counts=(0, 1, 2, 5, -1)):
    return [lambda n=n: (vector(shape), n) for n in counts]


def test_outside_a_trace_they_are_plain_python():
    assert dh.cond(2 > 1, lambda x: x + 1, lambda x: 1 / 0, 4) == 5
    assert dh.while_loop(lambda x: x < 100, lambda x: 2 * x, 3) == 192
    assert dh.fori_loop(2, 5, lambda i, total: total + i, 0) == 9
    total, sums = dh.scan(lambda c, x: (c + x, c + x), 0, np.arange(4), reverse=True)
    assert total == 6 and sums.tolist() == [6, 6, 5, 3]
    assert dh.scan(lambda c, x: (c, x * 2), 0, np.zeros((0, 3), np.float32))[1].shape == (0, 3)


def decay(x, n):
    return dh.fori_loop(0, n, lambda i, v: 0.5 * v + i, x)


def running_sum(x, n):
    def body(i, v):
        v[i + 1] += v[i]
        return v

    return dh.fori_loop(0, n, body, x)


def closed_over(x, n):
    y = x * 2

    def body(i, total):
        total = total + y.sum() + x[0]
        y[i] = total
        x[:1] -= 1
        return total

    return dh.fori_loop(0, n, body, 0), y


def stencil(x, n):
    def body(_, u):
        u[1:-1] = u[:-2] - u[2:]
        return u

    return dh.fori_loop(0, n, body, x).sum()


def double_buffer(x, n):
    def body(_, pair):
        old, new = pair
        new[1:-1] = old[:-2] + old[2:]
        return Pair(new, old)

    other = np.ones_like(x)
    return dh.fori_loop(0, n, body, Pair(x, other)), other


def fibonacci(x, n):
    return dh.fori_loop(0, n, lambda _, c: (c[1], c[0] + c[1]), (x, x))


def written_then_replaced(x, n):
    def body(_, v):
        v += 1
        return v * 2 + x

    return dh.fori_loop(0, n, body, x)


def written_afterwards(x, n):
    y = dh.fori_loop(0, n, lambda _, v: v * 2, x)
    y[0] = 100
    x[1] = 200
    return y


def nested(x, n):
    def outer(i, state):
        v = dh.fori_loop(0, i, lambda j, w: w + j * state["scale"], state["v"])
        v[0] = i
        return {"scale": state["scale"] + 1, "v": v, "tag": None}

    return dh.fori_loop(0, n, outer, {"v": x, "scale": 1, "tag": None})["v"]


def until_small(x, n):
    def body(state):
        count, v = state
        v /= 2
        return count + 1, v

    return dh.while_loop(lambda s: (s[0] < n) & (abs(s[1]).max() > 1), body, (0, x))


def branch_in_loop(x, n):
    def clear(v, i):
        v[i] = 0
        return v

    return dh.fori_loop(0, n, lambda i, v: dh.cond(v[i].sum() > 0, clear, lambda v, _: -v, v, i), x)


def windows(x, n):
    def body(i, total):
        x[i + 2 : i - 1 + 6] += x[i : i + 3]
        return total + x[2 * i + 5 : 2 * i + 1 : -2] + x[i - 9 : i - 7]

    return dh.fori_loop(0, n, body, np.zeros_like(x[:2]))


def triangle(x, n):
    return dh.fori_loop(0, n, lambda i, total: total + x[:i].sum() + x[x > i].size, 0.0)


LOOPS = [
    *(decay, running_sum, closed_over, stencil, double_buffer, fibonacci, nested, windows),
    *(written_then_replaced, written_afterwards, until_small, branch_in_loop, triangle),
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", LOOPS)
def test_any_count_runs_the_same_code(function, dynamic):
    calls = with_counts(300) + (with_counts(17) if dynamic else [])
    assert_same_values(function, *calls, dynamic=dynamic)


def test_rows_and_columns():
    def transpose(a, block):
        out = np.empty_like(a.T)

        def body(i, _):
            out[:, i] = a[i, :]
            a[i, i * block : (i + 1) * block] = 0

        dh.fori_loop(0, len(a), body, None)
        return out

    assert_matches_eager(transpose, lambda: (vector((3, 7)), 2))


def test_a_carry_that_is_handed_back_is_the_same_array():
    assert_matches_eager(running_sum, lambda: (vector(9), 4))
    assert_matches_eager(running_sum, lambda: (vector((9, 9))[::-1, ::2].T, 4))
    assert_matches_eager(decay, lambda: (vector((4, 3)).T.astype(np.float32), 2))


def test_writes_to_captured_arrays():
    state = SimpleNamespace(table=TABLE)

    def body(i, _):
        TABLE[i] += i
        state.table += 1

    dh.jit(lambda n: dh.fori_loop(0, n, body, None))(3)
    assert TABLE.tolist() == [3, 4, 5, 3, 3, 3, 3, 3]


def test_cond():
    def choose(x, y):
        def positive(v):
            y[0] = 1
            return v, 1, {"sum": v.sum()}

        z, count, sums = dh.cond(x[0] > 0, positive, lambda v: (v * 2, 2, {"sum": 0}), x)
        z[1] = 7
        return z, count, sums["sum"], dh.cond(x[2], lambda: x[1:], lambda: y[:-1]) * 1

    calls = [lambda seed=seed: (vector(400, seed), vector(400)) for seed in range(4)]
    assert_same_values(choose, *calls)
    assert_same_values(choose, *calls, dynamic=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse):
    def filtered(xs, weights):
        def step(state, row):
            x, w = row
            state += x * w
            x[0] = 0
            return state, [state, state.sum() > 0]

        return dh.scan(step, np.zeros(3), (xs, weights), reverse=reverse)

    assert_matches_eager(filtered, lambda: (vector((5, 3)), vector(5)))
    assert_matches_eager(filtered, lambda: (vector((0, 3)), vector(0)))
    calls = [lambda n=n: (vector((n, 3)), vector(n)) for n in (4, 7, 2)]
    assert_same_values(filtered, *calls, dynamic=True)
    assert_matches_eager(lambda x: dh.scan(lambda c, _: (c * 2, c), x, length=3), lambda: (1.5,))


def test_checks_run_only_where_the_program_does():
    @dh.jit
    def pick(x, i, n):
        total = dh.cond(i[0] < len(x), lambda: x[i[0]], lambda: 0.0)
        return dh.fori_loop(0, n, lambda j, t: t + x[j] + x[j : j + 2].sum(), total)

    x = np.arange(4.0)
    assert pick(x, np.array([9]), 3) == 12
    assert pick(x, np.array([1]), 4) == 19
    with pytest.raises(IndexError, match=r"(?s)index 4 is out of bounds.*dh.fori_loop\(0, n"):
        pick(x, np.array([1]), 5)
    with pytest.raises(IndexError, match=r"(?s)index -9 is out of bounds.*dh.cond"):
        pick(x, np.array([-9]), 0)


def test_small_writes_copy_nothing_whole():
    def swap_rows(a, n):
        def body(i, a):
            saved = a[i].copy()
            dh.cond(saved[0] > 0, lambda: a[i + 1].fill(0), lambda: None)
            a[i] = a[0]
            a[0] = saved
            return a

        dh.fori_loop(0, n, body, a)

    # Were the array copied on each trip, this would move terabytes.
    for dynamic in (False, True):
        a = np.zeros((200_001, 64))
        a[:, 1] = np.arange(len(a))
        dh.jit(swap_rows, dynamic=dynamic)(a, len(a) - 1)
        assert a[:4, 1].tolist() == [199_999, 0, 1, 2]


def loop(body, init=0):
    return dh.fori_loop(0, 3, lambda _, carry: body(carry), init)


def assigns_outer_variable(x):
    count = 0

    def body(_):
        nonlocal count
        count += 1

    loop(body, None)


def sets_attribute(x):
    state = SimpleNamespace()

    def body(_):
        state.last = x

    loop(body, None)


def sets_item(x):
    state = {"x": x}

    def body(_):
        state["x"] = state["x"] + 1

    loop(body, None)


def sets_global(x):
    def body(_):
        global TABLE
        TABLE = x

    loop(body, None)


def appends(x):
    log = []
    dh.cond(x[0] > 0, lambda: log.append(x), lambda: None)


def advances(x):
    numbers = iter([1, 2, 3])
    loop(lambda carry: carry + next(numbers))


def writes_to_twins(x):
    def twice(pair):
        return ((pair[0] + 1)[::-1],) * 2

    first, _ = loop(twice, (x, x))
    first[0] = 0


def swallows(x):
    try:
        dh.cond(x[0] > 0, lambda: x[99], lambda: x[0])
    except IndexError:
        return x


def nests_deeply(x, depth=100):
    return dh.cond(x[0] > 0, lambda: nests_deeply(x, depth - 1), lambda: x) if depth else x


HISTORY = []
REFUSALS = [
    (lambda x: loop(lambda v: v[1:], x), r"float64\[4\] going into the body, but float64\[3\]"),
    (lambda x: loop(lambda c: (c[0] > 0,), (x,)), r"carry\[0\] is float64\[4\].*bool\[4\]"),
    (lambda x: loop(lambda c: c * 0.5, np.int32(1)), r"int32\[\].*float64\[\]"),
    (lambda x: loop(lambda c: c[0], (x, x)), r"\(\*, \*\) going into the body, but \*"),
    (lambda x: dh.cond(x[0], lambda: x, lambda: x[:2]), r"float64\[4\] if.*float64\[2\] if not"),
    (lambda x: dh.cond(x[0], lambda: x, lambda: None), r"float64\[4\] if.*None if not"),
    (lambda x: dh.cond(x, lambda: 1, lambda: 2), "truth value"),
    (lambda x: dh.fori_loop(0, x[0], max, 0), "cannot be interpreted as an integer"),
    (lambda x: dh.scan(max, 0, (x, x[1:])), r"lengths \[4, 3\]"),
    (lambda x: dh.scan(lambda c, y: y, 0, x), r"must give \(carry, y\)"),
    (lambda x: loop(lambda c: c + np.random.normal()), "would draw just once"),
    (lambda x: loop(lambda _: HISTORY.append(x), None), "cannot change HISTORY"),
    (lambda x: sorted(x), "as a Python bool"),
    (lambda x: range(x.argmax()), "outside a `for`"),
    (assigns_outer_variable, r"outer variable `count`.*count \+= 1"),
    (sets_attribute, r"attribute `last`.*state.last = x"),
    (sets_item, r"outer dict.*state\[\"x\"\] ="),
    (sets_global, r"cannot change TABLE.*TABLE = x"),
    (appends, r"outer list.*log.append"),
    (advances, r"outer iterator.*next"),
    (writes_to_twins, r"a view of it leaves.*first\[0\] = 0"),
    (swallows, "index 99"),
    (nests_deeply, "more than 32 deep"),
]


@pytest.mark.parametrize(("function", "message"), REFUSALS, ids=[row[1] for row in REFUSALS])
def test_refusal(function, message):
    with pytest.raises((dh.Error, TypeError, IndexError), match=f"(?s){message}") as raised:
        dh.trace(function, np.ones(4))
    assert "test_control_flow.py:" in str(raised.value)


def test_a_loop_that_is_headed_past_the_limit_is_refused_early(monkeypatch):
    monkeypatch.setattr("downhaul.flow.rows._SAMPLED_OPS", 500)

    def unrolled(x):
        seen = []
        for _ in range(10**9):
            seen.append(np.linalg.inv(x))

    with pytest.raises(dh.UnsupportedError, match=r"(?s)for _ in range.*is unrolled: `seen`"):
        dh.trace(unrolled, np.eye(4))


def test_outside_a_body_a_slice_is_clipped():
    calls = [lambda k=k: (vector(6), np.array([k])) for k in (1, 4, -2)]
    assert_same_values(lambda x, k: x[(i := k[0]) : i + 4] * 2, *calls)


def _written_row_by_row(x):
    def body(i, total):
        x[i] += i
        return total

    return dh.fori_loop(0, len(x), body, np.float64(0))


@pytest.mark.parametrize(
    "loop",
    [
        lambda x: dh.fori_loop(0, len(x), lambda i, total: total + x[i], np.float64(0)),
        lambda x: dh.scan(lambda total, row: (total + row, total * row), np.float64(0), x)[1].sum(),
        _written_row_by_row,
    ],
)
def test_a_loop_over_an_axis_that_turns_out_empty(loop):
    assert dh.export(loop, (np.ones(30),), dynamic=True)(np.ones(0)) == 0
    assert dh.jit(lambda x: loop(x) + np.ones(0) @ x, dynamic=True)(np.ones(0)) == 0


def test_a_body_may_change_its_own_objects():
    def body(state):
        parts = [state["x"]]
        parts.append(parts[0] * 2)
        state["x"] = sum(iter(parts))
        return state

    assert_matches_eager(lambda x: loop(body, {"x": x})["x"], lambda: (vector(4),))


def random_program(seed):
    """Loops and branches that write, swap, replace and hand on three arrays."""
    choose, numbers = random.Random(seed), iter(range(1000))

    def statements(depth, index):
        for _ in range(choose.randint(1, 3)):
            p, q, r = (choose.choice("abc") for _ in range(3))
            kind, name = choose.randrange(11 if depth else 7), f"f{next(numbers)}"
            simple = [
                f"{p} = ({q} + 2 * {r} + {index}) % 17",
                f"{p}[{index}] = {q}[{index} + 1] + 1",
                f"{p}[1:-1] = ({q}[:-2] + {r}[2:]) % 13",
                f"{p}, {q} = {q}, {p}",
                f"{p} += {choose.choice('xy')}[::-1] % 3",
                f"{choose.choice('xy')}[{index}:{index} + 2] = {p}[3:5]",
                f"{p} = {choose.choice(['x', 'y', q + '[::-1].copy()'])}",
            ]
            if kind < len(simple):
                yield simple[kind]
                continue
            for suffix in "t" if kind < 10 else "tf":
                yield f"def {name}{suffix}(i, state):\n    a, b, c = state"
                for line in statements(depth - 1, "i"):
                    yield "    " + line.replace("\n", "\n    ")
                yield "    return a, b, c"
            if kind == 10:
                yield f"a, b, c = dh.cond({p}[2] % 2, {name}t, {name}f, {index}, (a, b, c))"
            elif kind == 9:
                step = f"lambda s: (s[0] + 1, {name}t(*s))"
                yield f"_, (a, b, c) = dh.while_loop(lambda s: s[0] < n, {step}, (0, (a, b, c)))"
            else:
                count = choose.choice(["n", "n", "2", index])
                yield f"a, b, c = dh.fori_loop(0, {count}, {name}t, (a, b, c))"

    lines = ["a, b, c = x, y * 1, z", *statements(2, "1"), *statements(2, "0"), "return a, b, c"]
    return "def program(x, y, z, n):\n    " + "\n".join(lines).replace("\n", "\n    ")


def check_random_program(seed, target="cpu"):
    """False if it is refused."""
    source, namespace = random_program(seed), {"dh": dh}
    exec(source, namespace)
    size = (9, 300)[seed % 2]
    calls = [lambda n=n: (*(vector(size, n + k) for k in range(3)), n) for n in range(4)]
    try:
        options = {"dynamic": seed % 3 == 0, "target": target}
        assert_same_values(namespace["program"], *calls, compiles=None, **options)
    except dh.UnsupportedError as error:
        assert "known only at run time" in str(error), source
        return False
    except AssertionError as error:
        raise AssertionError(source) from error
    return True


def test_random_programs():
    assert sum(map(check_random_program, range(24))) >= 16
