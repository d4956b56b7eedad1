"""The built-in families by name."""

from gdpar.families.base import Family
from gdpar.families.beta_binomial import BetaBinomial
from gdpar.families.binomial import Bernoulli, Binomial
from gdpar.families.categorical import Categorical, Multinomial
from gdpar.families.circular import VonMises
from gdpar.families.continuous import Beta, Gamma, Gaussian, Lognormal, StudentT
from gdpar.families.counts import NegativeBinomial, Poisson
from gdpar.families.cox import Cox
from gdpar.families.lifetimes import Exponential, Loglogistic, Weibull
from gdpar.families.ordinal import Cumulative, StoppingRatio
from gdpar.families.skewed import InverseGaussian, SkewNormal
from gdpar.families.tweedie import Tweedie
from gdpar.families.zeros import (
    HurdleGamma,
    HurdleLognormal,
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflatedBinomial,
    ZeroOneInflatedBeta,
    Zinb,
    Zip,
)

FAMILIES: dict[str, Family] = {
    family.key: family.default()
    for family in (
        Gaussian,
        Poisson,
        NegativeBinomial,
        Bernoulli,
        Beta,
        Gamma,
        StudentT,
        Tweedie,
        Zip,
        Zinb,
        HurdlePoisson,
        HurdleNegativeBinomial,
        Lognormal,
        Binomial,
        Weibull,
        Exponential,
        Loglogistic,
        BetaBinomial,
        ZeroInflatedBinomial,
        ZeroOneInflatedBeta,
        HurdleGamma,
        HurdleLognormal,
        SkewNormal,
        InverseGaussian,
        VonMises,
    )
}
# These have their slots only once they know the outcome's levels.
LEVELLED = {own.key: own.default() for own in (Cumulative, StoppingRatio, Categorical, Multinomial)}
BUILT_IN: dict[str, Family] = {**FAMILIES, **LEVELLED, Cox.key: Cox.sized()}
