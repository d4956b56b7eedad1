"""Checks, after fitting, for parameters that the prior decides more than the data."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from gdpar.errors import GdparInformationWarning, GdparNumericalError
from gdpar.inference.newton import Newton
from gdpar.inference.outcomes import Part
from gdpar.inference.posterior import Posterior
from gdpar.inference.quadratic import Factor, Quadratic
from gdpar.inference.sampling import Draws
from gdpar.model.blocks import Slot
from gdpar.model.labels import Parameter, by_label, parameters
from gdpar.results.prior_shift import FAR, largest_shift, shift_warning

UNINFORMED, WEAK = 0.1, 0.5  # contractions of the prior variance
OUTSIDE_KNOTS = 0.05
RIVAL_SHARE = 0.01


def contraction(draws: Draws) -> pd.DataFrame:
    """For each modelled slot, how much of its reference's prior variance the data removed."""
    rows = []
    for slot in draws.model.slots:
        if slot.spec.modelled and (prior := slot.reference.prior):
            before = prior.distribution.variance
            if prior.link:  # its variance on the link scale has no closed form
                before = prior.sample(np.random.default_rng(0), 20_000).var()
            after = draws.values[slot.reference.start].var()
            share = 1 - after / before if np.isfinite(before) else np.nan
            status = (
                "information_error" if share < UNINFORMED else "warn" if share < WEAK else "pass"
            )
            label = slot.reference.label
            message = f"The data remove {max(share, 0):.0%} of the prior variance of {label}."
            if np.isnan(share):
                status, message = "skipped", f"The prior of {label} has no variance."
            rows.append((_slot_name(slot), after, before, share, status, message))
    columns = ["slot", "var_post", "var_prior", "contraction", "status", "message"]
    return pd.DataFrame(rows, columns=columns)


def _slot_name(slot: Slot) -> str:
    return slot.prefix[:-1] if slot.position else slot.prefix + slot.spec.slot


def information_warnings(
    parts: list[Part], draws: Draws, verbose: bool
) -> Iterator[GdparInformationWarning]:
    if any(slot.position and slot.spec.modelled for slot in draws.model.slots):
        report = contraction(draws)
        weak = report[report["contraction"] < (WEAK if verbose else UNINFORMED)]
        if len(weak):
            message = " ".join([*weak["message"], "The prior matters here, so check `fit.prior`."])
            yield GdparInformationWarning(message, report=report, slots=tuple(weak["slot"]))
    for part in parts:
        yield from _shape_warnings(*part)


def _shape_warnings(posterior: Posterior, draws: Draws) -> Iterator[GdparInformationWarning]:
    model = posterior.model
    if (rival := posterior.centre.rival) and rival.share > RIVAL_SHARE:
        values, centre = draws.values[rival.position], posterior.centre.point[rival.position]
        if np.mean(abs(values - rival.value) < abs(values - centre)) < rival.share / 4:
            block = next(b for b in model.blocks if b.span.stop > rival.position)
            cause = (
                "The data may hold quick waves, or noise: compare fits with a smaller k and with a "
                "fixed `lam`."
                if block.penalty
                else "Either the prior of theta_ref disagrees with the data, so widen it; or the "
                "groups' references are too alike to fix the sign of b or W, so move those terms "
                "to a."
            )
            yield GdparInformationWarning(
                f"The posterior has two modes that differ in {block.label}, and the draws miss "
                f"the smaller one (about {rival.share:.1%} of the mass). {cause}"
            )
    yield from _missed_plateaus(posterior, draws)
    if columns := _separating(posterior, draws):
        yield GdparInformationWarning(
            f"The outcome is separated by {', '.join(columns)}: the likelihood keeps rising as the "
            "coefficients grow, so only the prior bounds them. Their signs are supported by the "
            "data, their sizes are not.",
            columns=columns,
        )
    elif moved := _moved_by_prior(posterior, draws):
        yield moved
    for slot in model.grouped:
        if slot.anchors and slot.spec.basis and (knots := slot.spec.basis.boundary_knots):
            theta = draws.values[slot.anchors.span]
            if (outside := np.mean((theta < knots[0]) | (theta > knots[1]))) > OUTSIDE_KNOTS:
                low, high = np.quantile(theta, [0.005, 0.995])
                yield GdparInformationWarning(
                    f"{outside:.0%} of the draws of {slot.anchors.label} lie beyond the boundary "
                    f"knots, where W is constant. Widen them to cover {low:.3g} to {high:.3g}."
                )


def _missed_plateaus(posterior: Posterior, draws: Draws) -> Iterator[GdparInformationWarning]:
    for slot, low, high, share, _ in posterior.plateaus:
        values = draws.values[slot.reference.start]
        if share > RIVAL_SHARE and np.mean((low < values) & (values < high)) < share / 4:
            yield GdparInformationWarning(
                f"The draws miss a plateau of the posterior (roughly {share:.0%} of the mass), "
                f"where {slot.reference.label} is so extreme that the likelihood is flat. Give it "
                "a narrower prior, or compare with a family that lacks it."
            )


def _moved_by_prior(posterior: Posterior, draws: Draws) -> GdparInformationWarning | None:
    """Compare the plain coefficients with their maximum under flat priors, at the fitted scales."""
    model, point = posterior.model, posterior.centre.point
    if model.fields:
        return None
    roles = ("a", "b", "W", "gamma", "reference")
    plain = [block for block in model.blocks if block.role in roles and not block.penalty]
    newton = Newton(posterior.likelihood, flat=plain)
    rest, pull = posterior.centre.data.copy(), Quadratic.zero(model)
    for block in (*newton.penalised, *plain):
        (pull if block in plain else rest).add_prior(model, block, point)
    # Where the likelihood has no maximum, it says nothing to compare with.
    with suppress(np.linalg.LinAlgError, GdparNumericalError):
        held = newton.free.copy()
        held[[block.start for block in model.blocks if block.role == "constant"]] = False
        if largest_shift(Factor(rest, held).root, pull.gradient[: model.n_shared]) < FAR / 2:
            return None
        local = newton.maximise(point, tolerance=1e-3, steps=30)
        moves = np.pad(local.factor.root, ((0, model.dim - model.n_shared), (1, 0)))
        found, sampled = (
            by_label(p for p in every if _is_plain(p))
            for every in (
                parameters(model, draws.design, local.point[:, None] + moves),
                draws.parameters,
            )
        )
        table = np.array(list(found.values()))
        errors = np.linalg.norm(table[:, 1:] - table[:, :1], axis=1)
        means = np.array([sampled[label].mean() for label in found])
        return shift_warning(list(found), means, table[:, 0], errors)
    return None


def _is_plain(parameter: Parameter) -> bool:
    is_reference = parameter.name in ("theta_ref", "mu_theta_ref")
    return (is_reference or "term" in parameter.axes) and not (
        parameter.derived or parameter.is_local
    )


def _separating(posterior: Posterior, draws: Draws) -> tuple[str, ...]:
    """The columns along which a discrete outcome's likelihood has no maximum.

    Without priors, Newton's steps then stay long while the gain from them vanishes.
    """
    model = posterior.model
    slots = [s for s in model.slots if not s.position and s.family.discrete and s.coefficients]
    if not slots or model.fields:
        return ()
    firsts = [slot.coefficients[0].members[0] for slot in slots]
    flat = [*(slot.reference for slot in slots), *(b for b in firsts if not b.penalty)]
    fixed = [b for b in model.blocks if b not in flat and b.role != "anchors"]
    newton, point = Newton(posterior.likelihood, fixed, flat), posterior.centre.point
    with suppress(GdparNumericalError):  # more columns than rows, which has its own warning
        for _ in range(30):
            local = newton.local(point)
            # A far row moves a long way with any step, but little beside where it already is.
            moves = [
                np.abs(terms.jacobians[0].shared @ local.step[terms.jacobians[0].span])
                - 0.02 * np.abs(outcome.predictors[0].at(point))
                for outcome, terms in zip(
                    newton.likelihood.outcomes, local.expansion.terms, strict=True
                )
            ]
            if max(move.max() for move in moves) < 0.05:
                break
            if local.decrement < 1e-3:
                return _moving_columns(draws, slots, local.step)
            if (moved := newton.advance(local)) is None:
                break
            point = moved
    return ()


def _moving_columns(draws: Draws, slots: list[Slot], step: np.ndarray) -> tuple[str, ...]:
    names, sizes = [], []
    for slot in slots:
        design = draws.design.slots[draws.model.slots.index(slot)]
        block, terms = next(
            p for p in zip((slot.a, slot.b, slot.W), design.parts(), strict=True) if p[0]
        )
        assert block is not None
        change = terms.transform @ step[block.span][: terms.transform.shape[1]]
        names += [repr(name) for name in terms.names]
        sizes += list(np.abs(change) / np.linalg.norm(terms.transform, axis=1))
    return tuple(names[j] for j in np.argsort(sizes)[::-1][:5] if sizes[j] > 0.05 * max(sizes))
