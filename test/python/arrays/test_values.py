"""Values and dtypes that are easy to get wrong."""

import numpy as np
import pytest

import downhaul as dh

INF, NAN = np.inf, np.nan


def test_equal_constants_of_different_types_stay_apart():
    whole, real = dh.jit(lambda i: (i * 3, i * 3.0))(np.ones(2, np.int32))
    assert (whole.dtype, real.dtype) == (np.int32, np.float64)


def test_zeros_of_different_signs_stay_apart():
    results = dh.jit(lambda x: (1 / (x * 0.0), 1 / (x * -0.0)))(np.ones(1))
    assert [result.item() for result in results] == [INF, -INF]


def test_integer_division_never_traps():
    result = dh.jit(lambda a, b: a // b)(np.int32([-(2**31), 5]), np.int32([-1, 0]))
    assert result.tolist() == [-(2**31), 0]


def test_remainder_has_the_sign_of_the_divisor():
    assert dh.jit(lambda a, b: a % b)(np.array([-7, 7]), np.array([3, -3])).tolist() == [2, -2]


def test_nan_is_the_maximum():
    position, value = dh.jit(lambda x: (np.argmax(x), np.max(x)))(np.array([1, NAN, 3, NAN]))
    assert position == 1
    assert np.isnan(value)


def test_tanh_and_exp_saturate():
    f = dh.jit(lambda x, y: (np.tanh(x), np.exp(y)))
    results = f(np.float32([-1e4, 50, INF]), np.float32([-200, 89]))
    assert [result.tolist() for result in results] == [[-1, 1, 1], [0, INF]]


def test_repeated_indices():
    @dh.jit
    def f(x, y):
        x[[0, 0, 1]] += 1
        np.add.at(y, [0, 0, 1], 1)

    x, y = np.zeros(2), np.zeros(2)
    f(x, y)
    assert (x.tolist(), y.tolist()) == ([1, 1], [2, 1])


@pytest.mark.parametrize(
    ("ufunc", "start", "operand"),
    [
        (np.multiply, np.float16(1e-3), np.float32(1e5)),
        (np.add, np.float16(-6e4), np.float32(1e5)),
        (np.subtract, np.float16(6e4), 100_000),
        (np.multiply, np.float32(1e-30), 1e50),
        (np.multiply, np.float32(1e30), 1e-50),
    ],
)
def test_at_with_an_operand_that_the_target_cannot_hold(ufunc, start, operand):
    def f(x, y):
        ufunc.at(x, [0, 2], y)
        ufunc.at(x, [1], operand)
        return x

    expected = f(np.full(4, start), np.full(2, operand))
    assert np.isfinite(expected).all() and expected.all()
    assert dh.jit(f)(np.full(4, start), np.full(2, operand)).tolist() == expected.tolist()


@pytest.mark.parametrize("ufunc", [np.multiply, np.add, np.subtract])
def test_at_with_a_wider_operand_and_a_batched_mask(ufunc):
    def f(x, y):
        ufunc.at(x, x < 1, y[x < 1])
        return x

    x, y = np.float16([[1e-3, 2], [3, -6e4]]), np.float32([[6e4, 1], [1, 0.3]])
    if ufunc is np.multiply:
        y[0, 0] = 1e5
    assert dh.jit(dh.vmap(f))(x.copy(), y).tolist() == f(x.copy(), y).tolist()


@pytest.mark.parametrize("function", [np.count_nonzero, np.nanmean, np.nanvar, np.nanstd])
def test_a_scalar_has_the_axis_0_in_what_numpy_sums(function):
    def f(x):
        return function(x, axis=0), function(x, axis=-1)

    assert dh.jit(f)(np.array(3.0)) == f(np.array(3.0))
    with pytest.raises(np.exceptions.AxisError):
        dh.jit(lambda x: function(x, axis=1))(np.array(3.0))


@pytest.mark.parametrize("dynamic", [False, True])
def test_argmax_of_an_empty_array(dynamic):
    rows = dh.jit(lambda x: np.argmax(x, axis=1).reshape(-1), dynamic=dynamic)
    columns = dh.jit(lambda x: np.argmax(x, axis=0), dynamic=dynamic)
    assert (rows(np.eye(2, 3)).tolist(), columns(np.eye(2, 3)).tolist()) == ([0, 1], [0, 1, 0])
    result = rows(np.zeros((0, 3)))
    assert (result.shape, result.dtype) == ((0,), np.int64)
    with pytest.raises(ValueError, match="empty sequence"):
        columns(np.zeros((0, 3)))


@pytest.mark.parametrize("dynamic", [False, None, True])
def test_each_pair_of_lengths_broadcasts_in_its_own_way(dynamic):
    add = dh.jit(lambda x, y: x + y, dynamic=dynamic)
    for sizes in [(4, 4), (4, 1), (1, 4)]:
        x, y = (np.arange(1.0, size + 1) for size in sizes)
        assert add(x, y).tolist() == (x + y).tolist()
    with pytest.raises(ValueError, match="cannot broadcast"):
        add(np.ones(4), np.ones(3))


def test_a_python_number_is_a_run_time_value():
    scale, before = dh.jit(lambda x, s: x * s), dh.stats()["compiles"]
    assert [scale(np.ones(1), s).item() for s in (0.5, 0.25)] == [0.5, 0.25]
    assert dh.stats()["compiles"] == before + 1


def test_a_python_number_promotes_by_its_type():
    add = dh.jit(lambda i, s: i + s)
    dtypes = [add(np.ones(2, np.int32), s).dtype for s in (1, 1.0, True)]
    assert dtypes == [np.int32, np.float64, np.int32]


def test_a_size_computed_by_numpy_follows_its_arguments():
    steps = dh.jit(lambda total, step: np.ones(int(np.ceil(total / step))))
    assert [len(steps(1.0, step)) for step in (0.5, 0.3, 0.5)] == [2, 4, 2]


def test_a_long_float32_sum_is_as_accurate_as_eager():
    x = np.full(1 << 22, 0.1, np.float32)
    exact = x.sum(dtype=np.float64)
    assert abs(dh.jit(np.sum)(x) - exact) <= max(abs(x.sum() - exact), 4e-7 * exact)
