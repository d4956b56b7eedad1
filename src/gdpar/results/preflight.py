"""Which parametrization suits each block of coefficients.

R's gdpar decides this in a pilot run. Here the Laplace fit that precedes sampling gives each
block's information ratio, and the sampler centres every coefficient partially.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar.spec.options import FORMS
from gdpar.terms.blocks import Block
from gdpar.terms.references import GroupReferences

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

TAU_CP, TAU_NCP = 5, 2
NOTE = (
    'With "auto" the sampler centres each coefficient partially, as far as the data determine '
    "it. A decision of CP or NCP then names the nearer plain form; no pilot is run."
)
_COLUMNS = [
    *("component", "dim", "decision", "decision_reason", "form", "information_ratio"),
    *("n_divergent", "div_pct", "ebfmi_min", "t_attribution"),
]


@dataclass(frozen=True, eq=False)
class PreflightSummary(Displayed):
    """The decisions for ``n_components`` components in ``n_dims`` coordinates.

    ``per_component`` has those that the aggregation ``method`` reached with the ``settings``, and
    ``overall_agreement`` the mean share of the coordinates that agree with them. ``per_dim_counts``
    counts the coordinates' own decisions.
    """

    n_components: int
    n_dims: int
    method: str
    per_component: pd.DataFrame
    overall_agreement: float
    per_dim_counts: dict[str, int]
    settings: dict[str, Any]

    def _view(self) -> View:
        shown = {name: value for name, value in vars(self).items() if np.isscalar(value)}
        table = self.per_component.set_index("component")
        return View("Pre-flight summary", shown | self.per_dim_counts, {"": table})


@dataclass(frozen=True, eq=False)
class PreflightReport(Displayed):
    """A decision for each component and coordinate, and one for each component.

    They are ``per_dim`` and ``global_decision``, made with the ``settings``.
    """

    per_dim: pd.DataFrame
    global_decision: pd.DataFrame
    settings: dict[str, Any]

    def to_frame(self) -> pd.DataFrame:
        """One row for each component and coordinate."""
        return self.per_dim.copy()

    def summary(self) -> PreflightSummary:
        """Counts of the decisions, and how far the coordinates agree."""
        decisions = self.per_dim["decision"]
        return PreflightSummary(
            n_components=len(self.global_decision),
            n_dims=int(self.per_dim["dim"].max()),
            method=self.settings["aggregation"],
            per_component=self.global_decision.copy(),
            overall_agreement=float(self.global_decision["agreement"].mean()),
            per_dim_counts={d: int((decisions == d).sum()) for d in ("CP", "NCP", "absent")},
            settings=dict(self.settings),
        )

    def format(self, level: str = "global") -> str:
        """The report as text.

        ``level`` is ``"global"`` (by component), ``"dim"`` (by coordinate) or ``"both"``.
        """
        return self._view(checks.choice("level", level, ("global", "dim", "both"))).text()

    def _view(self, level: str = "global") -> View:
        tables = {}
        if level != "dim":
            table = self.global_decision.set_index("component")
            tables["By component"] = table.assign(verdict=table["agreement"].map(_in_words))
        if level != "global":
            tables["By coordinate"] = self.per_dim.set_index(["component", "dim"])
        notes = [NOTE] if (self.per_dim["form"] == "partial").any() else []
        return View("Pre-flight report", self.settings, tables, notes)


@dataclass(frozen=True, eq=False)
class Parametrization(Displayed):
    """Whether the centred form suits, or was forced on, each component of the first slot.

    A flag is None where ``parametrization_aggregation="per_k"`` leaves it to each coordinate.
    ``report`` covers every slot. The flags are ``cp_a``, ``cp_b``, ``cp_W`` and ``cp_theta_ref``,
    and by coordinate ``cp_a_per_k`` and ``cp_W_per_k``. ``meta`` has the forms requested and the
    figures behind the decisions.
    """

    cp_a: bool | None
    cp_W: bool | None
    cp_b: bool | None
    cp_theta_ref: bool | None
    cp_a_per_k: tuple[bool, ...]
    cp_W_per_k: tuple[bool, ...]
    report: PreflightReport
    meta: dict[str, Any]

    def _view(self) -> View:
        flags = {name: value for name, value in vars(self).items() if name.startswith("cp_")}
        table = self.report.per_dim.set_index(["component", "dim"]).iloc[:, :4]
        return View("Parametrization", flags, {"": table}, self.report._view().notes)


def preflight_per_dim(report: PreflightReport) -> pd.DataFrame:
    """One row for each component and coordinate of ``report``, a ``fit.parametrization.report``."""
    return _checked(report).to_frame()


def preflight_global_decision(report: PreflightReport) -> pd.DataFrame:
    """One row for each component of ``report``, a ``fit.parametrization.report``."""
    return _checked(report).global_decision.copy()


def _checked(report: Any) -> PreflightReport:
    if not isinstance(report, PreflightReport):
        checks.reject("report", report, "the report in fit.parametrization.report")
    return report


def _in_words(agreement: float) -> str:
    if np.isnan(agreement):
        return ""
    return "uniform" if agreement == 1 else "split" if agreement <= 0.5 else "mixed"


def aggregate(decisions: Sequence[str], method: str) -> tuple[str, float]:
    """One decision for a component's coordinates, and the share of them that agree with it."""
    votes = {form: list(decisions).count(form) for form in ("CP", "NCP")}
    if not (total := sum(votes.values())):
        return "absent", np.nan
    if method == "per_k":
        return method, max(votes.values()) / total
    centred = votes["CP"] > votes["NCP"] if method == "majority" else not votes["NCP"]
    decision = "CP" if centred else "NCP"
    return decision, votes[decision] / total


def attribution(log_scale: Array, raw_norm: Array, divergent: Array) -> float:
    """A t statistic for divergences gathering where a block's scale and its raw size pull apart."""
    if not (divergent.any() and np.ptp(log_scale) and np.ptp(raw_norm)):
        return np.nan
    tension = -(log_scale - log_scale.mean()) * (raw_norm - raw_norm.mean())
    error = tension.std(ddof=1) / np.sqrt(divergent.sum())
    return float((tension[divergent].mean() - tension.mean()) / error)


def parametrization(fit: Fit) -> Parametrization:
    method = fit.options.parametrization_aggregation or "any_ncp"
    run = {
        "n_divergent": fit.diagnostics.divergent_count,
        "div_pct": fit.diagnostics.divergent_relative,
        "ebfmi_min": fit.diagnostics.efmi_min,
    }
    per_dim = pd.DataFrame([row | run for row in _rows(fit)], columns=_COLUMNS)
    parts = dict(list(per_dim.groupby("component", sort=False)))
    verdicts = {name: aggregate(part["decision"], method) for name, part in parts.items()}
    overall = pd.DataFrame(
        [(name, *verdict, method) for name, verdict in verdicts.items()],
        columns=["component", "global_decision", "agreement", "method"],
    )
    shared = {"aggregation": method, "used_preflight": bool((per_dim["form"] == "partial").any())}
    flags: dict[str, Any] = {}
    meta: dict[str, Any] = {**shared, **run, "note": NOTE, "requested": {}}
    for role, name in FORMS.items():
        part = parts.get(name, per_dim.iloc[:0])
        present = part[part["decision"] != "absent"]
        undecided = method == "per_k" and len(part) > 1 and (present["form"] == "partial").any()
        rule = "majority" if method == "per_k" else method
        flags[f"cp_{name}"] = None if undecided else aggregate(part["decision"], rule)[0] == "CP"
        meta["requested"][name] = fit.options.forms.get(role, "auto")
        if len(part) == 1:
            columns = ("decision_reason", "information_ratio", "t_attribution")
            meta |= {f"{column}_{name}": part[column].item() for column in columns}
    for name in ("a", "W"):
        flags[f"cp_{name}_per_k"] = tuple(d == "CP" for d in parts[name]["decision"])
    settings = {"tau_cp": TAU_CP, "tau_ncp": TAU_NCP, **shared, "sampler": fit.sampler["name"]}
    return Parametrization(**flags, report=PreflightReport(per_dim, overall, settings), meta=meta)


def _rows(fit: Fit) -> Iterator[dict[str, Any]]:
    """As in R, a and W always have rows; b and the anchors have them where the model does."""
    model = fit.problem.model
    slots: dict[str, dict[int, Any]] = {}
    for slot in model.slots:
        if slot.spec.modelled:
            prefix = f"{slot.spec.slot}." if slot.position else ""
            slots.setdefault(prefix, {})[slot.spec.coordinate] = slot
    for prefix, by_coordinate in slots.items():
        for role in ("a", "W", "b", "anchors"):
            field = "deviations" if role == "anchors" else role
            blocks = [
                getattr(by_coordinate.get(k), field, None) for k in range(len(model.families))
            ]
            if role in ("a", "W") or any(blocks):
                for k, block in enumerate(blocks, start=1):
                    yield {"component": prefix + FORMS[role], "dim": k, **_decide(fit, role, block)}


def _information_ratio(fit: Fit, block: Block, scale: Block) -> float:
    """The block's prior standard deviation over its posterior one."""
    if block.role == "effects":
        # Their shrinkage also counts the doubt about their mean, which caps the ratio at √groups.
        (term,) = (t for t in fit.problem.model.of_kind(GroupReferences) if t.block is block)
        values = fit.posterior.values
        prior = np.exp(np.median(values[scale.start]))
        sd = term.slot.theta(values, term.means).std(axis=1).mean()
    else:
        prior, sd = 1.0, np.sqrt(1 - fit.shrinkage[block.label])
    return float(prior / sd) if sd else np.inf


def _decide(fit: Fit, role: str, block: Block | None) -> dict[str, Any]:
    model = fit.problem.model
    block = block and next(filter(model.scale_of, block.members), None)
    if block is None or (scale := model.scale_of(block)) is None:
        return {"decision": "absent", "decision_reason": "absent_or_degenerate", "form": "absent"}
    ratio, name = _information_ratio(fit, block, scale), FORMS[role]
    if form := fit.options.forms.get(role):
        explicit = role in fit.options.own_forms
        decision, reason = form.upper(), f"user_explicit_{name}" if explicit else "user_global"
    elif ratio > TAU_CP:
        decision, reason = "CP", "filter_info_high"
    else:
        decision = "NCP"
        reason = "filter_info_low" if ratio < TAU_NCP else "filter_info_ambiguous_ncp"
    row: dict[str, Any] = {
        "decision": decision,
        "decision_reason": reason,
        "form": form or "partial",
    }
    if fit.diagnostics.divergent_count:
        values, divergent = fit.posterior.values, fit.posterior.run.stats["divergent"].ravel()
        log_scale = values[scale.start]
        norms = np.linalg.norm(values[block.span], axis=0) * np.exp(-log_scale)
        row["t_attribution"] = attribution(log_scale, norms, divergent)
    return row | {"information_ratio": ratio}
