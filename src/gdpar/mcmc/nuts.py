"""Stan's NUTS on the model's program, with starts and a metric from the normal approximation."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from gdpar._util.arrays import Array, in_batches
from gdpar._util.threads import single_blas_thread
from gdpar.backends import base as backends
from gdpar.codegen.coordinates import Coordinates
from gdpar.codegen.program import StanProgram, refusal, sampling_program, standalone_program
from gdpar.data.rows import Rows
from gdpar.laplace.centre import find_centre, log_mass, units
from gdpar.laplace.marginal import Marginal
from gdpar.linalg.optimise import Peak
from gdpar.mcmc.convergence import MAX_DIVERGENT, Diagnostics
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.early_stopping import DOUBT, deep_trees, obstacle, slowness
from gdpar.mcmc.kernel import Kernel, Run
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.settings import TREE_DEPTH
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.terms.blocks import Block


class Attempt(NamedTuple):
    warmup: int
    adapt_delta: float
    thin: int


ATTEMPTS = (Attempt(140, 0.85, 1), Attempt(600, 0.95, 2), Attempt(1000, 0.99, 4))
LEARNING_WARMUP = 300  # the shortest warm-up that also learns the metric
LONGEST_RIDGE = 10.0  # in typical distances
DENSE = 100  # coordinates for which a dense metric is cheap, whatever the data
FIRST_STRETCH = 25  # draws after which a run is first judged
WARMUP_DEPTH, HASTY_DEPTH = 10, 6  # of trees: until a run shows promise, and once it is given up


def program_of(
    model: Model,
    rows: Rows,
    forms: Mapping[str, str],
    held: Collection[Block] = (),
    start: Array | None = None,
) -> StanProgram:
    """The program with the ``forms`` that the user forced. ``held`` blocks keep their ``start``."""
    with single_blas_thread():
        # The centre only tunes the program, so it need be neither exact nor the best of several.
        centre = find_centre(Marginal(Likelihood(model, rows), held=held), start)
        return standalone_program(centre, rows, forms)


def _capped_root(peak: Peak, posterior: Posterior) -> Array:
    """The peak's root, with no standard deviation far beyond a typical distance.

    It shrinks along its own axes, since shrinking one coordinate would turn a ridge. Collinear
    coefficients make long ones, which their normal priors bound.
    """
    is_slope = posterior.marginal.outer.has_role("a", "b", "W")
    limits = units(posterior.marginal) * np.where(is_slope, LONGEST_RIDGE, 1)
    if not (peak.sds > limits).any():
        return peak.root
    axes, lengths, turn = np.linalg.svd(peak.root / limits[:, None])
    return limits[:, None] * axes * np.minimum(lengths, 1) @ turn


def approximation(
    posterior: Posterior, coordinates: Coordinates, is_exact: bool
) -> tuple[Array, Array]:
    """The centre in Stan's free coordinates, and a root of the covariance.

    Unless it ``is_exact``, the root of a large posterior gives only the variances, roughly.
    """
    x, steps = posterior.peak.x[:, None], _capped_root(posterior.peak, posterior)
    with np.errstate(all="ignore"):
        given = posterior.given(x)
        factor, point = given.factor, given.mean
        free = factor.plan.free
        latent = factor.colour(np.eye(len(free))[:, free]) if is_exact else factor.rough_root
        centre = coordinates.free(point)
        roots = [coordinates.free(point + latent) - centre]
        if len(x):  # small steps, since the latent values need not follow ψ in a line
            above, below = (posterior.given(x + side * steps / 4).mean for side in (1, -1))
            roots.append(2 * (coordinates.free(above) - coordinates.free(below)))
    return centre[:, 0], np.nan_to_num(np.hstack(roots), posinf=0, neginf=0)


class NutsKernel(Kernel):
    """The metric is learned here, from all chains at once; Stan tunes only the step size."""

    name = "nuts"

    def refusal(self) -> str | None:
        return refusal(self.posterior.model)

    def pilot(self) -> None:
        posterior, settings = self.posterior, self.settings
        program, self._coordinates = sampling_program(posterior.centre, settings.forms)
        self._engine = backends.build(settings.backend, program)
        # Stan factorises a dense metric at every transition.
        dim, shared = self._coordinates.dim, int(posterior.model.is_shared.sum())
        is_dense = dim**3 <= DENSE**3 + DENSE * posterior.likelihood.size * shared
        root = approximation(posterior, self._coordinates, is_dense)[1]
        self._metric = _second_moments(root, is_dense)
        self._points, self._step_size = self._coordinates.declared(self._starts()).T, dim**-0.25
        # A forced form is seldom near normal, so its metric must be learned.
        first = ATTEMPTS[0]._replace(warmup=ATTEMPTS[-1].warmup) if settings.forms else ATTEMPTS[0]
        plans = (
            Attempt(
                own.warmup if settings.warmup is None else settings.warmup,
                settings.adapt_delta or own.adapt_delta,
                settings.thin or own.thin,
            )
            for own in (first, *ATTEMPTS[1:])
        )
        self._plans, self._gave_up = list(dict.fromkeys(plans)), ""

    def _starts(self) -> Array:
        """Draws of the approximation around each peak, from the half that the posterior favours."""
        posterior, generator, chains = self.posterior, self.generator, self.settings.chains
        masses = softmax([log_mass(peak, units(posterior.marginal)) for peak in posterior.peaks])
        peaks = [posterior.peaks[k] for k in generator.choice(len(masses), 4 * chains, p=masses)]
        x = [p.x + _capped_root(p, posterior) @ generator.standard_normal(len(p.x)) for p in peaks]
        found = []
        for part in in_batches(np.transpose(x), posterior.width):
            with np.errstate(all="ignore"):
                noise = posterior.noise(generator, part.shape[1])
                found.append(posterior.evaluate(posterior.given(part), noise))
        values, weights = (np.concatenate(own, axis=-1) for own in zip(*found, strict=True))
        values[:, np.isinf(weights)] = posterior.centre.point[:, None]
        return values[:, generator.choice(np.argsort(weights)[2 * chains :], chains, replace=False)]

    def _advance(
        self, warmup: int, draws: int, thin: int, depth: int = TREE_DEPTH
    ) -> tuple[Array, dict[str, Array]]:
        """Go on from where the chains stand, for values (dim, chains · draws) and their stats."""
        settings = self.settings
        nuts = backends.Nuts(
            chains=settings.chains,
            warmup=warmup,
            draws=draws * thin,
            thin=thin,
            adapt_delta=self._plans[0].adapt_delta,
            max_treedepth=settings.max_treedepth or depth,
            seed=int(self.generator.integers(2**32)),
            parallel_chains=settings.parallel_chains,
            step_size=self._step_size,
            metric="dense" if self._metric.ndim == 2 else "diag",
            adapt_metric=False,
            refresh=settings.refresh,
        )
        chains = self._engine.sample(nuts, self._points, self._metric, settings.show_progress)
        self._points, self._step_size = chains.points[:, -1], chains.stats["step_size"].mean()
        declared = chains.points.reshape(-1, chains.points.shape[2]).T
        return self._coordinates.from_declared(declared), chains.stats

    def _learn(self, values: Array) -> None:
        """The metric so far counts for as many draws as it takes to estimate one."""
        free, is_dense = self._coordinates.free(values), self._metric.ndim == 2
        squares = _second_moments(free - free.mean(axis=1, keepdims=True), is_dense)
        earlier = 20 + 5 * len(free) * is_dense
        if np.isfinite(squares).all():
            self._metric = (squares + earlier * self._metric) / (free.shape[1] + earlier)

    @property
    def _may_stop(self) -> bool:
        """A user who chose NUTS gets every run in full. A short run fails however good it is."""
        own = self.settings
        is_long = not own.is_short and own.draws > 4 * FIRST_STRETCH
        return own.sampler == "auto" and is_long and not own.watched

    def run(self, values: Array, stats: dict[str, Array]) -> Iterator[int]:
        (warmup, _, thin), (dim, chains, total) = self._plans[0], values.shape
        settings, may_stop, done = self.settings, self._may_stop, 0
        depth = WARMUP_DEPTH if may_stop else TREE_DEPTH
        if warmup >= LEARNING_WARMUP:
            for length in (warmup // 8, warmup // 4):
                self._learn(self._advance(warmup // 8, length, 1, depth)[0])
            warmup -= 3 * (warmup // 8) + warmup // 4
            if may_stop:
                self._advance(warmup - 1, 1, 1, depth)
                warmup, depth = 0, TREE_DEPTH
        ends = [FIRST_STRETCH, total // 4] * may_stop
        while done < total:
            end = ends.pop(0) if ends else total
            end = min(total, max(2 * done, FIRST_STRETCH)) if settings.watched else end
            found, own = self._advance(0 if done else warmup, end - done, thin, depth)
            values[..., done:end] = found.reshape(dim, chains, -1)
            for name, table in own.items():
                stats.setdefault(name, np.zeros((chains, total), table.dtype))[:, done:end] = table
            yield (done := end)
            if may_stop and done < total and not self._gave_up:
                begun = {name: table[:, :done] for name, table in stats.items()}
                run = Run(self.name, values[..., :done], begun, {"max_treedepth": depth})
                if self._should_stop(Draws(self.posterior.model, run), total):
                    return
                depth = TREE_DEPTH
                if self._gave_up:  # the draws keep their shape, at little cost
                    ends, thin, depth = [], 1, HASTY_DEPTH

    def _should_stop(self, begun: Draws, total: int) -> bool:
        """Whether to go on to the next plan at once. If none could converge, it gives up."""
        (plan, *later), (_, chains, done) = self._plans, begun.run.values.shape
        longest = total / done * self._plans[-1].thin / plan.thin
        found = obstacle(begun, longest) if done > FIRST_STRETCH else deep_trees(begun)
        if found and (found.is_final or plan.warmup >= LEARNING_WARMUP):
            self._gave_up = found.reason
            return False
        diverged = begun.verdict.divergent_count > MAX_DIVERGENT * chains * total
        is_slow = done > FIRST_STRETCH and slowness(begun.verdict, total / done * DOUBT)
        if plan.warmup >= LEARNING_WARMUP and slowness(begun.verdict, longest / DOUBT):
            return False  # the whole run will tell whether a longer one is worth making
        return bool(later and (found or diverged or is_slow))

    def report(self, stats: dict[str, Array]) -> tuple[dict[str, Any], bool]:
        warmup, adapt_delta, thin = self._plans[0]
        details = {
            "backend": self.settings.backend,
            "iter_warmup": warmup,
            "adapt_delta": adapt_delta,
            "max_treedepth": self.settings.max_treedepth or TREE_DEPTH,
            "steps_per_draw": thin,
        }
        return details | ({"gave_up": self._gave_up} if self._gave_up else {}), True

    def retry(self, run: Run, verdict: Diagnostics) -> bool:
        plan, last = self._plans[0], self._plans[-1]
        if self._may_stop and plan.warmup >= LEARNING_WARMUP and not self._gave_up:
            reach = last.thin / plan.thin * self.settings.draws / run.values.shape[2]
            if plan is not last and (found := slowness(verdict, reach)):
                self._gave_up = run.details["gave_up"] = found.reason
        if is_left := len(self._plans) > 1 and not self._gave_up:
            del self._plans[0]
        return is_left


def _second_moments(root: Array, is_dense: bool) -> Array:
    """root·root', or its diagonal, made safely positive."""
    variances = np.square(root).sum(axis=1)
    variances[variances == 0] = 1
    if not is_dense:
        return variances
    found = root @ root.T
    np.fill_diagonal(found, variances * (1 + 1e-10))
    return found
