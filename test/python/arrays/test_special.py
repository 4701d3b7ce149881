"""The ufuncs of scipy.special, against SciPy at special values and against mpmath elsewhere."""

import mpmath
import numpy as np
import pytest
from eager import assert_matches_eager
from samples import SPECIAL
from scipy import special

import downhaul as dh

EXACT = {
    special.erf: mpmath.erf,
    special.erfc: mpmath.erfc,
    special.expit: lambda x: 1 / (1 + mpmath.exp(-x)),
    special.gammaln: lambda x: mpmath.loggamma(x).real,
}


@pytest.mark.parametrize("ufunc", EXACT, ids=lambda ufunc: ufunc.__name__)
def test_special_values_and_dtypes(ufunc):
    def apply(x, whole, number):
        return ufunc(x), ufunc(x.astype(np.float32)), ufunc(whole), ufunc(number), ufunc(x, out=x)

    values = [*SPECIAL, 2, -1e30, 1e30, 1e-30]
    assert_matches_eager(apply, lambda: (np.array(values), np.arange(-3, 12), 0.3))


@pytest.mark.parametrize("ufunc", EXACT, ids=lambda ufunc: ufunc.__name__)
def test_accuracy(ufunc):
    rng = np.random.default_rng(0)
    near_roots = np.array([[1], [2]]) + rng.normal(size=20) * 1e-7
    x = np.concatenate([rng.uniform(-26, 26, 400), rng.uniform(-3, 3, 400), *near_roots])
    with mpmath.workdps(40):
        exact = np.array([float(EXACT[ufunc](mpmath.mpf(each))) for each in x])
    # Below zero, gammaln is a difference of larger terms.
    scale = np.maximum(abs(exact), (x < 0) & (ufunc is special.gammaln))
    assert (abs(dh.jit(lambda x: ufunc(x))(x) - exact) / scale).max() < 8 * np.finfo(float).eps


def test_the_rest_is_refused_by_name():
    with pytest.raises(dh.UnsupportedError, match="j0"):
        dh.jit(lambda x: special.j0(x))(np.ones(2))
    with pytest.raises(dh.UnsupportedError, match="erf of complex128"):
        dh.jit(lambda x: special.erf(x))(np.ones(2, complex))
