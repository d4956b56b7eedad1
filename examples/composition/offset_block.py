"""y = AMM(x, z) + α·w + noise, with a conjugate block for α, and the check that it is right.

Each sweep first installs the α that the outer block holds now, and only then runs the AMM.
"""

import numpy as np
import pandas as pd

import gdpar

PRIOR = gdpar.gdpar_prior(
    theta_ref="normal(0, 1)",
    sigma_a="normal(0, 1)",
    sigma_b="normal(0, 1)",
    sigma_y="lognormal(0, 0.3)",
    autoscale=False,
)


class Scheme:
    """The state is a dict with ``alpha`` and ``y``; the sampler holds the rest."""

    def __init__(self, rng, n=40):
        data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "y"])
        self.w = 0.4 * data.x.to_numpy() + rng.normal(size=n)
        self.amm = gdpar.gdpar_sampler("y ~ a(x) + b(z)", data, prior=PRIOR, seed=rng)
        self.amm.start_adaptation(200)
        self.amm.run(200, 0)

    def draw_prior(self, rng):
        self.amm.sample_from_prior()
        return {"alpha": rng.normal()}

    def simulate_data(self, truth, rng):
        return rng.normal(self.amm.fits_without_offset() + truth["alpha"] * self.w, self.amm.sigma)

    def init_state(self, truth, y, rng):
        self.amm.set_response(y)
        return truth | {"y": y}

    def conditional(self, residual):
        """The mean and standard deviation of α, whose prior is N(0, 1)."""
        precision = 1 + self.w @ self.w / self.amm.sigma**2
        return self.w @ residual / self.amm.sigma**2 / precision, precision**-0.5

    def step(self, state, rng):
        self.amm.set_offset(state["alpha"] * self.w)
        self.amm.run()
        mean, sd = self.conditional(state["y"] - self.amm.fits_without_offset())
        return state | {"alpha": rng.normal(mean, sd)}

    def functionals(self, state):
        params = self.amm.params
        own = {name: params[name] for name in ("theta_ref", "a[x]", "c_b[z]", "sigma")}
        return own | {"alpha": state["alpha"]}

    def validate(self, **settings):
        parts = self.draw_prior, self.simulate_data, self.init_state, self.step, self.functionals
        return gdpar.validate_composition(*parts, **settings)


if __name__ == "__main__":
    print(Scheme(np.random.default_rng(2)).validate(seed=2))
