import numpy as np
from gdpar.inference.centre import search
from gdpar.inference.newton import Newton
from shapes import QUADRATIC, covariates, posterior_of


def test_the_mode_with_the_right_sign_of_b_is_found():
    """Slopes fix only θ·b, so a search from b = 0 can end with both signs flipped."""
    gains = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        data = covariates(60, 6, rng)
        theta = 0.6 * rng.standard_normal(6)[data.g]
        noise = 0.5 * rng.standard_normal(60)
        data["y"] = theta * (1 - 9 * (data.x2 - data.x2.mean())) + noise
        posterior = posterior_of(data, formula="y ~ b(x2)", group="~ g")
        model = posterior.model
        assert posterior.centre.point[model.slots[0].b.start] < 0
        plain = search(Newton(posterior.likelihood), model.start)
        gains.append(posterior.centre.log_mass - plain.log_mass)
    assert max(gains) > 5


def test_each_group_is_tried_at_the_other_root_of_a_curved_w():
    """One group lies across the parabola's vertex, so its slope also suits the near side."""
    for seed in range(6):
        rng = np.random.default_rng(seed)
        data = covariates(60, 6, rng)
        theta = np.array([-1, -0.1, -1.2, -2.6, -2.8, 1.2])[data.g]
        slope = -theta - 7 * theta**2
        data["y"] = theta + slope * (data.x2 - data.x2.mean()) + 0.5 * rng.standard_normal(60)
        posterior = posterior_of(data, formula="y ~ W(x2)", W=QUADRATIC, group="~ g")
        assert posterior.centre.point[posterior.model.slots[0].anchors.span][5] > 0
