"""The record of an orchestration that did not resolve."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from gdpar._util.display import Displayed, View
from gdpar.geometry.diagnostic import Diagnosis


class Advice(NamedTuple):
    """An ``action``, its ``rationale`` and a ``falsifiable_test`` of it.

    Its ``status`` is "conjectured", since it has not been tried.
    """

    action: str
    rationale: str
    falsifiable_test: str
    status: str = "conjectured"


@dataclass(frozen=True, eq=False)
class Certificate(Displayed):
    """What was tried and seen. It does not prove that the target cannot be sampled.

    ``verdict`` is the conclusion. ``algebraic`` has the diagnosis, ``statistical`` the ledger of
    runs, ``numerical`` the budget spent, and ``reproducibility`` the settings. ``prescription``
    lists what to try next.
    """

    verdict: str
    algebraic: dict[str, Any]
    statistical: pd.DataFrame
    numerical: dict[str, Any]
    reproducibility: dict[str, Any]
    prescription: tuple[Advice, ...]

    def _view(self) -> View:
        fields = {"verdict": self.verdict, "pathology": self.algebraic["pathology"]}
        notes = [f"{advice.action} {advice.rationale}" for advice in self.prescription]
        return View("Record of attempts", fields | self.numerical, notes=notes)


_RERUN = "Run again with that change; the status should be resolved."
_BY_PATHOLOGY = {
    "multimodal": ("Break the symmetry between the modes.", "The search found separated modes."),
    "boundary": ("Reparametrise the bounded quantity.", "Its draws pile up on a bound."),
    "flat_direction": ("Remove the flat direction.", "Only a combination of coordinates is known."),
    "funnel": ("Write the culprit's block in non-centred form.", "It sets the scale of the rest."),
    "heavy_tails": ("Give the culprits priors with lighter tails.", "The target may be improper."),
}


def certify(
    diagnosis: Diagnosis,
    ledger: pd.DataFrame,
    spent: dict[str, Any],
    reproducibility: dict[str, Any],
    has_fisher: bool,
) -> Certificate:
    failures = {reason for reasons in ledger["reasons"] for reason in reasons}
    curved = diagnosis.pathology in ("funnel", "quasi_deterministic")
    stop = spent["stopped_by"]
    options = [
        (stop.startswith("max_"), (f"Raise budget[{stop!r}].", "That limit ended the search.")),
        (diagnosis.pathology in _BY_PATHOLOGY, _BY_PATHOLOGY.get(diagnosis.pathology, ("", ""))),
        (
            "divergent_rate" in failures,
            ("Map any hard edge of the density to infinity.", "Trajectories diverged."),
        ),
        (
            "edge_accept" in failures,
            ("Widen the neck, as a non-centred form does.", "The chains stalled at one edge."),
        ),
        (curved and not has_fisher, ("Supply `fisher`.", "It is a better metric than SoftAbs.")),
        (
            bool(failures & {"rhat", "ess_bulk", "ess_tail"}),
            ("Raise budget['max_iter'] and budget['max_steps'].", "The chains mixed slowly."),
        ),
    ]
    texts = [text for applies, text in options if applies]
    texts = texts or [("Raise the budget or relax the criteria.", "No level met them.")]
    conditions = diagnosis.signals["condition_number"].dropna()
    algebraic = {
        "pathology": diagnosis.pathology,
        "condition_number": float(conditions.iloc[-1]) if len(conditions) else float("nan"),
        "difficulty_slope": diagnosis.difficulty_curve["slope"],
        "grows_with_n": diagnosis.difficulty_curve["grows_with_n"],
        "culprit": diagnosis.culprit,
    }
    advice = tuple(Advice(action, why, _RERUN) for action, why in texts)
    return Certificate(
        "intractable_within_budget", algebraic, ledger, spent, reproducibility, advice
    )
