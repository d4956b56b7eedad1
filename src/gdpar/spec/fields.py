"""The error of what cannot take declared effects."""

from gdpar.errors import GdparUnsupportedFeatureError

_BAYES = 'Remove them, or use gdpar() with path="bayes", by MCMC or method="laplace".'


def unsupported(what: str, remedy: str = _BAYES) -> GdparUnsupportedFeatureError:
    """The error of an estimator or analysis that would have to leave the fields out."""
    return GdparUnsupportedFeatureError(
        f"{what} does not take a model with latent() fields. {remedy}"
    )
