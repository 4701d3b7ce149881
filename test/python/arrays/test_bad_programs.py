"""Bad programs raise what eager raises, or a refusal, and name the user's line."""

import threading
import traceback

import numpy as np
import pytest
from eager import run_eagerly
from samples import program

import downhaul as dh

# Eager raises the same type.
MISTAKES = [
    ("a + u", dh.ShapeError, r"add: cannot broadcast float64\[5,7\] with float64\[5\]"),
    ("a @ b", dh.ShapeError, r"cannot contract float64\[5,7\] with float32\[5,7\]: 7 != 5"),
    ("a @ 2", dh.ShapeError, "a scalar has no axis"),
    ("np.arange(3, dtype=bool)", TypeError, "at most two"),
    ("np.gradient(mask[:1], axis=0)", dh.ShapeError, "needs 2 elements"),
    ("np.add(u, v, out=mask)", TypeError, "cannot cast float64 to bool"),
    ("np.dot(u, v)", dh.ShapeError, "5 != 7"),
    ("a.reshape(4, -1)", dh.ShapeError, r"cannot give float64\[5,7\] the shape \(4, -1\)"),
    ("a.reshape(-1, -1)", dh.ShapeError, "only one size"),
    ("fortran.reshape(-1, copy=False)", ValueError, "unable to avoid a copy"),
    ("np.concatenate([a, c])", dh.ShapeError, "cannot join"),
    ("np.concatenate([])", ValueError, "at least one"),
    ("np.stack([u, v])", dh.ShapeError, "cannot stack"),
    ("np.split(v, 2)", dh.ShapeError, "equal parts"),
    ("np.array([u, v])", dh.ShapeError, "inhomogeneous"),
    ("np.zeros(-1)", dh.ShapeError, "negative dimensions"),
    ("np.zeros((2**40, 2**40))", dh.ShapeError, "too big"),
    ("np.zeros(2.5)", TypeError, "integer"),
    ("np.broadcast_to(a, 7)", dh.ShapeError, "cannot broadcast"),
    ("a.squeeze(0)", dh.ShapeError, "does not have size 1"),
    ("a.transpose(0, 0)", ValueError, "repeated axis"),
    ("a.sum(2)", np.exceptions.AxisError, "axis 2 is out of bounds"),
    ("empty.max(0)", ValueError, "no identity"),
    ("v[:] = u; ()", dh.ShapeError, r"cannot broadcast float64\[5\] into shape \(7,\)"),
    ("v[0] = u; ()", dh.ShapeError, "cannot set one element"),
    ("v += a; ()", dh.ShapeError, "cannot write"),
    ("a.sum(0, out=u)", dh.ShapeError, "cannot write"),
    ("i += 0.5; ()", TypeError, "cannot cast float64 to int32"),
    ("i /= 2; ()", TypeError, "cannot cast"),
    ("np.copyto(i, a)", TypeError, "cannot cast"),
    ("a & a", TypeError, "bitwise_and"),
    ("mask - mask", TypeError, "boolean subtract"),
    ("np.add(z, z, out=single)", TypeError, "must be an array"),
    ("len(z)", TypeError, "unsized"),
    ("frozen[0] = 1; ()", ValueError, "read-only"),
    ("stretched += 1; ()", ValueError, "read-only"),
    ("np.broadcast_to(v, (2, 7))[0][:] = 1; ()", ValueError, "read-only"),
    ("np.diagonal(a)[0] = 1; ()", ValueError, "read-only"),
    ("i + 2**31", OverflowError, "out of bounds for int32"),
    ("i * (n + 2**31)", OverflowError, "out of bounds for int32"),
    ("i[0] = 2**40; ()", OverflowError, "out of bounds for int32"),
    ("j + 2**63", OverflowError, "too large"),
    ("i ** -1", ValueError, "negative integer powers"),
    ("a[5]", IndexError, "index 5 is out of bounds for axis 0 with size 5"),
    ("a[0, minus - 5]", IndexError, "index -8 is out of bounds for axis 1 with size 7"),
    ("a[0, 0, 0]", IndexError, "too many indices"),
    ("a[..., ...]", IndexError, "single ellipsis"),
    ("a[1.0]", IndexError, "valid indices"),
    ("a[v]", IndexError, "valid indices"),
    ("a[ids, ids32]", IndexError, "cannot broadcast the indices"),
    ("empty[ids]", IndexError, "size 0"),
    ("v[flags] = 0; ()", IndexError, "does not match"),
    ("a[::0]", ValueError, "step cannot be zero"),
    ("1 if a else 0", ValueError, "ambiguous"),
    # These show only when the compiled code runs.
    ("c[:, ids]", IndexError, "index -4 is out of bounds for axis 1 with size 3"),
    ("u[count + 2]", IndexError, "index 5 is out of bounds for axis 0 with size 5"),
    ("u[[0, 9]] = 1; ()", IndexError, "index 9 is out of bounds"),
    ("np.take(u, j); ()", IndexError, "out of bounds"),
    ("i[0, 0] = j[0, 0] + 2**40; ()", OverflowError, "out of bounds for int32"),
    ("u8[u8 > 1] = float(abs(z)) + 300; ()", OverflowError, "out of bounds for uint8"),
    ("u8.put([0], float(abs(z)) + 300); ()", OverflowError, "out of bounds for uint8"),
    ("i8.fill(abs(z) + 300); ()", OverflowError, "out of bounds for int8"),
    ("u[0] @ u[1]", TypeError, "unsupported operand"),
    ("u[0] @ u", ValueError, "a scalar has no axis"),
    ("i[0] = f64[11]; ()", ValueError, "NaN"),
    ("j ** i", ValueError, "negative integer powers"),
    ("1 / float(f64[0])", ZeroDivisionError, "division by zero"),
    ("int(f64[11])", ValueError, "NaN"),
]

# Eager runs these.
REFUSALS = [
    ("np.linalg.eigvals(square)", dh.UnsupportedError, "np.linalg.eigvals is not supported"),
    ("np.hanning(5)", dh.UnsupportedError, "np.hanning is not supported"),
    ("np.i0(v)", dh.UnsupportedError, "np.i0 is not supported"),
    ("np.add.reduceat(v, [0, 2])", dh.UnsupportedError, "np.add.reduceat is not supported"),
    ("v.tobytes()", dh.UnsupportedError, "ndarray.tobytes is not supported"),
    ("v.ctypes", dh.UnsupportedError, "ndarray.ctypes is not supported"),
    ("np.exp(v, subok=False)", dh.UnsupportedError, "np.exp: the argument `subok`"),
    ("np.fill_diagonal(c, 0, True)", dh.UnsupportedError, "only 2 arguments"),
    ("v.astype(np.longdouble)", dh.UnsupportedError, "dtype float128"),
    ("np.array(['a'])", dh.UnsupportedError, "dtype <U1"),
    ("1 if v[0] > 0 else None", dh.TraceError, "one side of this branch"),
    ("t = np.arange(3); s = t[1:]; t += 1; a.sum(s[0] - 2)", dh.TraceError, "a size"),
    ("np.arange(v[0])", dh.TraceError, "the size of a range"),
]


def assert_raises_at_its_line(source, kind, message):
    case = program(source)
    with pytest.raises(kind, match=message) as caught:
        dh.jit(case.function)(*case.arguments())
    assert f"<string>:{2 + source.removesuffix('; ()').count(';')}" in str(caught.value)


@pytest.mark.parametrize(("source", "kind", "message"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_mistake(source, kind, message):
    case = program(source)
    with pytest.raises(ValueError if kind is dh.ShapeError else kind):
        run_eagerly(case.function, *case.arguments())
    assert_raises_at_its_line(source, kind, message)


@pytest.mark.parametrize(("source", "kind", "message"), REFUSALS, ids=[r[0] for r in REFUSALS])
def test_refusal(source, kind, message):
    case = program(source)
    run_eagerly(case.function, *case.arguments())
    assert_raises_at_its_line(source, kind, message)


def test_the_form_of_a_message():
    def forward(h, w):
        return h @ w

    with pytest.raises(dh.ShapeError) as caught:
        dh.jit(forward)(np.ones((50, 1000), np.float32), np.ones((100, 10), np.float32))
    assert traceback.format_exception_only(caught.value) == [
        "downhaul.ShapeError: matmul: cannot contract float32[50,1000] with float32[100,10]: "
        "1000 != 100\n"
        f"  test_bad_programs.py:{forward.__code__.co_firstlineno + 1} in forward\n"
        "    return h @ w\n"
    ]


def test_too_many_axes():
    assert_raises_at_its_line("a[(None,) * 70] + 1", dh.ShapeError, "at most 64 axes")


def test_indices_are_checked_on_each_call():
    pick, x = dh.jit(lambda x, i: x[i]), np.arange(5.0)
    assert pick(x, np.array([4, -5])).tolist() == [4, 0]
    for bad in ([5], [0, 5], [-6, 0]):
        with pytest.raises(IndexError, match="out of bounds for axis 0 with size 5"):
            pick(x, np.array(bad))


def test_a_python_int_is_checked_on_each_call():
    add, i = dh.jit(lambda i, n: i + n), np.zeros(1, np.int32)
    assert add(i, 2**31 - 1).item() == 2**31 - 1
    with pytest.raises(OverflowError):
        add(i, 2**31)


def test_an_array_whose_elements_overlap_is_not_written():
    windows = np.lib.stride_tricks.as_strided(np.zeros(4), (3, 2), (8, 8))
    with pytest.raises(dh.UnsupportedError, match="overlap"):
        dh.jit(lambda a: np.negative(a, out=a))(windows)


class Leak(Exception):
    """Carries a traced array out of its trace."""


def leaked_array():
    def leak(x):
        raise Leak(x + 1)

    with pytest.raises(Leak) as caught:
        dh.jit(leak)(np.ones(2))
    return caught.value.args[0]


def test_a_traced_array_is_useless_after_its_trace():
    leaked = leaked_array()
    with pytest.raises(dh.TraceError, match=r"outside the call that made it(.|\n)*leaked \* 2"):
        leaked * 2
    with pytest.raises(dh.TraceError, match="no contents"):
        np.asarray(leaked)


def test_threads_trace_apart():
    results = {}

    def work(steps):
        def count(x):
            for _ in range(steps):
                x = x + 1
            return x

        results[steps] = dh.jit(count)(np.zeros(1)).item()

    threads = [threading.Thread(target=work, args=(steps,)) for steps in (200, 300)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {200: 200, 300: 300}


def test_a_scalar_is_no_matrix():
    with pytest.raises(AttributeError, match="no attribute 'mT'"):
        dh.jit(lambda a: a.sum().mT)(np.ones(3))
