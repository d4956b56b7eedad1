"""An ability that is measured with error, and that predicts two outcomes.

Given the parameters the rows are independent, so each takes its own Metropolis step. Proposals
are scored with `log_lik`, which writes nothing, and only the accepted ones are installed.
"""

import numpy as np
import pandas as pd

import gdpar

ERROR = 0.7  # of the measurement


def simulate(rng, n=150):
    truth = rng.normal(size=n)
    data = pd.DataFrame({"truth": truth, "measured": rng.normal(truth, ERROR)})
    return data.assign(
        score=rng.normal(1.5 * truth, 0.6), solved=rng.poisson(np.exp(1 + truth / 2))
    )


def sample(data, rng, burn=150, draws=300):
    data = data.assign(ability=data.measured)
    models = [
        gdpar.gdpar_sampler(formula, data, family=family, live_predictors="ability", seed=rng)
        for formula, family in [("score ~ ability", "gaussian"), ("solved ~ ability", "poisson")]
    ]

    def log_density(ability):
        own = -0.5 * ability**2 - 0.5 * ((data.measured.to_numpy() - ability) / ERROR) ** 2
        return own + sum(model.log_lik(data.assign(ability=ability)) for model in models)

    for model in models:
        model.start_adaptation(burn)
    ability, abilities, slopes = data.ability.to_numpy(copy=True), [], []
    for _ in range(burn + draws):
        proposal = rng.normal(ability, 0.7)
        accepted = rng.exponential(size=len(data)) > log_density(ability) - log_density(proposal)
        ability = np.where(accepted, proposal, ability)
        for model in models:
            model.set_predictor("ability", ability[accepted], rows=accepted)
            model.run()
        abilities.append(ability)
        slopes.append([model.params["a[ability]"] for model in models])
    return np.array(abilities[burn:]), np.array(slopes[burn:])


if __name__ == "__main__":
    rng = np.random.default_rng(4)
    print("Slopes, truly 1.5 and 0.5:", sample(simulate(rng), rng)[1].mean(axis=0))
