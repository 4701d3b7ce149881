"""Factorisations, against LAPACK's."""

import numpy as np
import pytest
from eager import assert_same_metadata, leaves, run_eagerly

import downhaul as dh


def factorise(a, b):
    gram = a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)
    return (
        *(np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)),
        *(np.linalg.cholesky(gram), np.linalg.cholesky(gram, upper=True)),
    )


def sample(shape, dtype):
    real, imaginary = np.random.default_rng(len(shape)).normal(size=(2, *shape)) * 9
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_close(compiled, function, *arguments):
    for actual, wanted in leaves(compiled(*arguments), run_eagerly(function, *arguments)):
        assert_same_metadata(actual, wanted)
        error = np.finfo(wanted.dtype).eps ** 0.6
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(actual, wanted, rtol=error, atol=error * scale)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ((70, 70), (70,), np.float64),
        ((2, 1, 4, 4), (3, 4, 2), np.float32),
        ((3, 5, 5), (5,), np.complex128),
        ((3, 3), (3, 3), np.int32),
        ((1, 1), (1, 0), np.float64),
        ((2, 0, 0), (0, 2), np.float64),
        ((0, 2, 2), (2,), np.float64),
    ],
)
def test_matches_lapack(a, b, dtype):
    assert_close(dh.jit(factorise), factorise, sample(a, dtype), sample(b, dtype))


def test_one_compile_serves_all_sizes():
    compiled, before = dh.jit(factorise, dynamic=True), dh.stats()["compiles"]
    for n in (5, 2, 33):
        assert_close(compiled, factorise, sample((n + 1, n, n), float), sample((n, 3), float))
    assert dh.stats()["compiles"] == before + 1


def test_special_determinants():
    def determinants(a):
        return np.linalg.det(a), *np.linalg.slogdet(a)

    matrices = [
        np.zeros((3, 3)),
        np.ones((3, 3)),
        np.diag([1, 2, -np.inf]),
        np.diag([1e200, -1e200, 1e-200]),
        np.eye(3)[::-1],
    ]
    assert_close(dh.jit(determinants), determinants, np.array(matrices))


@pytest.mark.parametrize(
    ("function", "matrix", "message"),
    [
        (lambda a: np.linalg.inv(a), [np.eye(2), [[1, 2], [2, 4]]], "Singular matrix"),
        (lambda a: np.linalg.solve(a, a), [[0.0]], "Singular matrix"),
        (lambda a: np.linalg.cholesky(a), [[1, 2], [2, 1]], "not positive definite"),
        (lambda a: np.linalg.cholesky(a), [[np.nan]], "not positive definite"),
        (lambda a: np.linalg.det(a), [[1, 2]], "must be square"),
    ],
)
def test_bad_matrices(function, matrix, message):
    with pytest.raises(np.linalg.LinAlgError, match=rf"(?s){message}.*test_linalg.py:"):
        dh.jit(function)(np.array(matrix))
