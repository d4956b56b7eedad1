"""`gdpar_sampler`: a mutable chain that advances one sweep at a time."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar._util.progress import counted, line
from gdpar._util.threads import single_blas_thread
from gdpar.data.intake import as_table
from gdpar.errors import GdparInputError, GdparUnsupportedFeatureError
from gdpar.estimators.stepwise.chain import STATS, SamplerState
from gdpar.estimators.stepwise.inputs import Inputs, column_names, sigma_slot
from gdpar.mcmc.callback import Callback, Draw, Reader
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.problem import Problem, prepare
from gdpar.results.fit import Fit
from gdpar.spec.options import MODEL_ARGUMENTS, Options
from gdpar.spec.prior import Prior
from gdpar.terms.references import mean_design

# Dropped rows would no longer line up with what the outer blocks write.
_MODEL = [name for name in MODEL_ARGUMENTS if name not in ("weights", "na_action")]


@dataclass(frozen=True, eq=False)
class Sweeps(Displayed):
    """The kept sweeps of one run. ``train`` is eta with the offset: (sweeps, rows[, slots])."""

    train: Array
    _reader: Reader = field(repr=False)
    _values: Array = field(repr=False)
    _stats: Array = field(repr=False)

    @cached_property
    def params(self) -> pd.DataFrame:
        """A row for each sweep, and a column for each label of a fit's summary."""
        return pd.DataFrame(self._reader.params(self._values.T))

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """A row for each sweep. One that was ``adapting`` is not a valid draw."""
        return pd.DataFrame(self._stats, columns=list(STATS)).astype(STATS)

    def _view(self) -> View:
        fields = {name: self.diagnostics[name].sum() for name in ("divergent", "adapting")}
        summary = self.params.agg(["mean", "std"]).T
        return View("Sweeps", {"sweeps": len(self.train), **fields}, {"": summary})


class Sampler(Displayed):
    """The result of `gdpar_sampler`. A write that raises an error changes nothing."""

    def __init__(self, inputs: Inputs, generator: np.random.Generator) -> None:
        self._reader = Reader(inputs.problem.model, inputs.rows)
        self._chain = SamplerState(inputs, generator)

    @property
    def _inputs(self) -> Inputs:
        return self._chain.inputs

    @property
    def _problem(self) -> Problem:
        return self._inputs.problem

    @property
    def _values(self) -> Array:
        return self._chain.values

    def _read(self) -> Reader:
        if self._reader.rows.slots is not self._inputs.rows.slots:
            self._reader = Reader(self._problem.model, self._inputs.rows)
        return self._reader

    def run(
        self, n_burn: int = 0, n_draws: int = 1, callback: Callback | None = None, keep: bool = True
    ) -> Sweeps:
        """Advance the chain, by one transition in each sweep.

        Parameters
        ----------
        n_burn
            Sweeps to discard first.
        n_draws
            Sweeps to report.
        callback
            Called with each reported `Draw`. A true result ends the run.
        keep
            ``False`` returns the last sweep alone, so that memory does not grow.
        """
        n_burn, n_draws = checks.count("n_burn", n_burn, 0), checks.count("n_draws", n_draws, 0)
        checks.optional(checks.function, "callback", callback)
        kept = n_draws if checks.flag("keep", keep) else min(n_draws, 1)
        n, slots, dim = len(self._inputs.rows), len(self._inputs.modelled), len(self._values)
        limits.check_result_size(kept * (n * slots + dim), "The run", "Use keep=False.")
        train = np.empty((kept, n, slots) if slots > 1 else (kept, n))
        values, stats, filled = np.empty((kept, dim)), np.empty((kept, len(STATS))), 0
        # A user's own loop makes one sweep in each call, which should not pay for a line.
        with single_blas_thread(), line("run", n_burn + n_draws > 1):
            for _ in counted(range(n_burn), "Burning in"):
                self._chain.sweep()
            for index in counted(range(n_draws), "Sweeping"):
                row = min(index, kept - 1)
                stats[row], filled = self._chain.sweep(), row + 1
                draw = Draw.at(0, index, self._read(), self._values, self._inputs.offsets)
                if values.shape[1] != len(self._values):  # a smooth has grown
                    values = np.full((kept, len(self._values)), np.nan)
                values[row], train[row] = self._values, draw.train
                if callback is not None and callback(draw):
                    break
        return Sweeps(train[:filled], self._read(), values[:filled], stats[:filled])

    def start_adaptation(self, n: int) -> None:
        """Tune the sampler to its inputs in the next ``n`` sweeps, across calls. Discard those."""
        self._chain.adapt(checks.count("n", n))

    def set_response(self, y: Any) -> None:
        """Replace the outcome by ``y``: a value for each row, or (rows, p)."""
        self._chain.write(self._inputs.with_response(y))

    def set_offset(self, offset: Any, slot: str | None = None) -> None:
        """Replace the ``offset`` of a ``slot`` in `prediction_names`, by default the first."""
        chosen = 0
        if slot is not None:
            names = self.prediction_names()
            chosen = names.index(checks.choice("slot", slot, names))
        self._chain.write(self._inputs.with_offset(offset, self._inputs.modelled[chosen]))

    def set_weights(self, weights: Any) -> None:
        """Give each row of a Gaussian outcome the variance σ² / its value in ``weights``."""
        self._chain.write(self._inputs.with_weights(weights))

    def set_sigma(self, sigma: float) -> None:
        """Replace the standard deviation of a sampler that was built with ``sigma=``."""
        inputs = self._inputs.with_sigma(sigma)
        if self._inputs.sigma is None:
            raise GdparInputError(
                "This sampler draws sigma itself. Build it with `sigma=` to set it from outside.",
                argument="sigma",
            )
        self._chain.write(inputs)

    def set_predictor(self, name: str, x: Any, rows: Any = None) -> Array:
        """Replace a column's values, and return which of ``x`` were installed: all of them.

        Parameters
        ----------
        name
            A column that the formula reads.
        x
            One value for each of ``rows``.
        rows
            A mask, or positions from 0; every row by default.
        """
        chosen = self._inputs.positions(rows)
        self._chain.write(self._inputs.with_predictor(name, x, chosen))
        return np.ones(len(chosen), dtype=bool)

    def fits_without_offset(self) -> Array:
        """eta less the installed offset, which is what an outer block conditions on."""
        return self._read().eta(self._values)

    @property
    def params(self) -> dict[str, float]:
        """The current parameters, labelled as in a fit's summary."""
        return dict(Draw.at(0, 0, self._read(), self._values).params)

    @property
    def theta_ref(self) -> float | Array:
        """The first slot's reference; with groups, one for each level."""
        slot, rows = self._problem.model.slots[0], self._inputs.rows
        means = mean_design(rows, len(self._problem.design.group_levels))
        theta = slot.theta(self._values[:, None], means)[:, 0]
        return theta if slot.deviations else float(theta[0])

    @property
    def sigma(self) -> float:
        """The current constant standard deviation."""
        slot = sigma_slot(self._problem, "sigma")
        value = slot.family.links[slot.position].inverse(self._values[slot.reference.start])
        return self._inputs.sigma or float(value)

    @property
    def prior(self) -> Prior:
        """The priors in force."""
        return self._problem.model.prior

    def _as_fit(self) -> Fit:
        """The current state as a fit. It has the draw twice, so that a spread is defined."""
        problem = replace(self._problem, rows=self._inputs.installed())
        run = Run("hmc", np.tile(self._values[:, None, None], 2), {}, {})
        return Fit(self._inputs.options, problem, Draws(problem.model, run), {}, ())

    def prediction_names(self) -> list[str]:
        """The modelled slots, in the order of the last axis of eta."""
        return self._as_fit().prediction_names()

    def components(self, slot: str | None = None) -> pd.DataFrame:
        """Each row's ``theta_ref``, ``a``, ``b``, ``W``, ``offset``, and their sum ``theta_i``.

        ``slot`` is one of `prediction_names`.
        """
        return pd.DataFrame(self._as_fit().decompose(slot=slot).xs("mean", axis=1, level=1))

    def predict(self, newdata: Any, type: str = "theta_i", *, seed: Seed = None) -> Array:
        """As `Fit.predict` with ``newdata``, ``type`` and ``seed``, at the current state.

        New rows have no installed offset or weight.
        """
        if newdata is None:
            checks.reject("newdata", None, "a table; for the training rows, fits_without_offset()")
        return self._as_fit().predict(newdata, type, seed=seed)[0]

    def log_lik(self, newdata: Any = None, *, seed: Seed = None) -> Array:
        """As `Fit.log_lik` with ``newdata`` and ``seed``, at the current state.

        By default the rows are the training rows, with the installed inputs.
        """
        return self._as_fit().log_lik(newdata, seed=seed)[0]

    def sample_from_prior(self) -> dict[str, float]:
        """Move to a draw from the prior, and return its `params`. A fixed sigma stays.

        From then on the priors never change.
        """
        self._chain.pinned = True
        self._chain.move(self._problem.model.sample_prior(self._chain.generator, 1)[:, 0])
        return self.params

    def get_state(self) -> SamplerState:
        """A copy of the parameters, installed inputs, tuning and generator."""
        return self._chain.copy()

    def set_state(self, state: SamplerState) -> None:
        """Go back to a ``state`` from `get_state`, from where it repeats the same sweeps."""
        if not isinstance(state, SamplerState) or state.inputs.options is not self._inputs.options:
            checks.reject("state", state, "the result of this sampler's get_state()")
        self._chain = state.copy()

    def _view(self) -> View:
        fields = {"rows": len(self._inputs.rows), "step size": self._chain.walker.step}
        current = pd.Series(self.params, name="current").to_frame()
        return View("gdpar sampler", fields | {"adapting": self._chain.adapting}, {"": current})


def gdpar_sampler(
    formula: Any,
    data: Any,
    *,
    offset: Any = None,
    weights: Any = None,
    sigma: float | None = None,
    live_predictors: Any = (),
    seed: Seed = None,
    **model: Any,
) -> Sampler:
    """One chain of a gdpar model, to serve as a block of your own Gibbs scheme.

    Knots and centring are learned here, once. So are default priors and the sizes of smooths,
    unless they do not suit the response of the first sweep, or of an adaptation.

    Parameters
    ----------
    formula
        As for `gdpar`.
    data
        As for `gdpar`. The outcome sets the default priors and the chain's start.
    offset
        The first offset of the first slot: a number for each row, or one for all.
    weights
        For a Gaussian outcome, row i has the variance σ² / weights[i].
    sigma
        Fix the standard deviation, so that only `Sampler.set_sigma` changes it.
    live_predictors
        Columns that `Sampler.set_predictor` will write, so that their names are checked at once.
    seed
        A whole number or NumPy generator, to repeat the chain.
    model
        The arguments of `gdpar` that define the model, such as ``family`` and ``prior``.
    """
    options = Options(formula=formula, **checks.arguments("gdpar_sampler()", model, _MODEL))
    # A stream of its own, so that restoring a state does not depend on the caller's generator.
    generator = np.random.default_rng(checks.generator(seed).integers(1 << 63, size=2))
    with single_blas_thread():
        table = as_table(data).copy()
        problem = prepare(options, table)
        if problem.model.has_local_scales:
            raise GdparUnsupportedFeatureError(
                "A stepwise sampler follows its inputs with one normal approximation, which is far "
                'from a horseshoe. Use shrink="ridge", or gdpar().'
            )
        inputs = Inputs(options, table, problem, problem.rows, problem.design.data, {})
        if offset is not None:
            inputs = inputs.with_offset(offset, 0).relearned()
        if weights is not None:
            inputs = inputs.with_weights(weights)
        if sigma is not None:
            inputs = inputs.with_sigma(sigma)
            if getattr(inputs.held[0].prior, "is_written", False):
                raise GdparInputError("A fixed `sigma` has no prior. Remove one of the two.")
        many = pd.api.types.is_list_like(live_predictors)
        for name in live_predictors if many else [live_predictors]:
            checks.choice("live_predictors", name, column_names(problem))
        return Sampler(inputs, generator)
