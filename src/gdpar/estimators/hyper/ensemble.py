"""Train the members, refit the last layer of each by REML, and pool their draws.

The pool is one model with every member's features. A member's draws are one of its chains, and
are 0 on the features of the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar._util.parallel import repeat
from gdpar.data.networks import Network, Site
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError
from gdpar.estimators.hyper.control import Control
from gdpar.estimators.vcm.estimate import Estimate, estimate
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.model.build import build_model
from gdpar.problem import Problem
from gdpar.terms.coefficients import CoefficientTerm

FEWEST_GROUPS = 5  # that a network of θ needs
W_FEATURES = 4  # a smooth function of one number has few that matter
FEWEST_HELD = 5
# The variance of each row's weight in training. A Bayesian bootstrap has 1, but the last layer,
# refitted to the rows as they are, undoes part of the members' differences.
RESAMPLING = 1.5


@dataclass(frozen=True, eq=False)
class Member:
    networks: dict[Site, Network]
    estimate: Estimate
    record: dict[str, Any]


@dataclass(frozen=True, eq=False)
class TrainedEnsemble:
    problem: Problem
    posterior: Draws
    shrinkage: dict[str, float]
    records: list[dict[str, Any]]


def network_sites(problem: Problem) -> list[Site]:
    """The parts in which a network can add something to the plain terms."""
    sites, counted = [], problem.rows.counts > 0
    for i, (slot, own) in enumerate(zip(problem.model.slots, problem.rows.slots, strict=True)):
        for role, columns in (("a", own.a[counted]), ("b", own.b[counted])):
            width = columns.shape[1]
            if width and len(np.unique(columns.round(9), axis=0)) > width + 1:
                sites.append((i, role))
        if slot.W and len(problem.design.group_levels) >= FEWEST_GROUPS:
            sites.append((i, "W"))
    return sites


def check_size(problem: Problem, control: Control, draws: int) -> None:
    """Refuse, before any training, an ensemble that is too large."""
    model, rows = problem.model, problem.rows
    features = control.members * sum(
        W_FEATURES * rows.slots[i].x.shape[1] if role == "W" else control.hidden[-1]
        for i, role in network_sites(problem)
    )
    remedy = "Lower `members` or the last of `hidden` in `hyper_control`."
    limits.check_limit(features, limits.SHARED_PARAMETERS, "The networks", "features", remedy)
    limits.check_limit(features * len(rows), limits.DESIGN_CELLS, "The design", "cells", remedy)
    groups, shared = len(problem.design.group_levels), int(model.is_shared.sum()) + features
    limits.check_model_size(shared, groups, len(model.modelled) * bool(groups))
    limits.check_result_size((model.dim + features) * draws, "The draws", "Lower `draws`.")
    units = sum(control.hidden) * min(len(rows), control.batch_size or len(rows))
    limits.check_result_size(4 * units, "A training step", "Set `batch_size` in `hyper_control`.")


def with_networks(problem: Problem, networks: Mapping[Site, Sequence[Network]]) -> Problem:
    """``problem`` with these networks, in place of any that it has."""
    slots = tuple(
        replace(slot, networks={role: tuple(own) for (j, role), own in networks.items() if j == i})
        for i, slot in enumerate(problem.design.slots)
    )
    design, model = replace(problem.design, slots=slots), problem.model
    rows = design.complete(problem.rows)
    model, _ = build_model(design, model.families, rows, model.declared, model.calibration)
    return replace(problem, design=design, rows=rows, model=model)


def fit_ensemble(
    problem: Problem,
    whole: Rows,
    control: Control,
    draws: int,
    generator: np.random.Generator,
    verbose: bool,
) -> TrainedEnsemble:
    """``problem`` has no networks. Like its columns, theirs are centred on the ``whole`` rows."""
    count = np.count_nonzero(problem.rows.counts)
    if round(control.validation * count) < FEWEST_HELD:
        raise GdparInputError(
            f"Each member must hold out {FEWEST_HELD} rows, but a `validation` share of "
            f'{control.validation:g} of {count:,} rows is fewer. Raise it, or use path="vcm".',
            argument="hyper_control",
        )
    task = partial(_member, problem, whole, network_sites(replace(problem, rows=whole)), control)
    each = [-(-draws // control.members)] * control.members
    members = repeat(task, each, seed=generator, description="Training", verbose=verbose)
    return _pool(problem, members)


def refit_ensemble(
    control: Control, draws: int, problem: Problem, generator: np.random.Generator
) -> tuple[Draws, tuple[str, ...]]:
    """A `gdpar.results.refit.Refitter`. The old networks saw other rows, so they are dropped."""
    plain = with_networks(problem, {})
    whole = plain.design.rows(plain.design.data, outcome=True)
    found = fit_ensemble(plain, whole, control, draws, generator, False).posterior
    return found, found.diagnostics.messages


def _member(
    problem: Problem,
    whole: Rows,
    sites: list[Site],
    control: Control,
    draws: int,
    generator: np.random.Generator,
) -> Member:
    from gdpar.estimators.hyper.training import train

    rows = problem.rows
    order = generator.permutation(np.flatnonzero(rows.counts))
    held, kept = map(rows.take, np.split(order, [round(control.validation * len(order))]))
    shape = np.maximum(kept.counts, 1) / RESAMPLING
    kept = replace(kept, weights=kept.counts * generator.gamma(shape, 1 / shape))
    trained = train(problem.model, kept, held, sites, control, generator)
    networks = {}
    for site, layers in trained.layers.items():
        width = control.hidden[-1]
        bare = Network(control.activation, layers, np.eye(width), np.zeros((1, width)))
        if site[1] == "W":
            networks[site] = _anchored(bare, problem, site[0], trained.references)
        else:
            networks[site] = _centred(bare, getattr(whole.slots[site[0]], site[1]), whole)
    own = with_networks(problem, {site: [network] for site, network in networks.items()})
    found = estimate(own, draws, True, generator)
    record = {"best_step": trained.best, "steps": trained.steps, "validation_loss": trained.loss}
    return Member(networks, found, record)


def _unexplained(units: Array, plain: Array, weights: Array) -> tuple[Array, Array]:
    """The regression of the units on the plain columns, and the weighted residuals."""
    root = np.sqrt(weights / weights.sum())[:, None]
    explained = np.linalg.lstsq(plain * root, units * root, rcond=1e-10)[0]
    return explained, (units - plain @ explained) * root


def _scale(rest: Array, units: Array) -> float:
    """What gives the features a total variance of 1, unless they are only rounding error."""
    return 1 / (max(np.linalg.norm(rest), 1e-4 * np.abs(units).mean()) or 1.0)


def _centred(bare: Network, plain: Array, rows: Rows) -> Network:
    """Features with mean 0 and no linear part, so that the plain coefficients keep all of that."""
    units = bare.units(plain)
    explained, rest = _unexplained(units, np.c_[plain, np.ones(len(plain))], rows.counts)
    scale = _scale(rest, units)
    return replace(bare, readout=scale * bare.readout, explained=scale * explained)


def _anchored(bare: Network, problem: Problem, i: int, references: list[Array]) -> Network:
    """The main features of θ, across the groups, that the basis of W does not span."""
    slot = problem.model.slots[i]
    (term,) = problem.model.of_kind(CoefficientTerm, slot)
    assert term.basis is not None
    plain = term.basis.gaps(dict(zip(problem.model.slots, references, strict=True))).T
    units = bare.units(references[i][:, None]) - bare.units(np.full((1, 1), slot.anchor))
    explained, rest = _unexplained(units, plain, np.ones(len(units)))
    readout = np.linalg.eigh(rest.T @ rest)[1][:, ::-1][:, :W_FEATURES] * _scale(rest, units)
    explained = np.vstack([explained @ readout, np.zeros(readout.shape[1])])
    return replace(bare, readout=readout, explained=explained)


def _pool(problem: Problem, members: list[Member]) -> TrainedEnsemble:
    networks = {site: [member.networks[site] for member in members] for site in members[0].networks}
    pooled = with_networks(problem, networks)
    runs = [member.estimate.posterior for member in members]
    values = np.zeros((pooled.model.dim, len(runs), runs[0].values.shape[1]))
    shrinkage = {}
    for position, block in enumerate(pooled.model.blocks):
        for m, run in enumerate(runs):
            own = run.model.blocks[position]
            start = block.start + m * own.size * (own.size < block.size)
            values[start : start + own.size, m] = run.values[own.span]
        if (
            block.label in members[0].estimate.shrinkage
        ):  # a draw has only one member's degrees of freedom
            shares = [member.estimate.shrinkage[block.label] for member in members]
            shrinkage[block.label] = float(np.mean(shares)) * own.size / block.size
    faults = list(dict.fromkeys(fault for run in runs for fault in run.run.details["faults"]))
    together = Run("normal", values, {}, {"approximate": True, "faults": faults}, not faults)
    posterior = Draws(pooled.model, together)
    return TrainedEnsemble(pooled, posterior, shrinkage, [member.record for member in members])
