"""What the table cannot show of the functions that are written in terms of others."""

import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from eager import assert_matches_eager, run_eagerly
from samples import program
from test_bad_programs import assert_raises_at_its_line
from test_symbolic_sizes import assert_matches_at_sizes

import downhaul as dh

ROOT = Path(__file__).parents[3]

MISTAKES = [
    ("np.einsum('ij,jk', a, a)", ValueError, "'j' has the sizes 7 and 5"),
    ("np.einsum('ii', a)", ValueError, "differ in size"),
    ("np.einsum('i', a)", ValueError, "do not fit 2 axes"),
    ("np.einsum('...i->i', a)", ValueError, "do not fit"),
    ("np.einsum('i,j', v)", ValueError, "2 subscripts for 1 operands"),
    ("np.einsum('i->ii', v)", ValueError, "repeated"),
    ("np.einsum('i->k', v)", ValueError, "in no input"),
    ("np.einsum('i$', a)", ValueError, "must be letters"),
    ("np.einsum('i,i', v, v, dtype=np.float32)", TypeError, "cannot cast"),
    ("np.cross(u, u)", ValueError, "3 elements"),
    ("np.vecdot(a, column)", ValueError, "cannot contract"),
    ("np.linalg.matrix_power(a, 2)", np.linalg.LinAlgError, "not square"),
    ("np.pad(v, -1)", ValueError, "negative"),
    ("np.pad(v[0], -1)", ValueError, "negative"),
    ("np.pad(v, 1.5)", TypeError, "integer"),
    ("np.pad(a, (1, 2, 3))", ValueError, "cannot broadcast"),
    ("np.pad(empty, 1, 'edge')", ValueError, "empty axis 0"),
    ("np.pad(v, 1, 'mirror')", ValueError, "'mirror'"),
    ("np.delete(v, 7)", IndexError, "out of bounds"),
    ("np.insert(v, 8, 0)", IndexError, "out of bounds"),
    ("np.block([[v], v])", ValueError, "equally deep"),
    ("np.convolve(v, [])", ValueError, "not empty"),
    ("np.convolve(v, u, 'half')", ValueError, "'half'"),
    ("np.lib.stride_tricks.sliding_window_view(v, 8)", ValueError, "does not fit"),
    ("np.lib.stride_tricks.sliding_window_view(v, 2)[0] = 1; ()", ValueError, "read-only"),
    ("np.gradient(column)", ValueError, "needs 2 elements"),
    ("np.interp(v, u, v)", ValueError, "equally long"),
    ("np.average(a, weights=v)", TypeError, "`axis` is needed"),
    ("np.average(a[:0], 1)", ZeroDivisionError, "no elements"),
    ("np.select([v > 0], [1], v.astype('u1'))", TypeError, "int64 to uint8"),
    ("np.nanmax(empty)", ValueError, "no identity"),
    ("np.quantile(v[:0], 0.5)", IndexError, "no elements"),
    ("np.sort(z)", np.exceptions.AxisError, "out of bounds"),
    ("np.sort(v, kind='bubble')", ValueError, "sort kind"),
    ("frozen.sort(); ()", ValueError, "read-only"),
    ("np.partition(v, 7)", ValueError, "out of bounds"),
    ("np.bincount(v)", TypeError, "integers"),
    ("np.histogram(v, 0)", ValueError, "positive"),
    ("np.select([i], [a])", TypeError, "bools"),
    ("np.cumulative_sum(a)", ValueError, "needs an `axis`"),
    ("np.subtract.reduce(a, None)", ValueError, "only one axis"),
    ("np.less.reduce(v)", TypeError, "less"),
    ("np.add.accumulate(z)", TypeError, "no axis"),
    # These show only when the compiled code runs.
    ("np.average(v, weights=v * 0)", ZeroDivisionError, "sum to zero"),
    ("np.average(a[a[:, 0] > 99], 1)", ZeroDivisionError, "no elements"),
    ("np.cov(a, aweights=v)", ValueError, "negative"),
    ("np.nanargmax(nans[:1], 0)", ValueError, "All-NaN"),
    ("np.percentile(v, n + 99)", ValueError, r"\[0, 100\]"),
    ("np.digitize(u, v)", ValueError, "monotonically"),
    ("np.searchsorted(u[:2], 1, sorter=ids[:2])", ValueError, "out of range"),
    ("np.delete(u, count + 2)", IndexError, "out of bounds"),
    ("np.insert(u, j[0, 0] + 99, 1)", IndexError, "out of bounds"),
    ("np.bincount(ids)", ValueError, "negative"),
    ("np.histogram(f64)", ValueError, "finite"),
    ("np.histogram(u, v)", ValueError, "must not fall"),
    ("np.choose(i, [1, 2])", ValueError, "out of bounds"),
    ("np.put(u, j, 1); ()", IndexError, "out of bounds"),
    ("np.unravel_index(ids, (2, 2))", ValueError, "out of bounds"),
]

REFUSALS = [
    ("np.pad(v, 1, 'mean')", "the mode 'mean'"),
    ("np.pad(v, 1, 'reflect', reflect_type='odd')", "`reflect_type`"),
    ("np.quantile(v, 0.5, method='hazen')", "the method 'hazen'"),
    ("np.histogram(v, 'auto')", "bins='auto'"),
    ("np.lib.stride_tricks.sliding_window_view(v, 2, writeable=True)", "can be written"),
    ("v.view(np.int64)", "ndarray.view"),
    ("np.r_['r', v]", "np.matrix"),
    ("np.matrix(a)", "np.matrix"),
    ("np.ma.masked_less(v, 0)", "masked_less"),
    ("v.astype(object)", "dtype object"),
    ("np.zeros(2, 'datetime64[s]')", r"dtype datetime64\[s\]"),
    ("np.zeros(2, [('x', 'f4')])", r"dtype \[\('x', '<f4'\)\]"),
]


@pytest.mark.parametrize(("source", "kind", "message"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_mistake(source, kind, message):
    case = program(source)
    with pytest.raises(kind):
        run_eagerly(case.function, *case.arguments())
    assert_raises_at_its_line(source, kind, message)


@pytest.mark.parametrize(("source", "message"), REFUSALS, ids=[r[0] for r in REFUSALS])
def test_refusal(source, message):
    case = program(source)
    run_eagerly(case.function, *case.arguments())
    assert_raises_at_its_line(source, dh.UnsupportedError, message)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: np.array([None]), "object"),
        (lambda: np.array(["ab"]), "<U2"),
        (lambda: np.array([b"ab"]), "S2"),
        (lambda: np.array(["ab"], np.dtypes.StringDType()), "StringDType"),
        (lambda: np.zeros(2, "datetime64[s]"), "datetime64"),
        (lambda: np.zeros(2, "timedelta64[s]"), "timedelta64"),
        (lambda: np.zeros(2, [("x", "f4")]), "'x', '<f4'"),
        (lambda: np.ma.masked_array([1.0]), "MaskedArray"),
        (lambda: np.matrix([[1.0]]), "matrix"),
    ],
)
def test_an_argument_that_is_no_plain_array_of_numbers_is_refused_by_name(make, name):
    with pytest.raises(dh.UnsupportedError, match=f"^x .*{name}"):
        dh.jit(lambda x: x[::-1])(run_eagerly(make))


GENERAL_IF_LARGE = [
    "np.einsum('ij,jk,k->i', i, k, k[0]), np.einsum('ij,ij->j', a, b), np.kron(u, v)",
    "np.pad(a, 1), np.pad(a, 2, 'reflect'), np.pad(v, (0, len(v)), 'wrap'), np.delete(a, 1, 0)",
    "np.gradient(a), np.trapezoid(a, v), np.convolve(v, [1, 2, 1], 'same'), np.convolve(long, u)",
    "np.cov(a), np.average(a, 1, abs(v)), np.nanmean(a, 0), np.nanmax(a, 1), np.nanstd(b)",
    "np.sort(a), v[np.argsort(v)], np.median(a, 1), np.percentile(v, [10, 90]), np.cumsum(a, 0)",
    "np.searchsorted(np.sort(long), a), np.histogram(a), np.mgrid[: len(u), : len(v)], np.r_[u, v]",
]


@pytest.mark.parametrize("source", GENERAL_IF_LARGE)
def test_one_compile_serves_large_sizes(source):
    before = dh.stats()["compiles"]
    assert_matches_at_sizes(program(source), [lambda n, d=d: n + d for d in (0, 1, 12)])
    assert dh.stats()["compiles"] == before + 1


def test_einsum_contracts_in_the_cheap_order():
    matrix, vector = np.ones((300, 300)), np.ones(300)
    graph = dh.trace(lambda m, v: np.einsum("ij,jk,kl,l->i", m, m, m, v), matrix, vector)
    products = [line for line in str(graph).splitlines() if "dh.dot" in line]
    assert len(products) == 3 and not any("-> tensor<300x300x" in line for line in products)


def test_data_on_the_edges_of_bins_is_counted_as_eager_counts_it():
    def count(x, low, high):
        return np.histogram(x, 30, (low, high))[0]

    compiled = dh.jit(count)
    for low, high in np.sort(np.random.default_rng(0).normal(size=(20, 2))).tolist():
        arguments = np.linspace(low, high, 31), low, high
        assert_matches_eager(count, lambda given=arguments: given, compiled)


@pytest.mark.parametrize("ufunc", [np.power, np.arctan2])
def test_a_reduction_uses_every_element(ufunc):
    """NumPy's own is no reference for these: see the table."""
    x = np.linspace(1, 1.5, 36).reshape(4, 9)
    np.testing.assert_allclose(dh.jit(lambda x: ufunc.reduce(x, 1))(x), reduce(ufunc, x.T))


def test_the_array_api_finds_numpy():
    def softplus(x):
        xp = x.__array_namespace__()
        return xp.logaddexp(x, xp.zeros(3))

    assert_matches_eager(softplus, lambda: (np.arange(3.0),))


def test_the_coverage_page_is_current():
    """Its first paragraph has the command that regenerates it."""
    page = subprocess.check_output([sys.executable, ROOT / "tools/write_coverage.py"], text=True)
    assert page == (ROOT / "docs/coverage.md").read_text()
