import gc
import signal
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import FOR_EVER, address_space, ctrl_c, signalled, spin, written_out

import downhaul as dh
from downhaul import _native

X = np.ones(4)


def counting(x, trips):
    count = np.int64(0)
    while count < trips:
        count += 1 + (count % 3 == x[0])
    return count


def standing_still(x, trips):
    total, stride = 0.0, int(x[0]) - 1
    for i in range(trips):
        total += x[i * stride]
    return total


def nest(x, trips):
    total = 0.0
    for _ in range(trips):
        for i in range(trips % 7):
            for j in range(len(x)):
                total += x[j] * i
    return total


def products(x, trips):
    matrix = np.outer(np.tile(x, 8), np.tile(x, 8)) / 32
    return dh.fori_loop(0, trips, lambda _, y: y @ matrix, matrix)


def kernels(x, trips):
    start = 0, np.tile(x, 99)
    return dh.while_loop(lambda s: s[0] < trips, lambda s: (s[0] + 1, np.sin(s[1])), start)[1]


def scanned(x, trips):
    def step(carry, _):
        return dh.fori_loop(0, trips, lambda i, y: np.cos(y), carry), None

    return dh.scan(step, x[0], x)[0]


def drawing(x, trips):
    return dh.fori_loop(0, trips, lambda _, y: y + (dh.random.random(4) > 1), x)


def shared_rows(x, trips):
    """Only the last row is long, and the caller's thread starts with the first."""
    out = np.zeros(4096)
    for row in range(len(out)):
        value, left = x[0], trips * (row == len(out) - 1) + 50
        while left > 0:
            value, left = value * 0.5 + 1, left - 1
        out[row] = value
    return out


@pytest.fixture
def two_threads():
    earlier = _native.thread_count()
    dh.set_num_threads(2)
    yield
    dh.set_num_threads(earlier)


@pytest.mark.parametrize(
    "function",
    [spin, counting, standing_still, nest, products, kernels, scanned, drawing, shared_rows],
)
def test_a_loop_stops_and_works_afterwards(function, two_threads):
    compiled, few = dh.jit(function), np.array(5)
    compiled(X, few)
    with pytest.raises(KeyboardInterrupt) as caught, ctrl_c():
        compiled(X, np.array(FOR_EVER))
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}
    np.testing.assert_allclose(compiled(X, few), function(X, few))


def test_the_nest_is_one_that_threads_share():
    assert "dhRunNest" in dh.trace(shared_rows, X, np.array(5)).compile().stages["llvm"]


def test_a_loop_in_strips_makes_every_trip():
    def digits(trips):
        total = np.int64(0)
        for i in range(trips):
            total += i * i % 7
        return total

    compiled = dh.jit(digits)
    for trips in np.array([-3, 0, 1, 1_000_003]):
        assert compiled(trips) == (np.arange(trips) ** 2 % 7).sum()


def test_an_interrupted_call_frees_what_it_held():
    compiled = dh.jit(lambda x, n: dh.fori_loop(0, n, lambda _, y: y[::-1] + 1, np.tile(x, 2**22)))
    compiled(X, np.array(0))
    dh.empty_cache()
    before = address_space()
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        compiled(X, np.array(FOR_EVER))
    dh.empty_cache()
    assert address_space() - before < 2**26


def test_a_call_goes_on_until_a_handler_raises():
    compiled, seen = dh.jit(spin), []
    compiled(X, np.array(1))

    def handler(number, frame):
        seen.append(compiled(X, np.array(1)))
        if len(seen) == 2:
            raise TimeoutError("too long")

    with pytest.raises(TimeoutError, match="too long"), signalled(handler, every=0.01):
        compiled(X, np.array(FOR_EVER))
    assert seen[:2] == [1.5, 1.5]


def test_the_calls_of_other_threads_go_on():
    compiled = dh.jit(spin)
    compiled(X, np.array(1))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(compiled, X, np.array(10**8))
        with pytest.raises(KeyboardInterrupt), ctrl_c():
            compiled(X, np.array(FOR_EVER))
        assert other.result() == 2


signals_seen = 0


def test_a_handler_is_no_part_of_the_trace_that_it_interrupts():
    def handler(*arguments):
        global signals_seen
        signals_seen += 1

    program = written_out(100)
    with signalled(handler, 0.001, 0.001):
        graph = dh.trace(program, X)
    assert signals_seen > 0
    assert [each.name for each in graph.inputs] == ["x"]


def time_out(number, frame):
    raise TimeoutError


@pytest.mark.parametrize(
    ("handler", "error"),
    [(signal.default_int_handler, KeyboardInterrupt), (time_out, TimeoutError)],
)
def test_a_trace_stops_though_the_function_catches_everything(handler, error):
    def patient(x, trips):
        try:
            names = []
            while len(names) != trips:
                names.append("")
        except BaseException:
            return x
        return x + 1

    compiled = dh.jit(patient, static_argnums=1)
    compiled(X, 1)
    with pytest.raises(error), signalled(handler, 0.05):
        compiled(X, -1)
    assert gc.isenabled()
    np.testing.assert_array_equal(compiled(X, 2), X + 1)


def test_a_compile_stops_and_can_be_done_again():
    program = written_out(60)
    graph, compiles = dh.trace(program, X), dh.stats()["compiles"]
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        graph.compile()
    assert dh.stats()["compiles"] == compiles
    np.testing.assert_allclose(graph.compile()(X), program(X))
