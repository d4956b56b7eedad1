"""A distribution close to the posterior that can be drawn from and evaluated exactly."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from gdpar._util.arrays import Array
from gdpar.laplace.centre import units
from gdpar.laplace.quadratic import REACH
from gdpar.linalg.optimise import Peak, maximise
from gdpar.mcmc.forms import quickest
from gdpar.mcmc.margins import KNOTS, Margins
from gdpar.mcmc.mixture import Mixture, fit_mixture
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.quadrature import Integrated
from gdpar.terms.blocks import Slot, positions

PRIOR_DRAWS = 1000
SMALL_SCALE = 4.0  # standard deviations below its peak
RECENTRINGS = 5
FAR = 0.3  # of a log scale
TEMPER = 5.0  # divides their log weights, so that it removes only the hopeless ones


class Batch(NamedTuple):
    """Proposals: the mixture's ``points``, and the x and z that they stand for."""

    points: Array
    x: Array
    z: Array
    log_density: Array  # over the standard normal one of z


@dataclass(frozen=True, eq=False)
class Proposal:
    """The ``mixture``, through the ``margins``, gives x in standard deviations from its peak.

    It also gives the z at ``inner``. The rest of z is standard normal. ``dispersed`` covers the
    other places where the posterior may have mass.
    """

    posterior: Posterior
    inner: Array
    margins: Margins
    mixture: Mixture
    dispersed: Mixture | None = None

    @classmethod
    def of(
        cls, posterior: Posterior, generator: np.random.Generator, with_inner: bool = True
    ) -> "Proposal":
        found = cls.plain(posterior, posterior.inner if with_inner else None)
        parts = [found._around(other) for other in posterior.peaks[1:]]
        parts += [found._like_prior(slot, generator) for slot in posterior.weak]
        if not parts:
            found = found._recentred()
            profiled = Margins.of_profiles(found._profiles, found.size)
            return replace(found, margins=Margins(found.margins(profiled.quantiles)[0]))
        dispersed = found.mixture
        for count, part in enumerate(parts, 2):
            dispersed = dispersed.joined(part, 1 / count)
        return replace(found, mixture=dispersed, dispersed=dispersed)

    @classmethod
    def plain(cls, posterior: Posterior, inner: Array | None = None) -> "Proposal":
        """From the curvature at the peak alone."""
        inner = np.arange(0) if inner is None else inner
        margins = Margins(np.tile(KNOTS, (len(posterior.peak.x) + len(inner), 1)))
        found = cls(posterior, inner, margins, Mixture.single(np.zeros(0), np.eye(0)))
        return replace(found, mixture=found._around(posterior.peak))

    @property
    def size(self) -> int:
        return len(self.margins.quantiles)

    def _place(self, coordinates: Array, z: Array) -> Array:
        """x, from the first of the ``coordinates``. The others are written into ``z``."""
        peak = self.posterior.peak
        z[self.inner] = coordinates[len(peak.x) :]
        return peak.at(coordinates[: len(peak.x)])

    @np.errstate(all="ignore")
    def _recentred(self) -> "Proposal":
        """Around the peak that quadrature gives, with the rule that suits it there.

        Skewed effects bias Laplace's peak, and many levels make that bias many standard deviations.
        """
        if not (isinstance(posterior := self.posterior, Integrated) and self.size):
            return self
        origin, sds, count = np.zeros(self.size), np.ones(self.size), len(posterior.peak.x)
        distances = np.r_[units(posterior.marginal) / posterior.peak.sds, 10 * sds[count:]]
        start, z = origin, np.zeros((posterior.model.dim, 1))
        if not len(self.inner):  # then nothing else would correct the coefficients' approximation
            posterior = posterior.tracked_from(posterior.centre.point[:, None])
            posterior = posterior.settled(posterior.peak.x, posterior.peak.sds, z)
        for _ in range(RECENTRINGS):
            target = replace(self, posterior=posterior)._log_posterior
            peak = maximise(target, start, distances, sds, 0.5, rounds=8, step=0.7)
            x, spread = self._place(peak.x[:, None], z), posterior.peak.sds * peak.sds[:count]
            moves = np.abs(peak.x - start) / np.maximum(2 * peak.sds, FAR * distances)
            if is_far := (moves[:count] > 1).any():  # the approximation suits other scales
                posterior = posterior.tracked_from(posterior.given(x).draw(z))
                peak.x[count:], z[:], start = 0, 0, peak.x
            rules = posterior.settled(x[:, 0], spread, z).rules()
            posterior = cast(Integrated, quickest(rules, x[:, 0], spread, 0.0).posterior)
            if not is_far:
                break
        margins, root = peak.x[:, None] + peak.sds[:, None] * KNOTS, peak.root / peak.sds[:, None]
        mixture = Mixture.single(origin, root @ root.T)
        return Proposal(posterior, self.inner, Margins(margins), mixture)

    def _log_posterior(self, points: Array) -> Array:
        """Averaged over the rest of z; or the marginal, if no z is among the ``points``."""
        coordinates = self.margins(points)[0]
        if not (len(self.inner) or isinstance(self.posterior, Integrated)):
            return self.posterior.log_marginal(self._place(coordinates, coordinates[:0]))
        found = []
        for rest in self._typical:
            z = rest.repeat(coordinates.shape[1], axis=1)
            found.append(self.posterior.log_weight(self._place(coordinates, z), z))
        return np.mean(found, axis=0) - np.square(z[self.inner]).sum(axis=0) / 2

    @cached_property
    def _typical(self) -> list[Array]:
        """Two opposite z of about ±1, over which a cubic averages as it does over a normal."""
        noise = self.posterior.noise(np.random.default_rng(0), 1)
        noise[self.inner] = 0
        z = np.sign(noise) + noise / 50
        return [z, -z] if z.any() else [z]

    def _profiles(self, axes: Array, probes: Array) -> Array:
        """Along each axis the others follow their regression, all the way or only at first."""
        (root,), found = self.mixture.roots, []
        regressions = (root @ root.T)[:, axes, None]
        own = np.eye(self.size)[:, axes, None]
        for followed in (probes, 2 * np.tanh(probes / 2)):
            found.append(np.full((len(axes), len(probes)), -np.inf))
            some = np.abs(regressions - own).max(axis=(0, 2)) > (0.05 if found[1:] else -1)
            if some.any():
                points = (own * probes + (regressions - own) * followed)[:, some]
                found[-1][some] = self._log_posterior(points.reshape(self.size, -1)).reshape(
                    -1, len(probes)
                )
        return self._freed(np.maximum(*found), axes, probes)

    def _freed(self, profiles: Array, axes: Array, probes: Array) -> Array:
        """Widen the profiles of correlations and the like, which small scales leave free."""
        outer = self.posterior.marginal.outer
        scales, hypers = (np.flatnonzero(outer.has_role(role)) for role in ("scale", "hyper"))
        if (some := np.isin(axes, hypers)).any():
            points = np.eye(self.size)[:, axes[some], None] * probes
            points[scales] = -SMALL_SCALE
            free = self._log_posterior(points.reshape(self.size, -1)).reshape(-1, len(probes))
            tops = profiles[some].max(axis=1) - np.maximum(free.max(axis=1), -1e300)
            profiles[some] = np.logaddexp(profiles[some], free + tops[:, None] - 1)
        return profiles

    def _standardised(self, values: Array, generator: np.random.Generator) -> Array:
        with np.errstate(all="ignore"):
            x = self.posterior.peak.standardised(self.posterior.marginal.outer.free(values))
        return np.r_[np.nan_to_num(x), generator.standard_normal((len(self.inner), x.shape[1]))]

    def _around(self, other: Peak) -> Mixture:
        peak, size = self.posterior.peak, len(other.x)
        mean, covariance = np.zeros(self.size), np.eye(self.size)
        mean[:size], root = (other.x - peak.x) / peak.sds, other.root / peak.sds[:, None]
        covariance[:size, :size] = root @ root.T
        return Mixture.single(mean, covariance + 1e-9 * np.diag(covariance.diagonal()))

    def _like_prior(self, slot: Slot, generator: np.random.Generator) -> Mixture:
        """Like the proposal, were the outer values of ``slot`` drawn from their prior."""
        posterior, outer = self.posterior, self.posterior.marginal.outer
        own = np.flatnonzero(
            np.isin(outer.positions, positions(b for b in outer.blocks if b.slot == slot.index))
        )
        if not len(own):
            return self.mixture
        with np.errstate(all="ignore"):
            values = posterior.model.sample_prior(generator, PRIOR_DRAWS, posterior.centre.point)
            drawn = self._standardised(values, generator)[own]
        limit = 4 * np.median(np.abs(drawn), axis=1, keepdims=True) + 200
        points, (root,) = self.mixture.sample(generator, PRIOR_DRAWS), self.mixture.roots
        reach, covariance = REACH / posterior.peak.sds[own, None], root @ root.T
        # The rest follows a vanishing slot only for a while, and by an uncertain amount.
        moves = reach * np.tanh(drawn / reach) * generator.random(PRIOR_DRAWS) - points[own]
        points += covariance[:, own] @ np.linalg.solve(covariance[np.ix_(own, own)], moves)
        points[own] = np.clip(drawn, -limit, limit)
        z = np.zeros((posterior.model.dim, PRIOR_DRAWS))
        with np.errstate(all="ignore"):
            fits = posterior.likelihood(
                posterior.centre.quadratic.at(self._place(points, z), False).mean
            )
        fits = np.nan_to_num(fits, nan=-1e300, neginf=-1e300)
        weights = np.exp(np.clip((fits - np.quantile(fits, 0.98)) / TEMPER, -300, 0))
        return fit_mixture(points, weights, 4, own, generator)

    def at(self, points: Array, z: Array) -> Batch:
        """The proposals for the mixture's ``points``. ``z`` has the rest, and is written to."""
        coordinates, jacobian = self.margins(points)
        x = self._place(coordinates, z)
        log_density = (
            self.mixture.log_density(points) - jacobian - np.log(self.posterior.peak.sds).sum()
        )
        log_density += (np.square(z[self.inner]) + np.log(2 * np.pi)).sum(axis=0) / 2
        return Batch(points, x, z, log_density)

    def log_density(self, coordinates: Array) -> Array:
        """Of what the `margins` give."""
        points = self.margins.inverse(coordinates)
        return self.mixture.log_density(points) - self.margins(points)[1]

    def draw(self, generator: np.random.Generator, size: int) -> Batch:
        """z is left empty where the weights do not depend on it."""
        posterior = self.posterior
        z = np.empty((0, size)) if posterior.is_exact else posterior.noise(generator, size)
        return self.at(self.mixture.sample(generator, size), z)

    def widened(self, spread: float) -> "Proposal":
        """By as much as adds this ``spread`` to the log weights. ψ widens twice as much."""
        shares = 1.0 + (np.arange(self.size) < len(self.posterior.peak.x))
        factors = 1 + spread * shares / np.sqrt(2 * np.square(shares).sum())
        roots = self.mixture.roots * factors[:, None]
        return replace(self, mixture=replace(self.mixture, roots=roots))

    def refitted(
        self, points: Array, weights: Array, count: int, generator: np.random.Generator
    ) -> "Proposal":
        """With ``count`` components for weighted points, and still a share that is dispersed."""
        if count == len(self.mixture.shares) == 1:
            return replace(self, mixture=self.mixture.matched(points, weights))
        return self._with_mixture_of(points, weights, count, generator)

    def relearned(
        self, coordinates: Array, weights: Array, count: int, generator: np.random.Generator
    ) -> "Proposal":
        """The same for weighted ``coordinates``, with their own margins."""
        found = replace(self, margins=(margins := Margins.of_points(coordinates, weights)))
        return found._with_mixture_of(margins.inverse(coordinates), weights, count, generator)

    def _with_mixture_of(
        self, points: Array, weights: Array, count: int, generator: np.random.Generator
    ) -> "Proposal":
        focus = np.arange(len(self.posterior.peak.x) or self.size)
        mixture = fit_mixture(points, weights, count, focus, generator).cautious()
        return replace(
            self, mixture=mixture.joined(self.dispersed, 0.15) if self.dispersed else mixture
        )
