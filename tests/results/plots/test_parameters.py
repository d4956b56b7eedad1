"""The plots of parameters show the fit's own numbers, under the user's own labels."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from shaped_fits import SHAPES, quick, shaped, table

import gdpar


def ticks(ax):
    ax.figure.canvas.draw()  # a label read as mathematics would fail here
    return [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]


@pytest.mark.parametrize("shape", SHAPES)
def test_coefficients_are_the_summarys(shape):
    fit, ax = shaped(shape), plt.subplots()[1]
    assert fit.plot_coefficients(ax=ax) is ax
    rows = fit.summary().loc[ticks(ax)]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), rows["q50"])
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, rows[["q05", "q95"]])


def test_labels_and_stems_choose_parameters():
    assert ticks(shaped("grouped").plot_coefficients(["W", "sigma"])) == [
        "W[1,w]",
        "W[2,w]",
        "sigma",
    ]


def test_anchors_are_sorted_under_their_levels():
    fit = shaped("two outcomes")
    ax = fit.plot_anchors(slot="count")
    medians = [np.median(fit.draws(f"count.theta_ref[{level}]")) for level in ticks(ax)]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), sorted(medians, reverse=True))
    np.testing.assert_allclose(ax.lines[0].get_xdata(), medians)


def test_many_groups_are_all_drawn_with_few_labels():
    fit = quick(table(3000, 1000), formula="y ~ x", group="site")
    ax = fit.plot_anchors()
    assert len(ax.lines[0].get_xdata()) == 1000 and len(ticks(ax)) == 15
    assert len(fit.plot_trace()) == 12
    many = quick(table(300, 100), formula="y ~ x", group="site", chains=4, iter_sampling=500)
    assert {"a[x]", "sigma", "sigma_theta_ref"} < {own.get_title() for own in many.plot_trace()}
    with pytest.raises(gdpar.GdparInputError, match="panels"):
        fit.plot_rank("theta_ref")


def test_W_is_the_basis_times_its_coefficients():
    fit = shaped("grouped")
    theta, slope = fit.plot_W().lines[0].get_data()
    curves = (
        fit.draws("W[1,w]").reshape(-1, 1) * theta + fit.draws("W[2,w]").reshape(-1, 1) * theta**2
    )
    np.testing.assert_allclose(slope, np.median(curves, axis=0))
    fit = shaped("user basis")
    theta, slope = fit.plot_W("w").lines[0].get_data()
    gaps = np.tanh(theta / 3) - np.tanh(1 / 3)
    np.testing.assert_allclose(slope, np.median(fit.draws("W[1,w]")) * gaps)


def test_W_without_groups_is_one_point():
    fit = shaped("ungrouped")
    point = fit.plot_W().lines[0].get_xydata()[0]
    np.testing.assert_allclose(point, fit.summary().loc[["theta_ref", "W_slope[w]"], "q50"])


def test_traces_and_ranks_show_each_chain():
    fit = shaped("nuts")
    np.testing.assert_array_equal(
        [line.get_ydata() for line in fit.plot_trace("a[x]").lines], fit.draws("a[x]")
    )
    axes = plt.subplots(1, 2)[1]
    assert list(fit.plot_rank("a", ax=axes)) == list(axes)
    heights = [step.values - step.baseline for step in (p.get_data() for p in axes[0].patches)]
    np.testing.assert_allclose(np.sum(heights, axis=0), np.sum(heights) / 20)  # ranks are uniform


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot_anchors(), "group="),
        (lambda fit: fit.plot_W(), "no W"),
        (lambda fit: fit.plot_trace("a[xx]"), "Did you mean"),
        (lambda fit: fit.plot_trace([]), "labels"),
        (lambda fit: fit.plot_rank(ax="left"), "ax"),
        (lambda fit: fit.plot_coefficients(level=90), "level"),
        (lambda fit: fit.plot_decomposition(slot="pi"), "slot"),
        (lambda fit: fit.pp_check("pie"), "type"),
        (lambda fit: fit.pp_check(stat="sd"), "stat"),
        (lambda fit: fit.pp_check(coord=2), "coord"),
        (lambda fit: fit.pp_check(ndraws=0), "ndraws"),
    ],
)
def test_a_bad_request_is_named_and_leaves_no_figure(call, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        call(shaped("plain"))
    assert not plt.get_fignums()


def test_W_is_not_called_the_slope_where_a_adds_to_it():
    rng, group = np.random.default_rng(1), np.arange(200) % 8
    x, w, noise = rng.normal(size=(3, 200))
    data = {"x": x, "w": w, "g": group, "y": group * (1 + 0.2 * x + 0.1 * w) + x + noise}
    fit = gdpar.gdpar(
        "y ~ a(x) + W(x + w)",
        data,
        W=gdpar.W_basis(degree=1),
        group="~ g",
        method="laplace",
        seed=1,
    )
    assert [ax.get_ylabel() for ax in fit.plot_W()] == ["W's part of the slope of x", "Slope of w"]


def test_a_constant_has_no_trace():
    fit = quick(formula="y ~ x + z", prior=gdpar.gdpar_prior(coefs={"a[z]": "constant(1)"}))
    assert [ax.get_title() for ax in fit.plot_trace()] == ["theta_ref", "a[x]", "sigma"]
