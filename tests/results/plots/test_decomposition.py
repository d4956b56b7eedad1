"""The decomposition's picture adds up."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from shaped_fits import SHAPES, shaped, table

import gdpar


@pytest.mark.parametrize("shape", SHAPES)
def test_the_parts_add_up_to_the_prediction(shape):
    fit = shaped(shape)
    axes = fit.plot_decomposition(slot=fit.prediction_names()[-1])
    rows = table().loc[[label.get_text() for label in axes[0].get_yticklabels()]]
    *parts, total = (ax.lines[0].get_xdata() for ax in axes)
    np.testing.assert_allclose(total, np.atleast_3d(fit.predict(rows))[:, :, -1].mean(axis=0))
    np.testing.assert_allclose(np.sum(parts, axis=0), total)
    assert len(total) == 25 and (np.diff(total) <= 0).all()


def test_one_axes_gets_the_stack_in_the_rows_order():
    fit, ax, new = shaped("grouped"), plt.subplots()[1], table()[:3].set_axis(["$a^$", "_b", "_b"])
    assert fit.plot_decomposition(new, ax=ax) is ax
    ax.figure.canvas.draw()
    widths = [[bar.get_width() for bar in bars] for bars in ax.containers]
    means = fit.decompose(new).xs("mean", axis=1, level=1)
    np.testing.assert_allclose(np.transpose(widths), means[["a", "b", "W"]])


def test_new_groups_warn_once():
    with pytest.warns(gdpar.GdparUnseenGroupWarning) as caught:
        shaped("grouped").plot_decomposition(table().assign(site="new", area=1.0), seed=1)
    assert len(caught) == 1
