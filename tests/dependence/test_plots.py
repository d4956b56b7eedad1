import matplotlib.pyplot as plt
import numpy as np
import pytest
from dependent_data import fitted, series

import gdpar

COORDS = series()[["east", "north"]]


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def test_the_autocorrelations_are_drawn():
    found = gdpar.gdpar_dependence_diagnostic(fitted())
    assert list(found.plot().lines[-1].get_ydata()) == list(found.acf.autocorr)


def test_the_scatter_has_morans_slope_and_the_map_the_places():
    found = gdpar.gdpar_spatial_dependence_diagnostic(fitted("patchy ~ x"), COORDS, seed=1)
    points = found.plot().collections[0].get_offsets()
    assert np.polyfit(*points.T, 1)[0] == pytest.approx(found.morans_i)
    assert np.array_equal(found.plot_map().collections[0].get_offsets(), COORDS)
    placeless = gdpar.gdpar_spatial_dependence_diagnostic(fitted(), W=np.eye(400)[::-1], seed=1)
    with pytest.raises(gdpar.GdparInputError, match="coords"):
        placeless.plot_map()


def test_the_robust_intervals_are_drawn_on_given_axes():
    found, ax = gdpar.gdpar_dependence_robust(fitted(), seed=1), plt.gca()
    assert found.plot(ax=ax) is ax
    ends = np.array(ax.collections[1].get_segments())[:, :, 0]
    assert np.array_equal(ends, found.table[["ci_lower", "ci_upper"]])


def test_the_robust_intervals_are_chosen_by_label_or_stem():
    found = gdpar.gdpar_dependence_robust(fitted(), seed=1)
    slopes = [name for name in found.table.index if name.startswith("a[")]
    for labels, expected in [
        ("a", slopes),
        (["theta_ref"], ["theta_ref"]),
        (slopes[0], slopes[:1]),
    ]:
        ends = np.array(found.plot(labels).collections[1].get_segments())[:, :, 0]
        assert np.array_equal(ends, found.table.loc[expected, ["ci_lower", "ci_upper"]])
    with pytest.raises(gdpar.GdparInputError, match="labels"):
        found.plot("sigma")
