"""From a user's model arguments to a checked model: the stage that every estimator shares."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from gdpar._util import limits
from gdpar._util.progress import progress
from gdpar.data.binding import (
    check_levels_used,
    counted_levels,
    total_of,
    with_levels,
    with_thresholds,
)
from gdpar.data.design import Design
from gdpar.data.identify import check_design
from gdpar.data.intake import as_table
from gdpar.data.learn import learn_design
from gdpar.data.report import IdentifiabilityReport
from gdpar.data.request import amount
from gdpar.data.rows import Rows
from gdpar.errors import (
    GdparError,
    GdparInformationWarning,
    GdparInputError,
    GdparWarning,
    warn,
    withheld,
)
from gdpar.families.base import Family
from gdpar.families.categorical import Categorical, Multinomial
from gdpar.families.resolve import gdpar_family, observed_as, resolve_families
from gdpar.laplace.proper import require_proper
from gdpar.laplace.resolution import PilotFit
from gdpar.model.build import build_model
from gdpar.model.defaults import calibrate
from gdpar.model.labels import check_keys, check_labels
from gdpar.model.model import Model
from gdpar.model.rebase import rebased
from gdpar.spec.options import FORMS, Options
from gdpar.spec.prior import gdpar_prior
from gdpar.spec.resolve import declared_effects, left_side, named_slots, resolve_model
from gdpar.spec.response import Left, addition
from gdpar.spec.terms import variables
from gdpar.spec.tree import Node


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with its training rows."""

    design: Design
    rows: Rows
    model: Model
    identifiability: IdentifiabilityReport

    def recalibrated(self, rows: Rows, anchor: Any) -> Model:
        """The model with the default priors and the start that ``rows`` would have given it."""
        families, prior = self.model.families, self.model.declared
        learned = calibrate(self.design, families, rows, prior, anchor)
        return build_model(self.design, families, rows, prior, learned)[0]


@progress(None, "Reading the data")
def prepare(
    options: Options,
    data: Any,
    draws: int = 0,
    seen: Callable[[Rows], Rows] = lambda rows: rows,
) -> Problem:
    """Learn the model that ``options`` define from ``data``.

    ``draws`` is how many a sampler is to keep of each parameter. Default priors and the sizes of
    smooths are learned from the rows as they are ``seen``, such as with an offset from outside.
    """
    return piloted(options, data, draws, seen)[0]


def piloted(
    options: Options, data: Any, draws: int = 0, seen: Callable[[Rows], Rows] = lambda rows: rows
) -> tuple[Problem, PilotFit]:
    """`prepare`, and the fit that judged the sizes, from which an estimator may go on."""
    table, sizes = as_table(data), dict[Any, Any]()
    problem = _problem(options, table, draws, sizes, seen)
    pilot = PilotFit(problem.model, seen(problem.rows))
    # A finer basis may pass a limit of size, and a failed search is the estimator's to report.
    with suppress(GdparError), withheld():
        while finer := pilot.finer_sizes():
            problem = _problem(options, table, draws, sizes | finer, seen)
            pilot, sizes = PilotFit(problem.model, seen(problem.rows)), sizes | finer
    require_proper(pilot)
    for term in problem.model.terms:
        term.check_size()
    grown = {text: k for text, k in sizes.items() if isinstance(text, str)}
    for text, k in grown.items() if options.verbose else ():
        warn(
            GdparInformationWarning(
                f"{text} was too stiff for the data, so it has k={k}. Write a k to fix its size, "
                "as when neighbouring rows are dependent and the curve should not follow that."
            )
        )
    return problem, pilot


def _problem(
    options: Options,
    table: pd.DataFrame,
    draws: int,
    sizes: Mapping[Any, Any],
    seen: Callable[[Rows], Rows],
) -> Problem:
    prior = gdpar_prior() if options.prior is None else options.prior
    left, weights, trials = _amounts(options)
    if (
        "event" in left.additions
        and isinstance(options.family, str)
        and options.family == "gaussian"
    ):
        raise GdparInputError(
            'Surv() needs a family for times, such as family="cox" or "weibull". If a censored '
            'normal outcome is meant, pass family=gdpar_family("gaussian").',
            argument="family",
        )
    left, family, trials = _counted_forms(left, options.family, trials)
    by_row: dict[str, Any] = {"group": options.group, "group_covariates": options.group_covariates}
    by_row |= {"weights": weights, "trials": trials}
    taken_columns = [name for given in by_row.values() for name in _columns_named(given, table)]
    effects, table = declared_effects(options.formula, options.amm, options.latents, table)
    modelled = named_slots(options.formula, options.amm)

    def learned_on(kept: pd.DataFrame) -> tuple[Design, Rows, tuple[Family, ...], dict[str, Any]]:
        """The outcomes' levels come from the ``kept`` rows."""

        @cache
        def bound(p: int) -> tuple[tuple[Family, ...], dict[str, list[str]]]:
            families, unused = with_levels(resolve_families(family, p), left, kept, modelled)
            return observed_as(families, left.additions, left.sigma), unused

        spec = resolve_model(
            options.formula,
            options.amm,
            options.W,
            slots_of=lambda p: [member.slots for member in bound(p)[0]],
            by_level=lambda p: [isinstance(member, Categorical) for member in bound(p)[0]],
            columns=table.columns,
            exclude=taken_columns,
            width=lambda name: _width(table, name),
            left=left,
            effects=effects,
        )
        families, unused = bound(len(spec.outcomes))
        spec = with_thresholds(spec, families)
        settings: dict[str, Any] = {"na_action": options.na_action, "draws": draws, "sizes": sizes}
        found = learn_design(spec, table, families, autoscale=prior.autoscale, **settings, **by_row)
        return *found, families, unused

    design, rows, families, unused = learned_on(table)
    if unused and len(design.dropped):  # they may have been the only rows of a level
        with withheld():
            design, rows, families, unused = learned_on(table.iloc[design.kept])
    check_levels_used(design.outcome_names, families, rows, unused)
    families = tuple(own.fitted_to(rows.response(k)) for k, own in enumerate(families))
    plain = design, rows  # identifiability is judged on centred columns, whatever the priors
    design, rows = rebased(design, rows, families, prior)
    flat = options.path != "bayes"
    learned = calibrate(design, families, seen(rows), prior, options.anchor, flat)
    model, taken = build_model(design, families, rows, prior, learned)
    groups, shared = len(design.group_levels), int(model.is_shared.sum())
    limits.check_model_size(shared, groups, len(model.modelled) * bool(groups), draws)
    limits.check_result_size(model.dim * draws, "The draws", "Lower `iter_sampling` or `chains`.")
    check_labels(model)
    check_keys(model)
    rigor, skip = options.id_check_rigor, options.skip_id_check
    report = check_design(*plain, anchors=learned["anchor"], rigor=rigor, skip=skip)
    if idle := [name for name in prior.given if name not in taken]:
        warn(
            GdparWarning(
                f"No parameter of this model takes the prior for {', '.join(idle)}. "
                "`fit.prior` shows the priors that were used."
            )
        )
    _warn_of_unused_forms(options, model)
    return Problem(design, rows, model, report)


def _warn_of_unused_forms(options: Options, model: Model) -> None:
    roles = {block.role for block in model.blocks}
    scaled: set[str] = {
        block.role for block in model.blocks if model.scale_of(block) and block.role != "effects"
    }
    scaled |= {"anchors" for slot in model.slots if slot.deviations}
    for role, name in FORMS.items():
        if role in options.own_forms and role not in scaled:
            lack = "groups" if role == "anchors" else f"{name}(...) term"
            if role in roles:
                lack = f'learned scale for {name}, as gdpar_prior(shrink="ridge") would give it'
            warn(GdparWarning(f"`parametrization_{name}` has no effect: the model has no {lack}."))


def _amounts(options: Options) -> tuple[Left, Any, Any]:
    """The left side without its weights and trials, and those, from there or from the arguments."""
    left, found = left_side(options.formula), []
    additions = dict(left.additions)
    for name in ("weights", "trials"):
        given = getattr(options, name)
        if (text := additions.pop(name, None)) is not None:
            if given is not None:
                raise GdparInputError(
                    f"The formula has {name}({text}), and `{name}` is given too. Keep one.",
                    argument=name,
                )
            node = addition(text)
            given = node.value if node.kind in ("column", "literal") else text
        found.append(given)
    return replace(left, additions=additions), found[0], found[1]


def _counted_forms(left: Left, family: Any, trials: Any) -> tuple[Left, Any, Any]:
    """The left side, family and trials, where several columns of counts are one outcome."""
    if not isinstance(family, str | Family):
        return left, family, trials
    (chosen,) = resolve_families(family, 1)
    if isinstance(chosen, Multinomial):
        return counted_levels(left, chosen, trials)
    listed, family, trials = _binomial_forms(left.outcomes, chosen, trials)
    return replace(left, outcomes=listed), family, trials


def _binomial_forms(left: list[Node], family: Family, trials: Any) -> tuple[list[Node], Any, Any]:
    """The outcomes, family and trials, with R's two ways of leaving out the trials read.

    ``cbind(successes, failures)`` is one outcome, and a lone outcome has one trial in each row.
    """
    if trials is not None or len(left) > 2 or not family.needs_trials:
        return left, family, trials
    if len(left) == 1:
        is_plain = family.key == "binomial"  # single trials say nothing of the others' slots
        return left, gdpar_family("bernoulli", family.link) if is_plain else family, None
    successes, failures = left
    if failures.kind == "chain" and failures.value == ("-",):
        total, taken = failures.args
        # New rows then need only their totals.
        if taken.text == successes.text and total.kind in ("column", "literal"):
            return [successes], family, total.value
    return [successes], family, total_of(left)


def _columns_named(argument: Any, table: pd.DataFrame) -> list[str]:
    if not isinstance(argument, str):
        return []
    is_formula = argument.lstrip().startswith("~") and argument not in table.columns
    with suppress(GdparInputError):  # reported when the argument itself is read
        return variables(argument) if is_formula else amount(argument, table.columns).columns()
    return []


def _width(table: pd.DataFrame, name: str) -> int:
    column = table[name]
    if column.ndim > 1 or column.dtype != object:
        return 1
    cells = (cell for cell in column if is_list_like(cell) or not pd.isna(cell))
    first = next(cells, None)
    return len(first) if isinstance(first, list | tuple | np.ndarray) else 1
