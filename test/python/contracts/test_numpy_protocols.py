"""Objects that take part in NumPy's dispatch get what NumPy gives them, or are refused."""

import enum

import numpy as np
import pytest

import downhaul as dh


def ramp(dtype=float):
    return np.arange(1, 4).astype(dtype)


class Converts:
    def __init__(self):
        self.values = ramp()

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __radd__(self, other):
        return "its own sum"


class Outranks(Converts):
    __array_priority__ = 10


class OptsOut(Converts):
    __array_ufunc__ = None


class Overrides(Converts):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return ufunc.__name__, method, len(inputs), *kwargs, self.values * 2

    def __array_function__(self, function, types, args, kwargs):
        return function.__name__, self.values * 3


class MixesIn(np.lib.mixins.NDArrayOperatorsMixin, Overrides):
    pass


class Declines(Converts):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented

    __array_function__ = __array_ufunc__


class HasMethods(Converts):
    def sum(self, axis=None, out=None):
        return "summed", axis, self.values * 4

    def reshape(self, shape, order="C"):
        return "reshaped", shape


class Wraps(Converts):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return "wrapped"


def add_in_place(x, y):
    x += y
    return x


USES = {
    "operator": lambda x, y: x + y,
    "operator that it lacks": lambda x, y: x * y,
    "its own operator": lambda x, y: y - x,
    "operator of a scalar": lambda x, y: x[0] + y,
    "in place": add_in_place,
    "ufunc": lambda x, y: np.add(x, y),
    "method of a ufunc": lambda x, y: np.add.reduce(y),
    "destination": lambda x, y: np.add(x, x, out=y),
    "in a list": lambda x, y: np.concatenate([x, y]),
    "reduction": lambda x, y: np.sum(y, axis=0),
    "reshape": lambda x, y: np.reshape(y, (3, 1)),
}


def outcome(function, *args):
    try:
        return repr(function(*args))
    except (TypeError, dh.UnsupportedError):
        return "an error"


@pytest.mark.parametrize(
    "kind", [Converts, Outranks, OptsOut, Overrides, MixesIn, Declines, HasMethods]
)
def test_dispatch_is_numpys(kind):
    eager, compiled = (
        {name: outcome(wrap(use), ramp(), kind()) for name, use in USES.items()}
        for wrap in (lambda use: use, dh.jit)
    )
    assert compiled == eager


def test_what_an_override_reads_is_never_stale():
    f, y = dh.jit(lambda x, y: (x + y)[-1]), Overrides()
    f(ramp(), y)
    y.values = -ramp()
    assert f(ramp(), y).tolist() == [-2, -4, -6]


@pytest.mark.parametrize("use", ["operator", "ufunc", "reduction", "reshape"])
def test_wrapping_a_result_is_refused(use):
    with pytest.raises(dh.UnsupportedError, match=r"Wraps\.__array_wrap__"):
        dh.jit(USES[use])(ramp(), Wraps())


class Level(enum.IntEnum):
    HIGH = 2


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_only_pythons_own_numbers_are_weak(dtype):
    def f(x, y):
        return x + y, x[0] * y, np.where(x > 1, x, y), np.result_type(x, y)

    for y in 2, 2.0, True, Level.HIGH, np.float64(2), np.array(2):
        assert repr(dh.jit(f)(ramp(dtype), y)) == repr(f(ramp(dtype), y))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64, np.float64])
def test_destination_of_a_position(dtype):
    def f(x):
        return np.argmax(x, out=np.zeros((), dtype))

    assert outcome(dh.jit(f), ramp()) == outcome(f, ramp())


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ma.array(ramp(), mask=[0, 1, 0]), "is a MaskedArray"),
        (ramp().view(np.recarray), "is a recarray"),
        (ramp(">f8"), "non-native byte order"),
        (np.zeros(3, "f8,i4")["f0"], "unaligned"),
    ],
)
def test_code_for_a_plain_array_does_not_serve_another_kind(array, cause):
    f = dh.jit(lambda x: x * 2)
    f(ramp())
    with pytest.raises(dh.UnsupportedError, match=cause):
        f(array)


def test_any_byte_but_zero_is_true():
    def f(x):
        return x.sum(), ~x, x ^ x[::-1], x.astype(np.int32), np.argmax(x)

    x = np.array([0, 1, 2, 128], np.uint8).view(bool)
    assert repr(dh.jit(f)(x)) == repr(f(x))
