"""Which models with fields have a sampler of their own, in place of NUTS or before it."""

from collections.abc import Iterable

import numpy as np

from gdpar.errors import GdparUnsupportedFeatureError
from gdpar.inference.posterior import Posterior
from gdpar.inference.settings import Run, Settings
from gdpar.latent.joint import Joint
from gdpar.latent.nested import require_latent_gaussian, run_nested
from gdpar.latent.rotation import rotation_runs
from gdpar.latent.sweeps import sweep_runs
from gdpar.latent.transport import FieldPosterior
from gdpar.model.likelihood import Likelihood

MANY_NODES = 1000  # from here NUTS takes 31 steps for a draw, even of a standard normal


def check_settings(likelihood: Likelihood, settings: Settings) -> None:
    """Refuse a sampler that cannot serve the model's fields, before any long work."""
    if settings.sampler == "laplace":
        require_latent_gaussian(Joint(likelihood))
    elif settings.sampler != "auto" and any(
        field.declared.kind == "tgmrf" for field in likelihood.model.fields
    ):
        raise GdparUnsupportedFeatureError(
            "A tgmrf() field has a sampler of its own, which tunes itself. Remove `sampler`, "
            "`backend`, `iter_warmup`, `adapt_delta`, `max_treedepth` and any parametrization."
        )


def sparse_runs(
    posterior: Posterior, settings: Settings, generator: np.random.Generator
) -> Iterable[Run] | None:
    """The runs to try in turn, or None if the transport serves this model."""
    assert isinstance(posterior, FieldPosterior)
    check_settings(posterior.likelihood, settings)
    if settings.sampler == "laplace":
        return [run_nested(posterior, settings, generator)]
    # Node by node, NUTS is slow to move a large field whose nodes depend on each other.
    large = (f for f in posterior.model.fields if f.parts[0].role == "nodes")
    kinds = {field.declared.kind for field in large} - {"iid"}
    # But where a modelled σ competes with the nodes, no one Gaussian suits the sweeps.
    suits = "tgmrf" in kinds or not posterior.joint.interpolates
    if settings.sampler == "auto" and kinds and suits:
        return sweep_runs(posterior, settings, generator)
    return None


def quick_runs(
    posterior: Posterior, settings: Settings, generator: np.random.Generator, attempts: list[str]
) -> Iterable[Run]:
    """The runs to try before NUTS, on a model that the transport serves."""
    if settings.sampler == "auto" and posterior.model.dim - posterior.model.n_shared >= MANY_NODES:
        return rotation_runs(posterior, settings, generator, attempts)
    return ()
