"""How far a prior has moved plain coefficients from what the likelihood says."""

from collections.abc import Iterator, Sequence

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparInformationWarning, GdparNumericalError
from gdpar.families.response import NONE
from gdpar.laplace.centre import find_centre
from gdpar.laplace.marginal import Local, Marginal
from gdpar.linalg.indexed import row_norms
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.posterior import Posterior
from gdpar.model.labels import by_label, parameters
from gdpar.model.model import Model
from gdpar.terms.blocks import Parameter
from gdpar.terms.coefficients import CoefficientTerm

FAR = 2.0  # standard errors
NAMED = 3
PROBES = 500  # random directions, which give any number of standard errors to within 3%
VANISHED = 1e-8  # a gain; one far row gives long steps too, but they end before this


def prior_warnings(posterior: Posterior, draws: Draws) -> Iterator[GdparInformationWarning]:
    """Climb from the centre without the priors of plain coefficients, at the fitted scales.

    If the outcome is separated, Newton's steps stay long while the gain from them vanishes.
    """
    model, centre, held = posterior.model, posterior.centre, posterior.marginal.held
    if model.has_local_scales:  # the centre holds them, and a horseshoe is meant to move the rest
        return
    roles = ("a", "b", "W", "gamma", "reference")
    plain = [b for b in model.blocks if b.role in roles and not b.penalty and b not in held]
    # The prior of a stratum's baseline hazard is a penalty too.
    plain = [block for block in plain if not model.slots[block.slot].reference.is_baseline]
    if posterior.follows:  # without a prior, the joint mode would run off along a ridge of θ·b
        plain = [block for block in plain if block not in posterior.marginal.outer.blocks]
    outer = [block for block in posterior.marginal.outer.blocks if block not in plain]
    marginal = Marginal(posterior.likelihood, outer, held, plain, posterior.marginal.assembly)
    values, is_far, endless = centre.point[:, None], False, None
    for _ in range(45):
        local = marginal.expand(values, centre.sds)
        if not np.isfinite(decrement := local.decrement[0]):  # the likelihood has no maximum
            break
        is_far |= decrement > (FAR / 2) ** 2
        if not (is_running := _is_running(marginal, local)) and (decrement < 1e-3 or not is_far):
            if is_far and len(posterior.peaks) == 1:
                yield from _shifts(model, _with_own_noise(marginal, local), draws)
            return
        endless = local.step[:, 0] if decrement < 1e-3 else None
        if is_running and decrement < VANISHED:
            break
        values, climbed = marginal.advance(local, centre.sds)
        if not climbed[0]:
            break
    if endless is not None:
        yield _separation(model, endless)


def _with_own_noise(marginal: Marginal, local: Local) -> Local:
    """A prior that spoils the fit also inflates σ, and with it the errors that would show this."""
    model, outer = marginal.model, marginal.outer.blocks
    noise = [block for k in range(len(model.families)) if (block := model.noise(k)) in outer]
    if not (noise and model.is_linear):
        return local
    held = [block for block in outer if block not in noise]
    try:
        centre = find_centre(marginal.changed(held=held), local.values[:, 0])
        return marginal.usable(marginal.expand(centre.point[:, None], centre.sds))
    except GdparNumericalError:  # as when the free coefficients reproduce the outcome
        return local


def _is_running(marginal: Marginal, local: Local) -> bool:
    """A far row moves a long way with any step, but little beside where it already is.

    A censored row that runs off loses the same share of its log probability, 1 − 1/e, at each step.
    """
    ends = np.c_[local.values, local.values + local.step]
    for outcome in marginal.likelihood.outcomes:
        first = outcome.predictors[0]
        if outcome.family.discrete and first.slot.coefficients:
            before, after = first(ends).T
            if (np.abs(after - before) - 0.02 * np.abs(before)).max() > 0.05:
                return True
        elif "cens" in outcome.rows.known and first.slot.coefficients:
            with np.errstate(all="ignore"):
                before, after = outcome.by_row(ends)[outcome.rows.known["cens"] != NONE].T
            if (after > before / 2).any():
                return True
    return False


def _separation(model: Model, step: Array) -> GdparInformationWarning:
    names, sizes = list[str](), list[float]()
    for term in model.of_kind(CoefficientTerm):
        slot = term.slot
        components = zip((slot.a, slot.b, slot.W), term.terms.parts(), strict=True)
        can_run = slot.family.discrete or slot.family.is_partial
        for block, terms in components if can_run and not slot.position else ():
            if block:
                change = terms.transform @ step[block.span][: terms.transform.shape[1]]
                names += map(repr, terms.names)
                sizes += list(np.abs(change) / row_norms(terms.transform))
    columns = tuple(names[j] for j in np.argsort(sizes)[::-1][:5] if sizes[j] > 0.05 * max(sizes))
    return GdparInformationWarning(
        f"The outcome is separated by {', '.join(columns)}: the likelihood keeps rising as the "
        "coefficients grow, so only the prior bounds them. Their signs are supported by the "
        "data, their sizes are not.",
        columns=columns,
    )


def _shifts(model: Model, local: Local, draws: Draws) -> Iterator[GdparInformationWarning]:
    shared = np.flatnonzero(model.is_shared)
    root = np.zeros((model.dim, 1 + min(len(shared), PROBES)))
    if len(shared) > PROBES:
        noise = np.sign(local.factor.noise(np.random.default_rng(0), PROBES))
        root[:, 1:] = local.factor.colour(noise) / PROBES**0.5
    else:
        root[shared, 1:] = np.asarray(np.linalg.qr(local.factor.root(shared).T, mode="r")).T
    found, sampled = (
        by_label(filter(_is_plain, every))
        for every in (parameters(model, local.values + root), draws.parameters)
    )
    table = np.array(list(found.values()))
    errors = np.linalg.norm(table[:, 1:] - table[:, :1], axis=1)
    means = np.array([sampled[label].mean() for label in found])
    yield from filter(None, [shift_warning(list(found), means, table[:, 0], errors)])


def _is_plain(parameter: Parameter) -> bool:
    is_reference = parameter.name in ("theta_ref", "mu_theta_ref")
    is_coefficient = "term" in parameter.axes and not parameter.hyper
    return (is_reference or is_coefficient) and not (parameter.derived or parameter.is_local)


def shift_warning(
    labels: Sequence[str], posterior: Array, likelihood: Array, errors: Array
) -> GdparInformationWarning | None:
    """Names the ``posterior`` means that lie far from the ``likelihood``'s maximum, if any do."""
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.abs(posterior - likelihood) / errors
    far = [j for j in np.argsort(-gaps) if FAR < gaps[j] < np.inf]
    if not far:
        return None
    named = [
        f"{labels[j]} is {posterior[j]:.3g}, against {likelihood[j]:.3g} ± {errors[j]:.2g}"
        for j in far[:NAMED]
    ]
    named += [f"and {len(far) - NAMED} more"] * (len(far) > NAMED)
    return GdparInformationWarning(
        f"The prior has moved estimates more than {FAR:g} standard errors from what the likelihood "
        f"says: {'; '.join(named)}. If you do not mean it to, widen or leave out the priors that "
        "you wrote, and drop `shrink` or `autoscale=False`. `fit.prior` shows those in use.",
        parameters=tuple(labels[j] for j in far),
    )
