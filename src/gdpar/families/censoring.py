"""Kaplan and Meier's estimate, and replicated outcomes censored as a study censored its own."""

from dataclasses import dataclass

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.response import INTERVAL, LEFT, NONE, RIGHT, Response


def hazards(
    times: Array, events: Array, weights: Array | None, entry: Array | None = None
) -> tuple[Array, Array]:
    """The distinct times of events, and the share of those at risk who had one at each."""
    weights = np.ones(len(times)) if weights is None else weights
    events = events & (weights > 0)
    distinct, at = np.unique(times[events], return_inverse=True)

    def reaching(ends: Array) -> Array:
        passed = np.searchsorted(distinct, ends, side="right")
        return np.bincount(passed, weights, len(distinct) + 1)[:0:-1].cumsum()[::-1]

    at_risk = reaching(times) - (0 if entry is None else reaching(entry))
    return distinct, np.minimum(np.bincount(at, weights[events], len(distinct)) / at_risk, 1)


def _limits(
    y: Array, is_censored: Array, response: Response, entry: Array | None, uniforms: Array
) -> Array:
    """Each row's limit on the right. One that was not reached is drawn, given that.

    This is the conditional bootstrap of Davison and Hinkley (1997, section 3.5).
    """
    distinct, shares = hazards(y, is_censored, response.weights, entry)
    total = np.r_[0, np.cumsum(-np.log1p(-np.minimum(shares, 1 - 1e-15)))]
    reached = total[np.searchsorted(distinct, y)] - np.log1p(-uniforms)
    drawn = np.r_[distinct, np.inf][np.searchsorted(total, reached, side="right") - 1]
    return np.where(is_censored, y, drawn)


@dataclass(frozen=True, eq=False)
class CensoringScheme:
    """How each row of ``response`` is seen: as at most ``floor``, as above ``ceiling``, or else
    exactly. A row that was censored to an interval has its two ends for those, and is not exact.
    """

    response: Response
    floor: Array
    ceiling: Array

    @classmethod
    def drawn(cls, response: Response, generator: np.random.Generator) -> "CensoringScheme":
        y, code = response.y, response.known.get("cens")
        if code is None:
            return cls(response, np.array(-np.inf), np.array(np.inf))
        up, down = generator.random((2, len(y)))
        ceiling = _limits(y, code == RIGHT, response, response.known.get("entry"), up)
        mirrored = np.where(code == LEFT, -y, np.nextafter(-y, np.inf))  # its floor was below y
        floor = -_limits(mirrored, code == LEFT, response, None, down)
        upper, is_interval = response.known.get("upper", y), code == INTERVAL
        return cls(response, np.where(is_interval, y, floor), np.where(is_interval, upper, ceiling))

    def applied(self, y: Array) -> Response:
        """What the study would have recorded of the outcomes ``y``."""
        known = dict(self.response.known)
        if "cens" in known:
            is_interval = known["cens"] == INTERVAL
            inside = np.where(is_interval, INTERVAL, NONE)
            known["cens"] = np.select([y <= self.floor, y > self.ceiling], [LEFT, RIGHT], inside)
            y = np.where(
                known["cens"] == INTERVAL, self.floor, np.clip(y, self.floor, self.ceiling)
            )
        return Response(y, self.response.weights, known)


def as_recorded(response: Response, replicates: Array, generator: np.random.Generator) -> Array:
    """``replicates`` (draws, rows), each cut at the limits of left and right censoring."""
    if "cens" not in response.known:
        return replicates
    found, is_interval = replicates.copy(), response.known["cens"] == INTERVAL
    for own in found:
        scheme = CensoringScheme.drawn(response, generator)
        own[~is_interval] = np.clip(own, scheme.floor, scheme.ceiling)[~is_interval]
    return found
