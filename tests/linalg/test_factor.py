"""The factorisation against dense linear algebra, on every kind of pattern."""

import numpy as np
import pytest
from scipy import linalg, sparse

from gdpar.linalg.blocks import Lead
from gdpar.linalg.cells import Cells
from gdpar.linalg.differences import differences
from gdpar.linalg.factor import Curvature, Plan


def indicators(index, loading=1.0):
    return np.eye(index.max() + 1)[index] * np.reshape(loading, (-1, 1))


def problem(kind, rng):
    """A design with 4 dense columns first, the prior's pieces, a lead and constraints."""
    n, lead, constraints = 900, None, None
    parts = [rng.normal(size=(n, 4))]
    inner = np.arange(n) % 150
    if kind in ("nested", "crossed", "sloped"):
        parts += [indicators(inner)]
        parts += [indicators(inner, rng.normal(size=n))] * (kind == "sloped")
        lead = Lead(4 + np.arange(150 * (len(parts) - 1)).reshape(-1, 150))
        parts += [indicators(rng.integers(30, size=n) if kind == "crossed" else inner % 30)]
    elif kind == "rotated":
        parts += [rng.normal(size=(n, 12))]
        lead = Lead(4 + np.arange(12)[None], rotated=True)
    else:
        parts += [indicators(np.arange(n))]
    design = np.hstack(parts)
    size = design.shape[1]
    own = np.arange(size) >= 4
    pieces = [np.diag(~own * 1.0), np.diag(own * 1.0)]
    if kind == "sloped":
        pieces.append(np.zeros((size, size)))
        pieces[2][lead.positions[1], lead.positions[0]] = 0.1
        pieces[2] += pieces[2].T
    if kind == "rotated":
        pieces[1][4:, 4:] += 0.5
    if kind in ("series", "lattice"):
        steps = np.diff(np.eye(900 if kind == "series" else 30), axis=0)
        walk = sparse.csr_array(steps.T @ steps)
        pieces[1][4:, 4:] = (walk if kind == "series" else sparse.kronsum(walk, walk)).toarray()
        constraints = (own / 30.0)[None]
    return design, pieces, lead, constraints


@pytest.mark.parametrize("batch", [1, 3, 50])
@pytest.mark.parametrize("kind", ["nested", "crossed", "sloped", "rotated", "series", "lattice"])
def test_factor_matches_dense_algebra(kind, batch, monkeypatch):
    monkeypatch.setattr("gdpar.linalg.cholesky.DENSE_SHARE", 0.2)
    rng = np.random.default_rng(1)
    design, pieces, lead, constraints = problem(kind, rng)
    size, data = design.shape[1], Cells.of(design.T @ design)
    prior = Cells.joined([Cells.of(p).moved(np.arange(size), k) for k, p in enumerate(pieces)])
    free, dense = np.arange(size) != 1, np.arange(size) < 4
    plan = Plan(data.rows, data.columns, prior, free, dense, lead, constraints)
    assert plan.pattern.is_dense == (kind != "lattice")
    weights, scale = rng.uniform(0.5, 2, (len(pieces), batch)), rng.uniform(1, 2, (size, batch))
    factor = Curvature(plan, data.values[:, None]).factor(weights, scale)
    right = rng.normal(size=(size, batch))
    solved, white = factor.solve(right), factor.whiten(right)

    whole = design.T @ design + sum(w * p for w, p in zip(weights[:, -1], pieces, strict=True))
    whole *= np.outer(scale[:, -1], scale[:, -1])
    barred = np.eye(size)[~free] if constraints is None else np.r_[np.eye(size)[~free], constraints]
    basis = linalg.null_space(barred)
    reduced = basis.T @ whole @ basis
    expected = basis @ np.linalg.solve(reduced, basis.T @ right[:, -1])
    assert np.allclose(solved[:, -1], expected, rtol=1e-8, atol=1e-10)
    assert np.isclose(white[:, -1] @ white[:, -1], right[:, -1] @ expected, rtol=1e-9)
    assert np.isclose(factor.log_det[-1], np.linalg.slogdet(reduced)[1], rtol=1e-10)

    other = Curvature(plan, data.values[:, None]).factor(2 * weights, scale)
    chosen = np.arange(batch) % 2 == 0
    mixed = factor.where(chosen, other).solve(right)
    assert np.allclose(mixed, np.where(chosen, solved, other.solve(right)))


def test_only_the_indefinite_matrix_of_a_batch_fails():
    prior = Cells.joined(
        [Cells.diagonal(np.arange(3)), Cells.of(np.ones((3, 3)))._replace(piece=np.ones(6, int))]
    )
    with np.errstate(all="ignore"):
        log_det = Plan.of_prior(prior, 3).factor(np.array([[1.0, 1.0], [1.0, -1.0]])).log_det
    assert np.isclose(log_det[0], np.log(4))
    assert np.isnan(log_det[1])


@pytest.mark.parametrize("order", [2, 4])
def test_differences_match_a_closed_form(order):
    def function(x):
        return np.exp(x[0] - 2 * x[1]) + x[2] * x[0]

    value, gradient, hessian = differences(function, np.zeros(3), np.full(3, 1e-3), order)
    assert value == 1
    assert np.allclose(gradient, [1, -2, 0], atol=1e-5)
    assert np.allclose(hessian, [[1, -2, 1], [-2, 4, 0], [1, 0, 0]], atol=1e-5)
