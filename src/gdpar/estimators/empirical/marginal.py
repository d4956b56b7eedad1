"""The marginal likelihood of the references θ and of ψ, with all else integrated out.

With groups, θ is the anchors' mean. ψ holds the hyperparameters and the constant slots.
"""

import numpy as np
from scipy.special import logsumexp

from gdpar.errors import GdparUnsupportedFeatureError
from gdpar.laplace.marginal import Marginal
from gdpar.laplace.outer import outer_blocks
from gdpar.laplace.surface import Surface
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.terms.blocks import Block


def flat_references(model: Model) -> list[Block]:
    """A reference has a prior only if the user wrote one."""
    return [block for block in model.references if not getattr(block.prior, "is_written", False)]


def empirical_marginal(likelihood: Likelihood) -> Marginal:
    model = likelihood.model
    if fixed := [block.label for block in model.references if block.is_constant]:
        raise GdparUnsupportedFeatureError(
            f"Empirical Bayes estimates {fixed[0]}, but this model has no intercept or holds it "
            "constant. Use gdpar()."
        )
    if model.has_local_scales:
        raise GdparUnsupportedFeatureError(
            "Empirical Bayes integrates the coefficients by a normal approximation, which is far "
            'from a horseshoe. Use gdpar(), or shrink="ridge".'
        )
    outer = [*outer_blocks(model), *model.references]
    return Marginal(likelihood, outer, flat=flat_references(model))


def with_latent_references(marginal: Marginal) -> Marginal:
    """The references are integrated too, if their priors are normal or flat."""
    outer = {*outer_blocks(marginal.model)} - {*marginal.flat}
    return Marginal(marginal.likelihood, outer, flat=marginal.flat, assembly=marginal.assembly)


def log_likelihood(surface: Surface) -> float:
    """The marginal at the point visited last, without the prior of θ and ψ."""
    marginal, values = surface.marginal, surface.local.values
    own = (pair for pair in marginal.prior.own if pair[0] not in marginal.latent)
    priors = sum(prior.logpdf(values[block.span]).sum() for block, prior in own)
    return float(
        surface.value - priors - np.sum(marginal.outer.fill(values, surface.x[:, None])[1])
    )


def laplace_error(surface: Surface, draws: int, generator: np.random.Generator) -> float:
    """The exact log marginal less Laplace's, by importance sampling from the approximation."""
    marginal, local, found = surface.marginal, surface.local, []
    for done in range(0, draws, width := surface.quadratic.width):
        z = local.factor.project(local.factor.noise(generator, min(width, draws - done)))
        density = marginal.log_joint(local.values + local.factor.colour(z))
        found.append(np.nan_to_num(density + np.square(z).sum(axis=0) / 2, nan=-np.inf))
    return float(logsumexp(np.concatenate(found)) - np.log(draws) - local.log_density[0])
