import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gdpar
from gdpar.families.response import Response
from gdpar.results.predictive import Piece
from gdpar.results.thinning import mean_over_draws

DRAWS = 2000


@pytest.mark.parametrize("width", [0.005, 0.05, 0.2, 1.0])
@pytest.mark.parametrize("pinned", [False, True])
def test_the_error_is_a_small_part_of_monte_carlo_error(width, pinned):
    rng, cells = np.random.default_rng(1), []
    y = np.linspace(-8, 8, 200)[:, None]
    etas = [width * rng.normal(size=(200, DRAWS)), 0.1 + rng.normal(size=(1, DRAWS)) / 300]
    etas[1] = np.full((1, DRAWS), 0.1) if pinned else etas[1]

    def cdf(piece, rows):
        np.testing.assert_array_equal(piece.y, y[rows])
        cells.append(piece.etas[0].size)
        return piece.family.cdf(piece.y, piece.etas)

    found = mean_over_draws(cdf, Piece(gdpar.gdpar_family("gaussian"), etas, Response(y)))
    exact = stats.norm.cdf(y, etas[0], np.exp(etas[1]))
    error = exact.std(axis=1) / np.sqrt(DRAWS)
    assert (np.abs(found - exact.mean(axis=1)) < 0.5 * error + 1e-14).all()
    assert width > 0.005 or not pinned or sum(cells) < exact.size / 5


@pytest.mark.parametrize(
    ("left", "family"), [("y", "gamma"), ("count", "zip"), ("y | cens(late)", "weibull")]
)
def test_residuals_of_many_rows_are_those_of_every_draw(monkeypatch, left, family):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.normal(size=4100), "late": rng.random(4100) < 0.2})
    data["y"] = rng.gamma(2, np.exp(data.x / 2))
    data["count"] = rng.poisson(np.exp(1 + data.x / 2)) * ~data.late
    fit = gdpar.gdpar(f"{left} ~ x", data, family=family, iter_sampling=400, seed=1)
    thinned = fit.residuals(randomize_seed=1)
    monkeypatch.setattr("gdpar.results.residuals._MANY_ROWS", np.inf)
    assert 0 < (thinned - fit.residuals(randomize_seed=1)).abs().max() < 1e-3
