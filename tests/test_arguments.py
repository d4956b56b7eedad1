"""A fit keeps its own arguments, says which had no effect, and labels each parameter once."""

import tracemalloc
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from shaped_fits import quick, table

import gdpar
from gdpar import GdparInputError
from gdpar.spec.options import Options


def test_the_options_have_the_arguments_and_defaults_of_gdpar():
    known = {name: p.default for name, p in signature(gdpar.gdpar).parameters.items()}
    del known["data"], known["callback"]
    assert Options(formula="y ~ x").as_dict() == known | {"formula": "y ~ x"}


def test_a_fit_shares_no_array_with_its_caller():
    weights = table()["wt"].to_numpy(float, copy=True)
    fit = quick(table(), formula="y ~ x", weights=weights)
    weights[:] = 0
    np.testing.assert_array_equal(fit.call["weights"], table()["wt"])
    name = next(k for k, v in fit.stan_data.items() if isinstance(v, np.ndarray) and v.any())
    fit.stan_data[name][...] = 0
    assert fit.stan_data[name].any()


def test_update_never_gives_positional_weights_to_other_rows():
    data = table()
    fit = gdpar.gdpar("y ~ x", data, weights=data["wt"].to_numpy(), seed=1)
    with pytest.raises(GdparInputError, match="Pass `weights` again"):
        fit.update(data=data[::-1])
    labelled = gdpar.gdpar("y ~ x", data, weights=data["wt"], seed=1)
    for again in (fit.update(data=data[::-1], weights="wt"), labelled.update(data=data[::-1])):
        np.testing.assert_array_equal(again.problem.rows.weights, data["wt"][::-1])


@pytest.mark.parametrize("name", ["fit_1", "eb_fit_1", "vcm_fit_1"])
def test_a_loaded_call_has_every_argument(name):
    fit = gdpar.load_fit(Path(__file__).parent / "data" / f"{name}.npz")
    assert set(signature(gdpar.gdpar).parameters) - set(fit.call) <= {"data", "callback"}
    assert fit.call["latents"] is None


def test_names_that_spell_one_label_twice_are_refused():
    data = table().assign(**{"y.sigma": table()["y2"], "b,x": table()["z"]})
    with pytest.raises(GdparInputError, match=r"label 'y\.sigma\.theta_ref'"):
        gdpar.gdpar(gdpar.gdpar_bf("cbind(y, `y.sigma`) ~ x", "sigma ~ x"), data)
    data["site"] = np.resize(["a", "a,b", "c", "d"], len(data))
    with pytest.raises(GdparInputError, match=r"label 'c_b\[a,b,x\]'"):
        gdpar.gdpar("y ~ b(x + `b,x`)", data, group="~ site")


@pytest.mark.parametrize("name", ["b", "W", "theta_ref"])
def test_a_parametrization_for_an_absent_block_is_reported(name):
    with pytest.warns(gdpar.GdparWarning, match=f"`parametrization_{name}` has no effect"):
        gdpar.gdpar("y ~ x", table(), seed=1, **{f"parametrization_{name}": "cp"})


@pytest.mark.parametrize(
    ("choice", "note"),
    [
        ({"skip_id_check": True}, "was skipped"),
        ({"anchor": 2.0}, "`anchor` has no effect"),
        (
            {"family": gdpar.gdpar_family(did_override={"mu": {"did_status": "user_responsible"}})},
            "not declared identifiable",
        ),
    ],
)
def test_the_summary_notes_choices_that_the_results_do_not_show(choice, note):
    assert note in repr(quick(table(), formula="y ~ x", **choice).summary())
    assert note not in repr(quick(table(), formula="y ~ x").summary())


def test_predicting_few_rows_costs_nothing_for_the_other_groups():
    rng = np.random.default_rng(0)
    site, x = np.arange(2400) % 400, rng.normal(size=2400)
    theta = rng.normal(2, 1, 400)[site]
    data = pd.DataFrame({"site": site, "x": x, "y": rng.normal(theta * (1 + 0.3 * x), 0.3)})
    basis = gdpar.W_basis("polynomial", degree=2)
    fit = quick(data, formula="y ~ W(x)", W=basis, group="~ site", method="laplace")
    everywhere = fit.predict()
    tracemalloc.start()
    few = fit.predict(data.iloc[[7, 1, 407]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(few, everywhere[:, [7, 1, 407]], rtol=1e-12)
    assert peak < fit.posterior.values.nbytes / 2


def test_a_vector_of_weights_never_replaces_a_covariate():
    data = table().rename(columns={"x": "(weights)"})
    with pytest.raises(GdparInputError, match="Rename that column"):
        gdpar.gdpar("y ~ `(weights)`", data, weights=data["wt"].to_numpy())
