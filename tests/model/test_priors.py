import numpy as np
import pandas as pd
import pytest
from shapes import QUADRATIC, general_data, problem_of

import gdpar


def used(**arguments):
    return dict(problem_of(general_data(), **arguments).model.prior.used)


def test_literal_defaults_are_those_of_r():
    prior = gdpar.gdpar_prior(autoscale=False)
    assert used(formula="y ~ x1", prior=prior) == {
        "theta_ref": "normal(0, 2.5)",
        "sigma_a": "student_t(3, 0, 1)",
        "sigma": "student_t(3, 0, 2.5)",
    }


def test_written_priors_are_literal_and_reach_their_slots():
    prior = gdpar.gdpar_prior(
        theta_ref="normal(7, 3)", phi="exponential(2)", priors_by_kind={"logit_pi": "normal(-1, 1)"}
    )
    found = used(formula="k ~ 1", family="zinb", prior=prior)
    assert found == {
        "theta_ref": "normal(7, 3)",
        "phi": "exponential(2)",
        "pi (logit scale)": "normal(-1, 1)",
    }


def test_a_prior_that_nothing_takes_is_reported():
    with pytest.warns(gdpar.GdparWarning, match="sigma_b"):
        used(formula="y ~ x1", prior=gdpar.gdpar_prior(sigma_b="normal(0, 1)"))


def test_anchors():
    data = general_data()
    model = {"formula": gdpar.gdpar_bf("y ~ W(x1)", "sigma ~ x2"), "W": QUADRATIC}

    def anchors(**arguments):
        return [slot.anchor for slot in problem_of(data, **model, **arguments).model.slots]

    assert anchors() == [0, 0]
    assert anchors(prior=gdpar.gdpar_prior(theta_ref="normal(4, 1)")) == [4, 0]
    assert anchors(anchor={"sigma": 2, "mu": 1}) == anchors(anchor=[1, 2]) == [1, 2]
    np.testing.assert_allclose(anchors(anchor="empirical_y"), [data.y.mean(), 0])


@pytest.mark.parametrize(
    "anchor", ["mean", np.nan, True, None, [1, 2], {"sigma": 1}, ["a"], [[1], []]]
)
def test_bad_anchor(anchor):
    with pytest.raises(gdpar.GdparInputError, match="anchor"):
        problem_of(general_data(), formula="y ~ W(x1)", W=QUADRATIC, anchor=anchor)


def test_a_splines_prior_is_no_wider_where_rows_are_few():
    x = np.random.default_rng(0).standard_normal(2000)
    columns = problem_of({"x": x, "y": np.sin(x)}, formula="y ~ bs(x, df=9)").rows.slots[0].a
    spread = np.linalg.norm(columns, axis=1)
    assert spread.max() < 2 * np.median(spread)


def test_weights_count_as_rows_in_the_offset_of_a_later_slot():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"o": np.repeat([0.0, 3.0], 20), "w": np.repeat([9, 1], 20)})
    data["y"] = rng.normal(0, np.exp(data.o))
    formula = gdpar.gdpar_bf("y ~ 1", "sigma ~ offset(o)")
    weighted = gdpar.gdpar(formula, data, weights="w", seed=1)
    repeated = gdpar.gdpar(formula, data.loc[data.index.repeat(data.w)], seed=1)
    assert weighted.prior.used == repeated.prior.used
