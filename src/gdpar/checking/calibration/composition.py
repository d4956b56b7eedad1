"""`validate_composition`: simulation-based calibration of a hand-written Gibbs scheme."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.parallel import repeat
from gdpar.checking.calibration.ranks import ALPHA, check_size, rank, rank_tests
from gdpar.checking.calibration.study import named_numbers, scalars
from gdpar.errors import GdparInputError

MOST_AUTOCORRELATION = 0.3
_ADVICE = {
    "stuck": "A functional never moved: check that `step` draws it and returns the new state.",
    "fail": "The scheme does not sample the posterior of the prior and data that were simulated.",
    "inconclusive": "The kept draws are too alike to be ranked. Raise `n_thin`.",
    "pass": "No fault was found.",
}


@dataclass(frozen=True, eq=False)
class Validation(Displayed):
    """``ranks`` has a row for each replication, and ``tests`` one for each functional."""

    ranks: pd.DataFrame
    tests: pd.DataFrame

    @property
    def verdict(self) -> str:
        """The first of "stuck", "fail", "inconclusive" and "pass" that any functional has."""
        return next(word for word in _ADVICE if (self.tests["verdict"] == word).any())

    def _view(self) -> View:
        fields = {"verdict": self.verdict, "replications": len(self.ranks)}
        return View(
            "Validation of a composition", fields, {"": self.tests}, [_ADVICE[self.verdict]]
        )


def validate_composition(
    draw_prior: Callable[[np.random.Generator], Any],
    simulate_data: Callable[[Any, np.random.Generator], Any],
    init_state: Callable[[Any, Any, np.random.Generator], Any],
    step: Callable[[Any, np.random.Generator], Any],
    functionals: Callable[[Any], Any],
    n_replications: int = 200,
    n_draws: int = 19,
    n_thin: int = 5,
    n_burn: int = 20,
    seed: Seed = None,
) -> Validation:
    """Start a scheme at the truth, and test that the truth ranks uniformly among its draws.

    Parameters
    ----------
    draw_prior
        generator → θ₀, a draw from the prior of every block.
    simulate_data
        (θ₀, generator) → data.
    init_state
        (θ₀, data, generator) → the scheme's state, placed at θ₀.
    step
        (state, generator) → the state after one sweep of every block.
    functionals
        state → a dict of the numbers to rank.
    n_replications
        The number of data sets.
    n_draws
        Draws kept in each.
    n_thin
        Sweeps for each kept draw.
    n_burn
        Sweeps discarded before those.
    seed
        A whole number or NumPy generator, from which the functions' generators derive.
    """
    checks.function("draw_prior", draw_prior)
    checks.function("simulate_data", simulate_data)
    checks.function("init_state", init_state)
    checks.function("step", step)
    checks.function("functionals", functionals)
    N, L = checks.count("n_replications", n_replications), checks.count("n_draws", n_draws, 4)
    thin, burn = checks.count("n_thin", n_thin), checks.count("n_burn", n_burn, 0)
    check_size(N, L)
    names: list[str] = []

    def read(state: Any) -> list[float]:
        found = scalars(named_numbers("functionals", functionals(state)))
        names[:] = names or found
        if found.keys() != {*names} or not np.isfinite(list(found.values())).all():
            checks.reject("functionals", found, f"a function that always gives finite {names}")
        return [found[name] for name in names]

    def replicate(_: int, generator: np.random.Generator) -> tuple[Array, Array]:
        truth = draw_prior(generator)
        state = init_state(truth, simulate_data(truth, generator), generator)
        path = [read(state)]
        for sweep in range(1 - burn, L * thin + 1):
            if (state := step(state, generator)) is None:
                raise GdparInputError("`step` must return the state.", argument="step")
            if sweep > 0 and sweep % thin == 0:
                path.append(read(state))
        table = np.array(path).T
        return rank(table[:, 0], table[:, 1:], generator), _autocorrelation(table[:, 1:])

    # One at a time, since the functions usually share a sampler.
    results = repeat(replicate, range(N), seed=seed, n_jobs=1, description="Validating")
    ranks, lags = (pd.DataFrame(list(part), columns=names) for part in zip(*results, strict=True))
    tests = rank_tests({name: ranks[name].to_numpy() for name in names}, L)
    tests["autocorrelation"] = lag = lags.mean()
    faults = [lag.isna(), lag > MOST_AUTOCORRELATION, tests["p_adjusted"] < ALPHA]
    tests["verdict"] = np.select(faults, ["stuck", "inconclusive", "fail"], "pass")
    return Validation(ranks, tests)


def _autocorrelation(draws: Array) -> Array:
    """Each row's at lag one, less its bias under independence; NaN for a row that is constant."""
    gaps = draws - draws.mean(axis=1, keepdims=True)
    squares = np.where(np.ptp(draws, axis=1) > 0, np.vecdot(gaps, gaps), np.nan)
    return np.vecdot(gaps[:, 1:], gaps[:, :-1]) / squares + 1 / draws.shape[1]
