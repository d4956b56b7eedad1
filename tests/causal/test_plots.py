import matplotlib.pyplot as plt
import numpy as np
import pytest
from trial_data import arms, bridge

import gdpar


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def test_effects_are_drawn_against_a_covariate_or_sorted():
    inside = bridge().overlap.overlap.to_numpy()
    points = bridge().plot("x").collections[0].get_offsets()
    assert np.array_equal(points, np.c_[bridge().newdata.x, bridge().cate_mean][inside])
    rank, effect = bridge().plot().collections[1].get_offsets().T
    assert (np.diff(effect[rank.argsort()]) >= 0).all()
    assert [tick.get_text() for tick in bridge().plot("kind").get_xticklabels()] == list("abc")
    with pytest.raises(gdpar.GdparInputError, match="`by`"):
        bridge().plot("age")


def test_each_slot_gets_a_panel_of_averages():
    axes = gdpar.gdpar_causal_bridge(*arms(), type="parameters").plot_averages()
    assert ["sigma" in ax.get_xlabel() for ax in axes] == [False, True]
    assert [tick.get_text() for tick in axes[0].get_yticklabels()] == ["all", "treated", "controls"]


def test_the_overlap_plot_has_a_density_for_each_arm():
    bars = [patch.get_data() for patch in bridge().plot_overlap().patches]
    assert np.allclose([own.values @ np.diff(own.edges) for own in bars], [1, -1])


def test_many_rows_get_a_trend_of_binned_means():
    rows = bridge().newdata
    many = bridge().predict(rows.iloc[np.arange(2000) % len(rows)].reset_index(drop=True))
    x, y = many.plot("x").lines[-1].get_data()
    first = (many.newdata["x"] <= many.newdata["x"].quantile(0.05)).to_numpy()
    assert len(x) == 20 and np.isclose(x[0], many.newdata["x"][first].mean())
    assert np.isclose(y[0], np.median(many.cate_draws[:, first].mean(axis=1)))
    assert len(many.plot_averages(by=many.newdata["x"] > 0).get_yticklabels()) == 2


def test_a_learners_label_stays_text():
    learner = gdpar.gdpar_meta_learner_adapter(
        "$a_$b^", lambda **k: {"cate_mean": k["X_newdata"].x}
    )
    ax = gdpar.gdpar_compare_meta_learners(bridge(), learner).plot()
    ax.figure.canvas.draw()
    assert np.array_equal(ax.collections[0].get_offsets()[:, 1], bridge().newdata.x)
