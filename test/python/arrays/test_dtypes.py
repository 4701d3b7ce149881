"""Every ufunc and every conversion on the special values of each dtype, against eager."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from eager import assert_matches_eager, run_eagerly
from samples import SPECIAL

import downhaul as dh
from downhaul.numpy import registry

NAMES = "int8 int16 int64 uint8 uint16 uint32 uint64 float16 float64 complex64 complex128"
DTYPES = [*map(np.dtype, NAMES.split()), np.dtype(ml_dtypes.bfloat16)]
UFUNCS = [key for key in registry.FUNCTIONS if isinstance(key, np.ufunc) and not key.signature]


def special_values(dtype, few=False):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        whole = [0, 1, -1, 2, -3, 7, 8, 15, 16, 31, 64, 100, limits.max // 2 + 1, limits.max]
        return np.array([n % 2**64 for n in (*whole, limits.min)], np.uint64).astype(dtype)
    limits = ml_dtypes.finfo(dtype)
    reals = [*SPECIAL, float(limits.max) / 1.5, -3 * float(limits.smallest_subnormal)]
    if dtype.kind != "c":
        return np.array([*reals, limits.max, limits.smallest_normal]).astype(dtype)
    parts = [0.0, -0.0, 1, -2.5, 0.5, np.inf, np.nan] if few else [*reals, 1e-20, 88.9, -710]
    return np.array([complex(x, y) for x in parts for y in parts], dtype)


def differs(actual, wanted, slack=0):
    """Where two arrays differ by more than rounding, or in a NaN, an infinity or a zero's sign."""
    if wanted.dtype.kind in "biu":
        return actual != wanted
    limits = ml_dtypes.finfo(wanted.dtype)
    units = 1 if wanted.itemsize == 2 else 16
    actual, wanted = actual.astype(complex), wanted.astype(complex)
    size = np.maximum(*(np.where(np.isfinite(x), abs(x), 0) for x in (wanted.real, wanted.imag)))
    error = units * (float(limits.eps) * (size + slack) + float(limits.smallest_subnormal))
    # C leaves the sign of one part open where the other is a NaN.
    has_open_sign = np.isnan(wanted)

    def agree(x, y):
        is_same = (x == y) & (np.signbit(x) == np.signbit(y)) | np.isnan(x) & np.isnan(y)
        return is_same | (x != y) & (abs(x - y) <= error) | has_open_sign & (abs(x) == abs(y))

    return ~(agree(actual.real, wanted.real) & agree(actual.imag, wanted.imag))


def operands_of(ufunc, dtype):
    values = special_values(dtype, few=ufunc.nin == 2)
    if ufunc is np.ldexp:
        return values[:, None], np.array([0, 1, -20, -140, 200, -1070, 1030, 2**40, -(2**63)])
    if ufunc is np.power and dtype.kind == "i":
        return values[:, None], values[values >= 0]
    return (values,) if ufunc.nin == 1 else (values[:, None], values)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ufuncs(dtype):
    cases, expected = [], []
    for ufunc in UFUNCS:
        operands = operands_of(ufunc, dtype)
        try:
            expected.append(run_eagerly(ufunc, *operands))
        except TypeError:
            with pytest.raises(TypeError):
                dh.trace(ufunc, *operands)
            continue
        cases.append((ufunc, operands))

    results = dh.jit(lambda cases: [ufunc(*operands) for ufunc, operands in cases])(cases)
    failures = []
    for (ufunc, operands), *pair in zip(cases, results, expected, strict=True):
        for actual, wanted in zip(*pair, strict=True) if ufunc.nout > 1 else [pair]:
            assert actual.dtype == wanted.dtype, ufunc
            # NumPy's complex log1p is accurate only beside 1.
            slack = ufunc is np.log1p and dtype.kind == "c"
            if (wrong := run_eagerly(differs, actual, wanted, slack)).any():
                given = [x[wrong] for x in np.broadcast_arrays(*operands)]
                failures.append(f"{ufunc.__name__}{given} is {actual[wrong]}, not {wanted[wrong]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_conversions(source):
    def convert(arrays):
        return [x.astype(target) for x, target in zip(arrays, targets, strict=True)]

    def convertible(target):
        if source.kind in "iu" or target.kind not in "iu":
            return values
        # C does not define the conversion of a float that the integer cannot hold.
        return values[(values.real.astype(float) > -1) & (values.real.astype(float) < 128)]

    values, targets = special_values(source), (*DTYPES, np.dtype(bool), np.dtype(np.float32))
    arrays = [run_eagerly(convertible, target) for target in targets]
    for actual, wanted in zip(dh.jit(convert)(arrays), run_eagerly(convert, arrays), strict=True):
        assert actual.dtype == wanted.dtype
        np.testing.assert_array_equal(*(run_eagerly(x.astype, complex) for x in (actual, wanted)))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_rounding_to_halves(half):
    """Every half, each midpoint between two, and the doubles on either side of that."""
    every = run_eagerly(np.arange(2**16, dtype=np.uint16).view(half).astype, float)
    middles = run_eagerly(lambda: (every[1:] + every[:-1]) / 2)
    values = np.concatenate([every, middles, *(middles * (1 + e) for e in (1e-15, -1e-15))])
    whole = middles[abs(middles) < 2**62].astype(np.int64) + np.array([[-1], [0], [1]])
    for x in (values, run_eagerly(values.astype, np.float32), whole, whole.astype(np.uint32)):
        actual = dh.jit(lambda x: x.astype(half).astype(float))(x)
        np.testing.assert_array_equal(
            actual, run_eagerly(lambda x: x.astype(half).astype(float), x)
        )


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_sums_of_halves_do_not_stall(half):
    ones = np.ones((4096, 24), half)
    results = dh.jit(lambda x: (x[:, 0].sum(), x.sum(0), x.T @ x, x.mean() * 4096))(ones)
    assert all((result == 4096).all() for result in results)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "uint64"])
def test_python_int_must_fit(dtype):
    x, limits = np.zeros(3, dtype), np.iinfo(dtype)
    add, add_item = dh.jit(lambda x, n: x + n), dh.jit(lambda x, y: x + int(y[0]))
    for n in (limits.min, limits.max):
        assert add(x, n).tolist() == [n] * 3
    for n in (limits.min - 1, limits.max + 1):
        with pytest.raises(OverflowError):
            add(x, n)
        with pytest.raises(OverflowError):
            dh.jit(lambda x, n: x + n, static_argnums=1)(x, n)
    with pytest.raises(OverflowError, match=f"{limits.min - 1} out of bounds for {dtype}"):
        add_item(x, np.array([limits.min - 1]))


def complex_vector(size=9):
    return np.arange(size) * (1 + 0.5j) - 2j


def test_python_complex_is_a_run_time_value():
    step, before = dh.jit(lambda z, c: z * z + c * c.real), dh.stats()["traces"]
    for c in (1j, 0.5 - 2j, 0j):
        np.testing.assert_array_equal(step(complex_vector(), c), complex_vector() ** 2 + c * c.real)
    assert dh.stats()["traces"] == before + 1


def test_overlapping_complex_arguments():
    def shift(z, w):
        z += w
        return w.imag

    def overlapping():
        z = complex_vector()
        return z[1:], z[:-1]

    assert_matches_eager(shift, overlapping)


def test_complex_values_in_control_flow():
    def iterate(z, c):
        def body(index, carried):
            z.imag[index] += 1
            return dh.cond(z[index].real > 2, lambda w: w * c, lambda w: w + z, carried)

        total = dh.fori_loop(0, len(z), body, z * 0)
        return dh.while_loop(lambda w: abs(w).max() > 1, lambda w: w / 2j, total)

    assert_matches_eager(iterate, lambda: (complex_vector(), 0.5j))


def test_complex_array_that_straddles_elements_is_refused():
    straddling = np.zeros((3, 5))[:, :4].view(complex)
    with pytest.raises(dh.UnsupportedError, match="unaligned"):
        dh.jit(np.negative)(straddling)


def test_optional_packages_are_not_imported():
    program = (
        "import sys, numpy as np, downhaul as dh; dh.jit(np.exp)(np.ones(2, np.float16));"
        "assert not {'ml_dtypes', 'scipy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
