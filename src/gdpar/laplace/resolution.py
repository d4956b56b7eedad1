"""The terms whose bases need another size, judged at the centre of the model that holds them."""

from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.data.growth import needed_size, refinements
from gdpar.data.rows import Rows
from gdpar.data.smooths import SmoothBasis
from gdpar.laplace.centre import SETTLED, Centre, find_centre
from gdpar.laplace.curvature import row_terms
from gdpar.laplace.marginal import Marginal
from gdpar.laplace.starts import find_modes
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.model.smooths import SmoothTerm, smooth_terms
from gdpar.terms.base import Pilot
from gdpar.terms.references import mean_design

SLIGHT = 4.0  # a mode this far down in log mass has no say in a term's size


class Scores(NamedTuple):
    """Of each row that a curve moves: z, the slope and curvature in its height, and the weight."""

    z: Array
    slope: Array
    curvature: Array
    weight: Array
    basis: SmoothBasis


def scores_along(
    term: SmoothTerm, design: Design, rows: Rows, point: Array, unmerged: Likelihood
) -> Scores:
    """``unmerged`` is the likelihood of ``rows`` as they are."""
    slot, values = term.slot, point[:, None]
    with np.errstate(all="ignore"):
        own = row_terms(unmerged.outcomes[slot.spec.coordinate], values, None, [slot.position])
    basis = design.layout(term.terms, rows.weights).bases[term.curve.smooth]
    rate = basis.multiplier(term.curve.level)
    if term.whole.role == "b" and slot.deviations:
        rate = rate * slot.theta(values, mean_design(rows, slot.deviations.size))[rows.group, 0]
    columns = (
        basis.points()[0],
        rate * own.score.ravel(),
        rate**2 * own.information.ravel(),
        rows.counts,
    )
    moved = np.abs(columns[1]) > 0
    z, slope, curvature, weight = (column[moved] for column in columns)
    return Scores(z, slope, curvature, weight, basis)


class PilotFit:
    """The centre of a ``model`` on ``rows``, found when it is first needed and then kept."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self.model, self.rows = model, rows
        self._centre: Centre | None = None

    def centre(self, within: float = SETTLED) -> Centre:
        if self._centre is None:
            self._centre = find_centre(Marginal(Likelihood(self.model, self.rows)), within=within)
        return self._centre

    def finer_sizes(self) -> dict[Any, Any]:
        """The ``sizes`` of `learn_design` that should change."""
        return _resized_terms(self) or _finer_smooths(self)


def _resized_terms(pilot: PilotFit) -> dict[int | None, Any]:
    if not (terms := [term for term in pilot.model.terms if term.adapts]):
        return {}
    likelihood, sizes = pilot.centre().marginal.likelihood, {}
    centres = [mode.centre for mode in find_modes(pilot.centre())]
    centres = [own for own in centres if own.log_mass > centres[0].log_mass - SLIGHT]
    points, spreads = np.transpose([(own.point, own.spread) for own in centres], (1, 2, 0))
    for term in terms:
        outcome = likelihood.outcomes[term.slot.spec.coordinate]
        with np.errstate(all="ignore"):
            information = row_terms(outcome, points[:, :1], None, [term.slot.position]).information
        if size := term.resized(Pilot(points, spreads, abs(float(information.sum())))):
            sizes[term.number] = size
    return sizes


def _finer_smooths(pilot: PilotFit) -> dict[str, int]:
    """By their text, a larger k for the smooths that clearly need one and may have it."""
    model, design, rows = pilot.model, pilot.model.design, pilot.rows
    terms = [term for term in smooth_terms(model, design) if _is_adjustable(term)]
    # A field is there to take up what a smooth leaves.
    if not terms or not all(effect.grouping for _, effect in design.spec.effects):
        return {}
    point, sizes = pilot.centre().point, dict[str, int]()
    with np.errstate(all="ignore"):
        unmerged = Likelihood(model, rows, merge=False)
        for term in terms:
            scores, text = scores_along(term, design, rows, point, unmerged), term.smooth.node.text
            if len(scores.z) and (k := _finer_size(term, scores, point)):
                sizes[text] = max(k, sizes.get(text, 0))
    return sizes


def _is_adjustable(term: SmoothTerm) -> bool:
    smooth = term.smooth
    return len(smooth.variables) == 1 and not {"k", "knots", "lam"} & smooth.options.keys()


def _finer_size(term: SmoothTerm, scores: Scores, point: Array) -> int | None:
    basis, (margin,) = scores.basis, scores.basis.margins
    coefficients = term.terms.transform[term.curve.columns] @ point[term.whole.span]
    size = needed_size(
        refinements(margin, basis.points()[0]),
        lambda z: basis.functions([z], term.curve.level) @ coefficients,
        *(scores.z, scores.slope, scores.curvature, scores.weight),
    )
    return size if size > margin.size else None
