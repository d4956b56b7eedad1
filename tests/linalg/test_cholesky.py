"""Both sparse factorisations, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gdpar.linalg import cholesky

SIZE = 300


@pytest.fixture(params=[True, False], ids=["cholmod", "superlu"])
def factor(request, monkeypatch):
    if request.param and not cholesky.HAS_CHOLMOD:
        pytest.skip("cvxopt is not installed")
    monkeypatch.setattr(cholesky, "HAS_CHOLMOD", request.param)

    def of(*matrices):
        rows, columns = np.nonzero(np.tril(matrices[0]))
        pattern = cholesky.Pattern(rows, columns, SIZE)
        assert not pattern.is_dense
        return pattern.factor(np.transpose([own[rows, columns] for own in matrices]))

    return of


def precision():
    """A random graph's, in units so unequal that a solver would want to pivot."""
    rng = np.random.default_rng(0)
    edges = np.triu(rng.random((SIZE, SIZE)) < 0.01, 1) * 1.0
    edges += edges.T
    units = np.exp(rng.normal(0, 2, SIZE))
    return (np.diag(edges.sum(axis=0) + 0.1) - edges) * np.outer(units, units)


def test_the_two_solves_make_the_inverse(factor):
    found = factor(matrix := precision())
    assert found.log_det == pytest.approx(np.linalg.slogdet(matrix)[1])
    half = found.solve(np.eye(SIZE), transposed=False)
    assert_allclose(half @ matrix @ half.T, np.eye(SIZE), atol=1e-9)
    assert_allclose(found.solve(np.eye(SIZE), transposed=True), half.T, atol=1e-9)


@pytest.mark.parametrize("corner", [-1.0, 0.0, np.nan])
def test_a_matrix_that_is_not_positive_definite_spoils_only_itself(factor, corner):
    good, bad = precision(), precision()
    bad[0, 0] = corner
    found = factor(good, bad)
    assert list(np.isnan(found.log_det)) == [False, True]
    assert list(np.isnan(found.solve(np.ones((SIZE, 2)), False)).any(axis=0)) == [False, True]


@pytest.mark.parametrize("corner", [-1.0, 0.0, np.nan])
def test_a_wide_dense_batch_agrees_with_lapack_and_fails_one_by_one(corner):
    roots = np.random.default_rng(0).normal(size=(10 * cholesky.WIDE, 6, 9))
    matrices, (rows, columns) = roots @ roots.mT, np.tril_indices(6)
    matrices[0, 0, 0] = corner
    found = cholesky.Pattern(rows, columns, 6).factor(matrices[:, rows, columns].T)
    assert np.isnan(found.log_det[0])
    assert_allclose(found.lower[1:], np.linalg.cholesky(matrices[1:]), atol=1e-12)
