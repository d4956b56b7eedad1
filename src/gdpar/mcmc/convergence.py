"""The verdict on a run of the sampler, with what to do when it fails."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENT = 0.001
MAX_SATURATED = 0.01
MIN_EFMI = 0.3


@dataclass(frozen=True, eq=False)
class Diagnostics(Displayed):
    """Convergence over every parameter; ``messages`` has an entry for each failed criterion.

    A count that a sampler does not keep is zero, and ``efmi_min`` is NaN except for NUTS.
    ``converged`` says that there is no message.

    ``summary`` has each parameter's R-hat and effective sample sizes, whose worst are ``rhat_max``,
    ``ess_bulk_min`` and ``ess_tail_min``. ``divergent_count`` and ``treedepth_saturated`` count the
    draws that diverged or reached the greatest depth; ``divergent_relative`` and
    ``treedepth_relative`` are their shares.
    """

    rhat_max: float
    ess_bulk_min: float
    ess_tail_min: float
    divergent_count: int
    divergent_relative: float
    treedepth_saturated: int
    treedepth_relative: float
    efmi_min: float
    summary: pd.DataFrame
    messages: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        return not self.messages

    def _view(self) -> View:
        fields = {name: value for name, value in vars(self).items() if np.isscalar(value)}
        return View("Diagnostics", {"converged": self.converged, **fields}, notes=self.messages)


def diagnose(
    labels: Sequence[str],
    mixing: Mapping[str, Array],
    stats: Mapping[str, Array],
    max_treedepth: int,
) -> Diagnostics:
    """Judge a run, without warning. Constant parameters are skipped, unless all are constant.

    Parameters
    ----------
    labels
        The parameters' names.
    mixing
        Their columns from ``gdpar.mcmc.mixing.mixing``.
    stats
        The sampler's arrays of shape (chains, draws). ``divergent``, ``treedepth`` and ``energy``
        are judged where present.
    max_treedepth
        The depth at which NUTS had to stop.
    """
    absent = np.zeros(1)
    divergent = stats.get("divergent", absent) > 0
    saturated = stats.get("treedepth", absent) >= max_treedepth
    columns = {name: mixing[name] for name in ("rhat", "ess_bulk", "ess_tail")}
    figures = Diagnostics(
        rhat_max=float(np.fmax.reduce(mixing["rhat"], initial=np.nan)),
        ess_bulk_min=float(np.fmin.reduce(mixing["ess_bulk"], initial=np.nan)),
        ess_tail_min=float(np.fmin.reduce(mixing["ess_tail"], initial=np.nan)),
        divergent_count=int(divergent.sum()),
        divergent_relative=float(divergent.mean()),
        treedepth_saturated=int(saturated.sum()),
        treedepth_relative=float(saturated.mean()),
        efmi_min=float(np.fmin.reduce(efmi(stats["energy"]))) if "energy" in stats else np.nan,
        summary=pd.DataFrame(columns, index=pd.Index(labels, name="variable")),
    )
    messages = (*_mixing_faults(figures, mixing), *_sampler_faults(figures, max_treedepth))
    return replace(figures, messages=messages)


def efmi(energy: Array) -> Array:
    """Each chain's energy Bayesian fraction of missing information."""
    with np.errstate(all="ignore"):
        centred = energy - energy.mean(axis=1, keepdims=True)
        return (np.diff(energy) ** 2).sum(axis=1) / (centred**2).sum(axis=1)


def _mixing_faults(figures: Diagnostics, mixing: Mapping[str, Array]) -> Iterator[str]:
    constant = mixing["sd"] == 0
    unjudged = np.isnan(mixing["rhat"]) & ~constant
    if constant.all():
        yield "No parameter moved from its start. Raise `iter_warmup` and `adapt_delta`."
    elif unjudged.any():
        label = figures.summary.index[unjudged][0]
        yield (
            f"R-hat cannot be computed for {label}: its draws are too few or"
            " not all finite. Raise `iter_sampling`, or give it a more informative prior."
        )
    if figures.rhat_max > MAX_RHAT:
        yield (
            f"R-hat is {figures.rhat_max:.4f} for {figures.summary['rhat'].idxmax()}, above"
            f" {MAX_RHAT}: the chains disagree. Raise `iter_warmup` and `iter_sampling`; if that"
            " does not help, simplify the model or use more informative priors."
        )
    for part, least in (("bulk", figures.ess_bulk_min), ("tail", figures.ess_tail_min)):
        if least < MIN_ESS:
            yield (
                f"The {part} effective sample size is {int(least)} for"
                f" {figures.summary[f'ess_{part}'].idxmin()}, below {MIN_ESS}, so its"
                f" {'mean' if part == 'bulk' else 'interval'} is imprecise. Raise `iter_sampling`."
            )


def _sampler_faults(figures: Diagnostics, max_treedepth: int) -> Iterator[str]:
    if figures.divergent_relative > MAX_DIVERGENT:
        yield (
            f"{figures.divergent_count} transitions ({figures.divergent_relative:.2%}) diverged, so"
            " the draws may be biased. Raise `adapt_delta` towards 0.999, or use more informative"
            " priors for the scales."
        )
    if figures.treedepth_relative > MAX_SATURATED:
        yield (
            f"{figures.treedepth_saturated} transitions ({figures.treedepth_relative:.1%}) stopped"
            f" at the tree depth of {max_treedepth}. Raise `max_treedepth`, or remove nearly"
            " collinear terms."
        )
    if figures.efmi_min < MIN_EFMI:
        yield (
            f"E-BFMI is {figures.efmi_min:.3f} in one chain, below {MIN_EFMI}, so the tails may be"
            " unexplored. Try another `parametrization`, or more informative priors for the scales."
        )
