"""Plots of conditional effects and of scaled residuals."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from shaped_fits import SHAPES, quick, shaped, table

import gdpar


@pytest.mark.parametrize("shape", [name for name in SHAPES if name != "empty"])
def test_the_curves_are_the_tables_medians(shape):
    fit = shaped(shape)
    axes = np.ravel(fit.plot_conditional_effects("x", type="parameters"))
    curves = np.concatenate([ax.lines[0].get_ydata() for ax in axes])
    np.testing.assert_allclose(curves, fit.conditional_effects("x", type="parameters")["q50"])


def test_levels_stay_text_in_the_legend_and_on_the_axis():
    fit, levels = shaped("grouped"), sorted(set(table()["kind"]))
    first, second = plt.subplots(2)[1]
    assert fit.plot_conditional_effects("x", "kind", ax=first) is first
    fit.plot_conditional_effects("kind", "site", ax=second)
    first.figure.canvas.draw()
    for texts in (first.get_legend().get_texts(), second.get_xticklabels()):
        assert [text.get_text().replace(r"\$", "$") for text in texts] == levels
    assert len(second.lines) == 8


def test_a_column_may_share_a_name_with_a_statistic():
    fit = quick(table().rename(columns={"x": "q50"}), formula="y ~ q50")
    x, y = fit.plot_conditional_effects("q50", at={"q50": [1, -1, 0]}).lines[0].get_data()
    assert list(x) == [-1, 0, 1]
    np.testing.assert_allclose(y, np.median(fit.predict({"q50": x}), axis=0))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_residual_plot_shows_every_residual(shape):
    found = gdpar.gdpar_dharma_object(shaped(shape), 1, ndraws=20, seed=1)
    left, right = found.plot()
    np.testing.assert_array_equal(left.lines[0].get_ydata(), np.sort(found.scaled_residuals))
    np.testing.assert_array_equal(right.lines[0].get_ydata(), found.scaled_residuals)
    assert len(left.texts) == len(found.tests)


def test_the_rows_lie_under_the_curve():
    data = table()
    dots = shaped("plain").plot_conditional_effects("x").collections[-1]
    np.testing.assert_array_equal(dots.get_offsets(), data[["x", "y"]])
    rug = shaped("binary").plot_conditional_effects("x").collections[-1]
    np.testing.assert_array_equal([tick[0, 0] for tick in rug.get_segments()], np.sort(data["x"]))
    assert len(shaped("plain").plot_conditional_effects("x", show="none").collections) == 1


@pytest.mark.parametrize("family", ["cumulative", "categorical"])
def test_an_outcomes_levels_share_a_panel_over_a_rug(family):
    fit = quick(formula="I(pmin(count, 2) + 1) ~ x", family=family)
    ax = fit.plot_conditional_effects("x")
    np.testing.assert_allclose(sum(line.get_ydata() for line in ax.lines), 1, atol=0.05)
    assert len(ax.collections[-1].get_segments()) == 240
