"""The built-in families by name."""

from gdpar.families.base import Family
from gdpar.families.binomial import Bernoulli, Binomial
from gdpar.families.continuous import Beta, Gamma, Gaussian, Lognormal, StudentT
from gdpar.families.counts import NegativeBinomial, Poisson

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
        Lognormal,
        Binomial,
    )
}
