"""The default engine, which interprets a Stan program inside this process."""

from dataclasses import replace
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.progress import Progress
from gdpar._util.progress import progress as track
from gdpar.backends import interpreter
from gdpar.backends.base import ITERATION, Chains, Nuts, Program
from gdpar.errors import GdparInputError, GdparNumericalError

# The longest warm-up in which stanli leaves the metric alone.
_FIXED_METRIC_WARMUP = 149


class _Console:
    """Turns the lines that stanli prints into steps of a progress bar."""

    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._reached: dict[str, int] = {}

    def __call__(self, text: str) -> None:
        for chain, iteration in ITERATION.findall(text):
            self._bar.update(int(iteration) - self._reached.get(chain, 0))
            self._reached[chain] = int(iteration)


class StanliEngine:
    """Runs a program with stanli; see ``gdpar.backends.base.Engine``."""

    def __init__(self, program: Program) -> None:
        self._program = program
        # Stan has no booleans, and stanli does not turn them into integers as cmdstanpy does.
        arrays = {name: np.asarray(value) for name, value in program.data.items()}
        data = {name: a.astype(int) if a.dtype == bool else a for name, a in arrays.items()}
        try:
            self._model = interpreter.load(program.code, data, program.outputs)
        except RuntimeError as error:
            raise GdparNumericalError(f"Stan cannot load the model and data: {error}") from None

    @property
    def dim(self) -> int:
        """The number of unconstrained parameters, as Stan counts them."""
        return self._model.n_unconstrained

    def constrain(self, points: Array) -> dict[str, Array]:
        """Every quantity that the program saves, at each of the unconstrained ``points``."""
        fit = interpreter.stay_at(self._model, points, draws=1, seed=1)
        return dict(zip(fit.names, fit.draws()[:, 0].T, strict=True))

    def saved_at(self, values: dict[str, Array]) -> dict[str, Array]:
        declared = {name.split(".")[0].split("[")[0] for name in self._model.constrained_names}
        try:
            point = self._model.unconstrain({k: v for k, v in values.items() if k in declared})
        except ValueError as error:
            raise GdparInputError(f"Stan cannot use the parameters' values: {error}") from None
        return self.constrain(point[None])

    def sample_saved(self, nuts: Nuts) -> tuple[dict[str, Array], dict[str, Array]]:
        fit = self._fit(nuts, None, None, Progress(0, "", visible=False))
        chains = Chains.from_columns(fit.sampler_stats, fit.draws())
        return chains.named(fit.names), chains.stats

    def log_density(self, point: Array) -> tuple[float, Array]:
        try:
            return self._model.log_prob_grad(point)
        except RuntimeError:
            return -np.inf, np.full(self.dim, np.nan)

    def sample(
        self, nuts: Nuts, inits: Array, inv_metric: Array | None, progress: bool = False
    ) -> Chains:
        with track(nuts.transitions, "Sampling", progress and nuts.refresh > 0) as bar:
            # To keep the metric through a long warm-up, run it as several short ones. The last
            # transition of each is a draw, which tells where the next one starts.
            seeds = np.random.default_rng(nuts.seed)
            while not nuts.adapt_metric and nuts.warmup > _FIXED_METRIC_WARMUP:
                length = (nuts.warmup - 1) % _FIXED_METRIC_WARMUP + 1
                leg = replace(nuts, warmup=length - 1, draws=1, seed=int(seeds.integers(2**32)))
                reached = self._run(leg, inits, inv_metric, bar)
                inits, step_size = reached.points[:, -1], reached.stats["step_size"].mean()
                nuts = replace(nuts, warmup=nuts.warmup - length, step_size=step_size)
            return self._run(nuts, inits, inv_metric, bar)

    def _run(self, nuts: Nuts, inits: Array, inv_metric: Array | None, bar: Progress) -> Chains:
        free = np.array([self._model.unconstrain(self._program.unpack(point)) for point in inits])
        fit = self._fit(nuts, free, inv_metric, bar)
        return Chains.from_columns(fit.sampler_stats, fit.draws()[..., : self._program.dim])

    def _fit(self, nuts: Nuts, inits: Array | None, inv_metric: Array | None, bar: Progress) -> Any:
        try:
            with interpreter.heard_by(_Console(bar)):
                return self._model.sample(
                    chains=nuts.chains,
                    seed=nuts.seed,
                    warmup=nuts.warmup,
                    samples=nuts.draws,
                    thin=nuts.thin,
                    delta=nuts.adapt_delta,
                    max_depth=nuts.max_treedepth,
                    inits=inits,
                    parallel_chains=nuts.parallel_chains,
                    refresh=nuts.refresh if bar.visible else 0,
                    metric=f"{nuts.metric}_e",
                    inv_metric=inv_metric,
                    step_size=nuts.step_size,
                    adapt_engaged=nuts.warmup > 0,
                )
        except RuntimeError as error:
            interpreter.check_support(error)
            raise GdparNumericalError(f"The sampler could not run: {error}") from None
