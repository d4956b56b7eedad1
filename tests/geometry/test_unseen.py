"""Targets on which four chains agree with one another and are wrong."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import gdpar
from gdpar.geometry.modes import ModeMixture, visits_all


def mixture(dim, shift=0.0, scale=1.0, share=0.5, power=2):
    """exp(-|θ|^power / power), and a copy that is scaled and moved along the first axis."""
    centres, scales = np.outer([0, shift], np.eye(dim)[0]), np.array([[1.0], [scale]])
    heights = np.log([1 - share, share]) - dim * np.log(scales[:, 0])

    def terms(theta):
        z = (theta[:, None] - centres) / scales
        return heights - (abs(z) ** power).sum(axis=2) / power, z

    def gradient(theta):
        logs, z = terms(theta)
        slopes = -np.sign(z) * abs(z) ** (power - 1) / scales
        return (softmax(logs, axis=1)[..., None] * slopes).sum(axis=1)

    return gdpar.gdpar_geom_target(
        None, lambda theta: logsumexp(terms(theta)[0], axis=1), gradient, dim, vectorized=True
    )


@pytest.mark.parametrize(
    ("settings", "radius"),
    [
        ({"dim": 12, "scale": 0.04, "share": 0.3}, 0.5),
        ({"dim": 24, "scale": 8, "share": 0.7}, 14),
        ({"dim": 2, "shift": 50, "share": 0.7, "power": 1}, 25),
        ({"dim": 3, "shift": 16, "share": 0.7, "power": 4}, 8),
    ],
    ids=["spike", "slab", "kinked mode", "flat tops"],
)
def test_mass_without_a_smooth_peak_is_found(settings, radius):
    result = gdpar.gdpar_geom_orchestrate(mixture(**settings))
    assert result.level == "tempering"
    # Four standard errors at 400 effective draws.
    assert (np.linalg.norm(result.draws, axis=2) > radius).mean() == pytest.approx(0.7, abs=0.09)


def test_draws_behind_a_barrier_do_not_visit_a_mode():
    centres, draws = np.array([[0.0], [12]]), np.random.default_rng(0).normal(size=(4, 200, 1))
    wide = ModeMixture(centres, np.array([[[1.0]], [[9.0]]]), np.full(2, 0.5))
    assert wide.nearest(draws.reshape(-1, 1)).any()
    assert not visits_all(mixture(1, shift=12), wide, draws)
    draws[0] += 12
    assert visits_all(mixture(1, shift=12), wide, draws)


def test_checkpoints_are_not_used_once_a_far_mode_has_changed(tmp_path):
    for share in (0.01, 0.5):
        target = mixture(2, shift=40, share=share)
        result = gdpar.gdpar_geom_orchestrate(target, checkpoint_dir=tmp_path)
    assert (result.draws[..., 0] > 20).mean() == pytest.approx(0.5, abs=0.1)
