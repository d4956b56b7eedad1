"""Posterior predictive plots, for every family."""

import numpy as np
import pytest
from scipy import stats
from shaped_fits import quick, shaped, table

import gdpar
from gdpar.families.registry import FAMILIES

TYPES = ("dens_overlay", "hist", "ecdf_overlay", "stat", "intervals")


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_every_plot(name):
    family, x = FAMILIES[name], table()["x"].to_numpy()
    trials = 7 if family.needs_trials else None
    etas = [0.3 + 0.5 * x, *[0.3] * (len(family.slots) - 1)]
    y = family.rng(etas, np.random.default_rng(0), trials)
    fit = quick({"x": x, "_$y^$": y}, formula="`_$y^$` ~ x", family=name, trials=trials)
    axes = {kind: fit.pp_check(kind, ndraws=20, seed=1) for kind in TYPES}
    axes["dens_overlay"].figure.canvas.draw()
    assert sum(bar.get_height() for bar in axes["hist"].patches) == pytest.approx(1)
    at, ecdf = axes["ecdf_overlay"].lines[-1].get_data()
    np.testing.assert_allclose(ecdf, stats.ecdf(y).cdf.evaluate(at), atol=1e-12)
    assert axes["stat"].lines[0].get_xdata()[0] == pytest.approx(y.mean())
    at, density = axes["dens_overlay"].lines[-1].get_data()
    mass = density.sum() if family.discrete else density.sum() * (at[1] - at[0]) + np.mean(y == 0)
    assert mass == pytest.approx(1) and len(axes["dens_overlay"].lines) == 21
    observed = axes["intervals"].lines[-1].get_ydata()
    assert (
        observed.mean() == pytest.approx(y.mean()) if family.binary else np.isin(observed, y).all()
    )


def test_each_outcome_is_its_own():
    fit = shaped("two outcomes")
    assert fit.pp_check("stat", 2, stat=np.max).lines[0].get_xdata()[0] == table()["count"].max()
    assert fit.pp_check("hist", "y").get_xlabel() == "y"
    with pytest.raises(gdpar.GdparInputError, match="coord"):
        fit.pp_check()


def test_weights_count_and_levels_are_named():
    ax, data = shaped("binary").pp_check("hist"), table()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["no", "yes"]
    share = np.average(data["yes"] == "yes", weights=data["wt"])
    assert ax.patches[1].get_height() == pytest.approx(share)


def test_missing_zeros_show():
    fit = quick(formula="count ~ x", family="poisson")
    ax = fit.pp_check("stat", stat="zeros", seed=1)
    assert ax.get_legend().get_texts()[1].get_text() == "Replicated: 0% are as large"
