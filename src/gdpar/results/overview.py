"""What a fit says about itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.display import View
from gdpar._util.text import listing
from gdpar.data.request import covariates
from gdpar.families.categorical import Categorical
from gdpar.families.levels import Levelled
from gdpar.families.response import CENSORING, Response
from gdpar.model.smooths import smooth_terms
from gdpar.results.groupings import spreads
from gdpar.results.prediction import prediction_names, replicate_names
from gdpar.results.reported import SLOPE
from gdpar.results.slope_variation import slope_table
from gdpar.results.tables import LEVEL, NotedFrame, with_level
from gdpar.spec.amm import AmmSpec, Components
from gdpar.spec.model import SlotSpec
from gdpar.spec.terms import names_in
from gdpar.terms.blocks import Parameter
from gdpar.terms.groups import INTERCEPT

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

MOST_LOCAL = 12  # rows of groups and nodes that a summary prints


class Summary(NotedFrame):
    """Prints every column, and counts the rows of groups in place of listing many."""

    _folded: pd.Index | None = None

    def _view(self) -> View:
        shown, lines = pd.DataFrame(self), list(self.attrs.get("notes", ()))
        if self._folded is not None and (hidden := shown.index.isin(self._folded)).any():
            first, last = shown.index[hidden][[0, -1]]
            lines.insert(0, f"Not shown: {hidden.sum():,} rows, from {first} to {last}.")
            shown = shown[~hidden]
        return View("", tables={"": shown}, notes=lines)

    def __repr__(self) -> str:
        return self._view().text().lstrip("\n")

    def _repr_html_(self) -> str:
        return self._view().html()


def summary(fit: Fit, level: float = LEVEL) -> pd.DataFrame:
    """One row for each parameter, in the units of the data. Those of single groups come last.

    Each slot starts with its ``Intercept``, where every column is 0, and with b or W and groups
    the ``slope`` of their columns at the mean reference. ``attrs["notes"]``, printed under the
    table, holds what is needed to read it.

    Parameters
    ----------
    level
        The probability between the outer quantiles.
    """
    checks.level(level)
    shown = [p for p in fit._reported if not p.is_basis]
    labels = pd.Index([label for p in shown for label in p.labels], name="variable")
    table = Summary(
        with_level(fit._mixing_of(shown), (p.draws for p in shown), level), index=labels
    )
    if (local := sum(len(p.draws) for p in shown if p.is_local)) > MOST_LOCAL:
        table._folded = labels[-local:]
    if found := notes(fit):
        table.attrs["notes"] = found
    return table


def amm(fit: Fit) -> AmmSpec | dict[str, AmmSpec]:
    """The terms as an `amm_spec`; if several slots are modelled, a dict with that of each."""
    found = {}
    for name in fit.slot_names:
        own = [slot for slot in fit.design.spec.slots if slot.slot == name or fit.K == 1]
        own = [slot for slot in own if slot.modelled]
        terms = {slot.coordinate: Components(slot.a, slot.b) for slot in own}
        dims = tuple(terms.get(k, Components()) for k in range(fit.p))
        basis = next((slot.basis for slot in own if slot.basis), None)
        x_vars = names_in(node for slot in own if slot.x for node in covariates(slot.x))
        shape: dict[str, Any] = {"p": fit.p, "dims": dims} if fit.p > 1 else vars(dims[0])
        texts = dict.fromkeys(e.text for slot in own for e in slot.effects if e.in_full)
        effects = f"~{' + '.join(texts)}" if texts else None
        found[name] = AmmSpec(W=basis, x_vars=tuple(x_vars) or None, effects=effects, **shape)
    return found if fit.K > 1 else found[fit.slot_names[0]]


def notes(fit: Fit) -> tuple[str, ...]:
    design, families = fit.design, fit.problem.model.families
    found = [
        f"Outcome {name}: {levels[1]!r} is 1 and {levels[0]!r} is 0."
        for name, levels, family in zip(
            design.outcome_names, design.outcome_levels, families, strict=True
        )
        if levels and family.binary
    ]
    found += dict.fromkeys(own.reading for own in families if isinstance(own, Levelled))
    found += _cautions(fit)
    if fit.sampler.get("approximate"):
        found.append("The posterior is approximate (Laplace), so R-hat does not apply.")
    if any(slot.networks for slot in design.slots):
        found.append(
            "Coefficients are the linear part of what the networks fit. Intervals for a mean can "
            "cover less than their level where it bends sharply; see conformal() for responses."
        )
    smooths = smooth_terms(fit.problem.model, fit.design)
    if degrees := [f"{term.name} {term.edf(fit.shrinkage):.1f}" for term in smooths]:
        found.append(f"Effective degrees of freedom: {'; '.join(degrees)}. See curve().")
    if any(p.name == SLOPE for p in fit._leading):
        found.append("slope is a column's whole slope at mu_theta_ref; a, b and W are its parts.")
    if any(own.prefix + INTERCEPT in own.reference.labels for own in fit.problem.model.modelled):
        found.append("Intercept has a prior, so theta_ref too is at x = 0, not at the means.")
    if not design.group_levels and any(slot.b for slot in design.spec.slots):
        found.append("Without groups the data see only c_b = theta_ref·b; b is derived from it.")
    if not design.group_levels and any(slot.x for slot in design.spec.slots):
        found.append("The shape of W needs groups. Without them the data see only W_slope.")
    return tuple(found)


def _cautions(fit: Fit) -> Iterator[str]:
    """What the user chose that the results do not show."""
    slots = fit.problem.model.slots
    if fit.options.skip_id_check:
        yield "The test for collinear terms was skipped (skip_id_check=True)."
    for family in {slot.family.name: slot.family for slot in slots}.values():
        if any(spec.did_status == "user_responsible" for spec in family.identifiability):
            yield f"The family {family.name} is not declared identifiable."
    anchor = fit.options.anchor
    is_default = isinstance(anchor, str) and anchor == "prior_mean"
    if not is_default and not any(slot.W for slot in slots):
        yield "`anchor` has no effect: it says where W is zero, and the model has no W."


def view(fit: Fit) -> View:
    """The population's parameters, and then each grouping's sds and correlations."""
    parameters = [p for p in fit._reported if not p.is_basis]
    shared = {p.stem: p for p in parameters if not p.is_local}
    sections = {
        f"Groups: {name} ({count:,} levels)": [shared.pop(stem) for stem in stems]
        for name, count, stems in spreads(fit.problem.model)
    }
    tables = {k: _table(fit, own) for k, own in {"": [*shared.values()], **sections}.items()}
    if (shares := slope_table(fit, LEVEL)) is not None:
        caption = "Share of the variance of the groups' slopes that the reference explains"
        tables[caption] = shares.drop(columns="q50")
    units = "groups and nodes" if any("node" in p.axes for p in parameters) else "groups"
    count = sum(len(p.draws) for p in parameters if p.is_local)
    hidden = f"summary() also has {count:,} rows for {units}." + " See ranef()." * bool(sections)
    lines = [*[hidden] * bool(count), *notes(fit), *fit.warnings]
    return View("gdpar fit", _fields(fit), tables, lines)


def _table(fit: Fit, parameters: list[Parameter]) -> pd.DataFrame:
    columns = ["mean", "sd", "q05", "q95"]
    if fit.path not in ("vcm", "hyper"):
        columns += ["rhat", "ess_bulk", "ess_tail"]
    labels = pd.Index([label for p in parameters for label in p.labels], name="variable")
    return pd.DataFrame(fit.posterior.mixing_of(parameters), labels, columns)


def _fields(fit: Fit) -> dict[str, Any]:
    design = fit.design
    _, chains, draws = fit.posterior.run.values.shape
    families = [f"{family.name} ({family.link} link)" for family in fit.problem.model.families]
    modelled = [slot for slot in design.spec.slots if slot.modelled]
    is_plain = fit.K == 1 and not isinstance(fit.family, Categorical)
    names = design.outcome_names if is_plain else prediction_names(fit)
    fields = {
        "path": fit.path,
        "family": ", ".join(families if len(set(families)) > 1 else families[:1]),
        "outcome": ", ".join(replicate_names(fit.problem.model)),
        "formula": "; ".join(map(_formula, names, modelled)),
        "AMM level": design.spec.level,
        "p": fit.p,
        "anchor": any(slot.x for slot in modelled) and fit.anchor,
        "n": f"{len(fit.problem.rows):,}",
        **_how_seen(fit.problem.rows.response(0)),
        "dropped": len(design.dropped) > 0 and f"{len(design.dropped):,} incomplete rows",
        "redundant": listing(design.redundant, len(design.redundant)) or False,
        "weights": design.arguments["weights"] or False,
        "groups": bool(design.group_levels)
        and f"{len(design.group_levels):,} ({design.group_name})",
        "sampler": f"{fit.sampler['name']}, {chains} chains of {draws:,} draws",
        "converged": fit.sampler["name"] not in ("laplace", "normal") and _convergence(fit),
    }
    if fit.sampler["name"] == "laplace":
        fields["sampler"] = f"none: {chains * draws:,} draws from a Laplace approximation"
        if "log_evidence" in fit.sampler:
            fields["log evidence"] = f"{fit.sampler['log_evidence']:.2f}"
        if "pareto_k" in fit.sampler:
            fields["Pareto k"] = "{pareto_k:.2f} (efficiency {efficiency:.0%})".format(
                **fit.sampler
            )
    return {name: value for name, value in fields.items() if value is not False}


def _how_seen(response: Response) -> dict[str, str]:
    """Counts by which to check the coding of a status, and what else the left side says."""
    known, found = response.known, {}
    if "cens" in known:
        counts = {name: np.count_nonzero(known["cens"] == code) for name, code in CENSORING.items()}
        exact = counts.pop("none")
        sides = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        found["censored"] = f"{sides or 0} ({exact:,} events or exact values)"
    words = {"lb": "below", "ub": "above", "entry": "by delayed entry"}
    if bounds := [word for name, word in words.items() if name in known]:
        found["truncated"] = ", ".join(bounds)
    return found | ({"standard errors": "known"} if "se" in known else {})


def _convergence(fit: Fit) -> str:
    verdict = fit._verdict
    return (
        f"{verdict.converged} (R-hat up to {verdict.rhat_max:.3f}, bulk ESS from "
        f"{verdict.ess_bulk_min:.0f}, {verdict.divergent_count} divergences)"
    )


def _formula(name: str, slot: SlotSpec) -> str:
    parts = zip("abW", (slot.a, slot.b, slot.x), strict=True)
    terms = [f"{part}({text.lstrip('~ ')})" for part, text in parts if text]
    terms += [effect.text for effect in slot.effects]
    return f"{name} ~ {' + '.join([*terms, *map('offset({})'.format, slot.offsets)]) or 1}"
