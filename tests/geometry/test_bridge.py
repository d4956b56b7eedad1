import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from shapes import SHAPES, family_data, general_data

import gdpar
from gdpar.families.registry import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::gdpar.errors.GdparInformationWarning")
DATA = general_data()


def bridge_of(data, **arguments):
    return gdpar.gdpar_geom_bridge(gdpar.gdpar(data=data, method="laplace", seed=1, **arguments))


@pytest.mark.filterwarnings("ignore::gdpar.errors.GdparDiagnosticWarning")
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_has_a_target_and_a_fisher(shape):
    bridge = bridge_of(DATA, **SHAPES[shape])
    z = np.random.default_rng(1).normal(0, 0.5, (4, bridge.dim))
    (values, jacobian), posterior = bridge._space.values(z), bridge._space.posterior
    ours = posterior.likelihood(values) + posterior.model.log_prior(values) + jacobian
    gap = bridge.geom_target.log_prob(z) - ours
    assert np.ptp(gap) < 1e-6
    assert np.isfinite(bridge.target.at(bridge.target.n_grid[0]).log_prob(z)).all()
    # The coordinates are built so that the posterior is near a standard normal.
    values = np.linalg.eigvalsh(bridge.fisher(bridge.reference))
    assert values[0] > 0 and 0.5 < np.median(values) < 2


@pytest.mark.filterwarnings("ignore::gdpar.errors.GdparDiagnosticWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_the_fisher_is_the_curvature_of_a_large_sample(family):
    data, arguments = family_data(family, 1500)
    bridge = bridge_of(data, formula="y ~ x1 + x2", **arguments)
    own = [i for i, name in enumerate(bridge.geom_target.param_names) if "sigma_a" not in name]
    fisher, observed = (
        bridge.fisher(bridge.reference),
        -bridge.geom_target.hessian(bridge.reference),
    )
    assert_allclose(fisher[own][:, own], observed[own][:, own], atol=0.25)
    assert_allclose(bridge.fisher(bridge.reference + 1e-3), fisher, atol=0.02)


def test_a_resolved_run_is_an_ordinary_fit(tmp_path):
    model = {"formula": gdpar.gdpar_bf("y ~ a(x1) + b(x2)", "sigma ~ a(x3)"), "group": "~ g"}
    result = gdpar.gdpar_geom_fit(data=DATA, seed=1, **model)
    fit, usual = result.fit, gdpar.gdpar(data=DATA, seed=1, **model)
    assert result.status == "resolved" and result.K == 2 and type(fit) is gdpar.Fit
    assert fit.diagnostics.converged and fit.sampler["level"] == result.level
    ours, theirs = fit.summary(), usual.summary()
    assert (
        (ours["mean"] - theirs["mean"]).abs() < 4 * np.hypot(ours["mcse"], theirs["mcse"])
    ).all()
    fit.save(tmp_path / "fit.npz")
    loaded = gdpar.load_fit(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(
        loaded.predict(DATA[:5], summary="mean_se"), fit.predict(DATA[:5], summary="mean_se")
    )
    assert loaded.stan_code == result.bridge.model and "geometry" in repr(result)


def test_a_bridge_turns_only_its_own_resolved_runs_into_fits():
    bridge = gdpar.gdpar_geom_bridge(gdpar.gdpar("y ~ x1", DATA, seed=1))
    run = gdpar.gdpar_geom_orchestrate(
        bridge.target, bridge.geom_target, bridge.fisher, bridge.reference
    )
    assert bridge.to_fit(run).diagnostics.converged and list(run.diagnosis.signals["n"]) == [
        60,
        120,
        240,
    ]
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="No sampler"):
        cut = gdpar.gdpar_geom_fit("y ~ x1", DATA, budget={"max_fits": 1}, laplace_fallback=True)
    assert cut.fit is None and cut.laplace.dim == bridge.dim
    with pytest.raises(gdpar.GdparInputError, match="resolved run"):
        bridge.to_fit(cut.orchestration)


def test_the_diagnostic_takes_a_formula():
    target = {"type": "gdpar", "formula": "k ~ x1", "data": DATA}
    found = gdpar.gdpar_geometry_diagnostic(target, [100, 240], family="poisson")
    assert not found.signals["failed"].any() and not found.difficulty_curve["grows_with_n"]
    with pytest.raises(gdpar.GdparInputError, match="`n_grid`"):
        gdpar.gdpar_geometry_diagnostic(target, 241)


def test_bad_arguments_are_refused():
    with pytest.raises(gdpar.GdparInputError, match="`object`"):
        gdpar.gdpar_geom_bridge(DATA)
    with pytest.raises(gdpar.GdparInputError, match="Did you mean 'family'"):
        gdpar.gdpar_geom_fit("y ~ x1", DATA, famly="poisson")
