"""Checks, after fitting, for parameters that the prior decides more than the data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import softmax

from gdpar.errors import GdparInformationWarning
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.outcomes import Part
from gdpar.mcmc.posterior import Posterior
from gdpar.results.prior_shift import prior_warnings
from gdpar.terms.blocks import Slot
from gdpar.terms.priors import FixedPrior
from gdpar.terms.references import GroupReferences

UNINFORMED, WEAK = 0.1, 0.5  # contractions of the prior variance
OUTSIDE_KNOTS = 0.05
RIVAL_SHARE = 0.01


def contraction(draws: Draws) -> pd.DataFrame:
    """For each modelled slot, how much of its reference's prior variance the data removed."""
    rows = []
    for slot in draws.model.slots:
        if slot.reference.is_baseline:  # its prior is a roughness penalty, and meant to matter
            continue
        if slot.spec.modelled and isinstance(prior := slot.reference.prior, FixedPrior):
            before = np.inf if prior.is_constant else prior.distribution.variance
            if prior.link and not (prior.is_improper or prior.is_constant):
                # Its variance on the link scale has no closed form.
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
    yield from _missed_modes(posterior, draws)
    yield from prior_warnings(posterior, draws)
    for term in model.of_kind(GroupReferences):
        slot = term.slot
        if slot.spec.basis and (knots := slot.spec.basis.boundary_knots):
            theta = slot.theta(draws.values, term.means)
            if (outside := np.mean((theta < knots[0]) | (theta > knots[1]))) > OUTSIDE_KNOTS:
                low, high = np.quantile(theta, [0.005, 0.995])
                yield GdparInformationWarning(
                    f"{outside:.0%} of the draws of {term.block.label} lie beyond the boundary "
                    f"knots, where W is constant. Widen them to cover {low:.3g} to {high:.3g}."
                )


def _missed_modes(posterior: Posterior, draws: Draws) -> Iterator[GdparInformationWarning]:
    centres = [mode.centre for mode in posterior.modes]
    for other, share in zip(centres[1:], softmax([c.log_mass for c in centres])[1:], strict=True):
        gaps = np.abs(other.point - centres[0].point) / np.minimum(other.spread, centres[0].spread)
        values, at = draws.values, int(np.nan_to_num(gaps).argmax())
        nearer = np.abs(values[at] - other.point[at]) < np.abs(values[at] - centres[0].point[at])
        # A proposal crosses between modes that differ in outer values.
        is_crossed = posterior.follows and at in posterior.marginal.outer.positions
        is_crossed = is_crossed and draws.run.sampler != "nuts"
        if share > RIVAL_SHARE and not is_crossed and nearer.mean() < share / 10:
            block = next(b for b in posterior.model.blocks if b.span.stop > at)
            yield GdparInformationWarning(
                f"The posterior has several modes that differ in {block.label}, and the draws miss "
                f'one with roughly {share:.0%} of the mass. Use sampler="auto". If it is in use, '
                "simplify b or W, or write a prior that rules one mode out."
            )
