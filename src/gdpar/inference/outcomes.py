"""Sample many outcomes one at a time. They share no parameter, so their posterior is a product."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdpar.arrays import Array
from gdpar.design.design import Design
from gdpar.design.rows import Rows
from gdpar.inference.posterior import Posterior
from gdpar.inference.sampling import Draws, sample
from gdpar.inference.settings import Settings
from gdpar.model.build import build_model
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.progress import progress
from gdpar.spec.model import ModelSpec

MOST_JOINT = 8  # outcomes; for so few, one run is as quick as several


class Part(NamedTuple):
    """A factor of the posterior, and its draws."""

    posterior: Posterior
    draws: Draws


def sample_outcomes(
    model: Model, design: Design, rows: Rows, settings: Settings, generator: np.random.Generator
) -> tuple[Draws, list[Part]]:
    """The draws of the whole model, and the parts that they were made in."""

    def run(model: Model, design: Design, rows: Rows, settings: Settings) -> Part:
        posterior = Posterior.of(Likelihood(model, rows))
        return Part(posterior, sample(posterior, design, settings, generator))

    p = len(model.families)
    if p <= MOST_JOINT or model.fields or model.is_coupled or settings.sampler == "laplace":
        whole = run(model, design, rows, settings)
        return whole.draws, [whole]
    parts, values = [], np.empty((model.dim, settings.chains, settings.draws))
    with progress(p, "Sampling outcomes", settings.show_progress) as bar:
        for coordinate, positions in enumerate(_positions(model)):
            alone = _alone(model, design, rows, coordinate, model.start[positions])
            parts.append(run(*alone, replace(settings, verbose=False)))
            values[positions] = parts[-1].draws.run.values
            bar.update()
    return _joined(model, design, values, [part.draws for part in parts]), parts


def _positions(model: Model) -> list[list[int]]:
    """Where each outcome's values lie. Its blocks have the same order in a model of its own."""
    found: list[list[int]] = [[] for _ in model.families]
    for block in model.blocks:
        found[model.owner[block].spec.coordinate] += range(block.start, block.span.stop)
    return found


def _alone(
    model: Model, design: Design, rows: Rows, k: int, start: Array
) -> tuple[Model, Design, Rows]:
    assert rows.y is not None
    indices, one = model.slots_of(k), slice(k, k + 1)
    own = slice(indices[0], indices[-1] + 1)
    slots = tuple(replace(slot, coordinate=0) for slot in design.spec.slots[own])
    design = replace(
        design,
        spec=ModelSpec(design.spec.outcomes[one], slots),
        slots=design.slots[own],
        outcome_levels=design.outcome_levels[one],
    )
    rows = replace(rows, slots=rows.slots[own], y=rows.y[one])
    learned = {name: values[own] for name, values in model.calibration.items()}
    alone, _ = build_model(design, model.families[one], rows, model.declared, learned, named=True)
    return replace(alone, start=start), design, rows


def _joined(model: Model, design: Design, values: Array, parts: list[Draws]) -> Draws:
    """The sampler's record is that of the hardest outcome, so the whole fails if any part does."""
    hardest = max(
        parts,
        key=lambda d: (not d.diagnostics.converged, d.diagnostics.divergent_count, len(d.attempts)),
    )
    stats = hardest.run.stats | {"lp": np.sum([part.run.stats["lp"] for part in parts], axis=0)}
    details = hardest.run.details | {
        "outcome": hardest.design.outcome_names[0],
        "outcomes": dict(Counter(part.run.sampler for part in parts)),
    }
    run = replace(hardest.run, values=values, stats=stats, details=details)
    return Draws(model, design, run, hardest.attempts)
