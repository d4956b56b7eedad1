import matplotlib.pyplot as plt
import numpy as np
import pytest
from trial_data import arms, bridge, study

import gdpar


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def test_effects_are_drawn_against_a_covariate_or_sorted():
    inside = bridge().overlap.overlap.to_numpy()
    points = bridge().plot("x").collections[1].get_offsets()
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


def test_the_overlap_plot_counts_each_arm():
    counts = [patch.get_data().values.sum() for patch in bridge().plot_overlap().patches]
    assert counts == [study().arm.sum(), -(~study().arm).sum()]


def test_a_learners_label_stays_text():
    learner = gdpar.gdpar_meta_learner_adapter(
        "$a_$b^", lambda **k: {"cate_mean": k["X_newdata"].x}
    )
    ax = gdpar.gdpar_compare_meta_learners(bridge(), learner).plot()
    ax.figure.canvas.draw()
    assert np.array_equal(ax.collections[0].get_offsets()[:, 1], bridge().newdata.x)
