"""Average effects in the population from which the rows, or their groups, were sampled."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import stdtrit

from gdpar._util.arrays import Array
from gdpar.causal.arms import Contrast
from gdpar.results.prediction import predicted_slots


def sampled_units(contrast: Contrast) -> dict[str, Array]:
    """Each row's level in the groupings of either arm, except those that lie inside another."""
    found: dict[str, Array] = {}
    for fit, side in zip(contrast.arms, (contrast.treat, contrast.ctrl), strict=True):
        if side.rows.group is not None:
            found[str(fit.design.group_name)] = side.rows.group
        for (_, effect), own in zip(fit.design.spec.effects, side.rows.effects, strict=True):
            if effect.grouping and own.index is not None:
                found[effect.grouping] = own.index
    kept = {n for own in contrast.arms.groupings for n, mode in own.modes.items() if mode == "own"}
    found = {name: codes for name, codes in found.items() if name in kept and np.ptp(codes)}
    for name, codes in list(found.items()):
        others = [other for key, other in found.items() if key != name]
        if any(pd.Series(other).groupby(codes).nunique().max() == 1 for other in others):
            del found[name]
    return found


def population_averages(contrast: Contrast, weights: Array, rng: np.random.Generator) -> Array:
    """`Contrast.averages`, with the error of having sampled these units added to the draws.

    That is a Student t times a cluster-robust standard error. Crossed groupings add one each.
    """
    means = contrast.averages(weights)
    draws, count = means.copy(), means.shape[-1]
    groupings: dict[str, Array | None] = {**sampled_units(contrast)}
    for name, codes in (groupings or {"": None}).items():
        if codes is None:  # the units are the rows, and a row of weight 2 is two of them
            codes, copies = np.arange(weights.shape[1]), np.where(weights > 0, weights, 1)
        else:
            codes, copies = pd.factorize(codes)[0], np.ones((1, 1))
        centres, variances = _unit_deviations(contrast, weights, codes, means)
        if all(fit.design.group_name == name for fit in contrast.arms):
            variances *= _independent_share(contrast, np.unique(codes, return_index=True)[1])
        squares = np.maximum(((centres**2 + variances) / copies[:, None]).sum(axis=2), 0)
        masses = np.array([np.bincount(codes, own) for own in weights])
        mass, spread = (own.sum(axis=1)[:, None] for own in (masses, masses**2 / copies))
        freedom = np.maximum(mass**2 / spread - 1, 1)  # from Kish's effective number of units
        se = np.sqrt(squares * (1 + 1 / freedom)) / mass
        draws += se[..., None] * stdtrit(freedom, (rng.permutation(count) + 0.5) / count)[:, None]
    return draws


def _unit_deviations(contrast: Contrast, weights: Array, codes: Array, means: Array) -> Array:
    """The posterior mean and variance (sets, names, units) of each unit's sum of deviations."""
    order = np.argsort(codes, kind="stable")  # so that one unit's sum is unfinished at a time
    weights, codes = weights[:, order], np.r_[codes[order], codes.max() + 1]
    found, unfinished = np.zeros((2, *means.shape[:2], codes[-1])), np.zeros_like(means)
    for stretch, effects in contrast.take(order).blocks():
        first, stop = codes[stretch.start], codes[stretch.stop]
        members = (codes[stretch] - first, np.arange(effects.shape[1]))
        for i, j in np.ndindex(means.shape[:2]):
            sums = csr_array((weights[i, stretch], members)) @ (effects[j] - means[i, j])
            sums[0] += unfinished[i, j]
            done, unfinished[i, j] = sums[: stop - first], sums[stop - first :].sum(axis=0)
            centre = done.mean(axis=1)
            found[:, i, j, first:stop] = centre, np.vecdot(done, done) / sums.shape[1] - centre**2
    return found


def _independent_share(contrast: Contrast, heads: Array) -> Array:
    """(names, groups): how much of a group's posterior variance is variance between effects.

    Separate fits take a group's two references as independent, and then all of it is. If they have
    the correlation ρ and the reliability B, their posterior means show only B² of the covariance,
    which leaves the share 1 − ρ(1 + B). ``heads`` has a row of each group.
    """
    sides = (contrast.treat, contrast.ctrl)
    groups = [np.asarray(side.rows.group)[heads] for side in sides]
    known = [len(fit.design.group_levels) for fit in contrast.arms]
    shared = (groups[0] < known[0]) & (groups[1] < known[1])
    shares = np.ones((len(contrast.names), len(heads)))
    if shared.sum() < 3:
        return shares
    slots = [predicted_slots(fit, contrast.type) for fit in contrast.arms]
    for share, pair in zip(shares, zip(*slots, strict=True), strict=True):
        if not all(slot.deviations for slot in pair):
            continue
        gaps = []
        for side, slot, codes in zip(sides, pair, groups, strict=True):
            assert slot.deviations is not None
            own = side.values[slot.deviations.span]
            gaps.append(own[codes[shared]] - own[codes[shared]].mean(axis=0))
        one, other = (gap.mean(axis=1) / gap.std() for gap in gaps)
        reliability = one.std() * other.std()
        correlation = np.clip(np.mean(one * other) / reliability**2, -1, 1)
        share[shared] = 1 - correlation * (1 + reliability)
    return shares
