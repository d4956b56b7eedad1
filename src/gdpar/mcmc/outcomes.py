"""Sample outcomes one at a time. Unless a term ties them, their posterior is a product."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.progress import progress
from gdpar._util.threads import cores
from gdpar.data.design import Design
from gdpar.data.rows import Rows
from gdpar.mcmc.callback import Callback, Draw, Reader
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.policy import empty_run, finished, sample, tuned_kernels
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.settings import Settings
from gdpar.model.build import build_model
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.terms.blocks import Block, positions

MOST_PLAIN = 3  # normal regressions that are sampled together


class Part(NamedTuple):
    """A factor of the posterior, and its draws."""

    posterior: Posterior
    draws: Draws


def _splits(model: Model) -> bool:
    """A few normal regressions leave only their σ to propose, which one run does best."""
    count = len(model.families)
    is_plain = all(map(model.noise, range(count))) and not any(p.hypers for p in model.precisions)
    return count > (MOST_PLAIN if is_plain else 1) and not model.is_coupled


def sample_outcomes(
    model: Model,
    design: Design,
    rows: Rows,
    settings: Settings,
    generator: np.random.Generator,
    callback: Callback | None = None,
) -> tuple[Draws, list[Part]]:
    """The draws of the whole model, and the parts that they were made in."""
    pieces, places = [(model, rows)], [np.arange(model.dim)]
    if _splits(model) and settings.sampler != "laplace":
        places = _positions(model)
        pieces = [_alone(model, design, rows, k, model.start[at]) for k, at in enumerate(places)]
    own = replace(settings, verbose=settings.verbose and len(pieces) == 1, watched=bool(callback))
    posteriors = (Posterior.of(Likelihood(*piece)) for piece in pieces)
    if callback:
        with cores(settings.parallel_chains):
            reader = Reader(model, rows)
            parts = _watched(list(posteriors), places, own, generator, reader, callback)
    else:
        parts = []
        with progress(
            len(pieces), "Sampling outcomes", settings.show_progress and len(pieces) > 1
        ) as bar:
            for posterior in posteriors:
                parts.append(Part(posterior, sample(posterior, own, generator)))
                bar.update()
    if len(parts) == 1:
        return parts[0].draws, parts
    return _joined(model, design, places, [part.draws for part in parts]), parts


def _watched(
    posteriors: list[Posterior],
    places: list[Array],
    settings: Settings,
    generator: np.random.Generator,
    reader: Reader,
    callback: Callback,
) -> list[Part]:
    """Show the callback each draw as it is made. It cannot unsee them, so no run is repeated."""
    attempts: list[list[str]] = [[] for _ in posteriors]
    pairs = zip(posteriors, attempts, strict=True)
    kernels = [next(tuned_kernels(posterior, settings, generator, own)) for posterior, own in pairs]
    runs, ready = list(map(empty_run, kernels)), [0] * len(kernels)
    streams = [kernel.run(run.values, run.stats) for kernel, run in zip(kernels, runs, strict=True)]
    try:
        for index in range(settings.draws):
            points = np.empty((settings.chains, reader.model.dim))
            for k, (run, at) in enumerate(zip(runs, places, strict=True)):
                while ready[k] <= index:
                    ready[k] = next(streams[k])
                points[:, at] = run.values[:, :, index].T
            if any([callback(Draw.at(chain, index, reader, p)) for chain, p in enumerate(points)]):  # noqa: C419
                break
    finally:
        for stream in streams:
            stream.close()  # type: ignore[attr-defined]
    done = zip(kernels, runs, attempts, strict=True)
    return [
        Part(kernel.posterior, finished(kernel, run, index + 1, own)) for kernel, run, own in done
    ]


def _positions(model: Model) -> list[Array]:
    """Where each outcome's values lie. Its blocks have the same order in a model of its own."""
    found: list[list[Block]] = [[] for _ in model.families]
    for block in model.blocks:
        found[model.slots[block.slot].spec.coordinate].append(block)
    return list(map(positions, found))


def _alone(model: Model, design: Design, rows: Rows, k: int, start: Array) -> tuple[Model, Rows]:
    assert rows.y is not None
    indices, one = model.slots_of(k), slice(k, k + 1)
    own = slice(indices[0], indices[-1] + 1)
    slots = tuple(replace(slot, coordinate=0) for slot in design.spec.slots[own])
    numbers = [number for number, (i, _) in enumerate(design.spec.effects) if i in indices]
    design = replace(
        design,
        spec=replace(design.spec, outcomes=design.spec.outcomes[one], slots=slots),
        slots=design.slots[own],
        outcome_levels=design.outcome_levels[one],
        effects=tuple(design.effects[number] for number in numbers),
    )
    effects = tuple(rows.effects[number] for number in numbers)
    rows = replace(rows, slots=rows.slots[own], y=rows.y[one], effects=effects)
    learned = {name: values[own] for name, values in model.calibration.items()}
    alone, _ = build_model(design, model.families[one], rows, model.declared, learned, named=True)
    return replace(alone, start=start), rows


def _joined(model: Model, design: Design, places: list[Array], parts: list[Draws]) -> Draws:
    """The sampler's record is that of the hardest outcome, so the whole fails if any part does."""
    hardest = max(
        parts,
        key=lambda d: (not d.verdict.converged, d.verdict.divergent_count, len(d.attempts)),
    )
    values = np.empty((model.dim, *hardest.run.values.shape[1:]))
    for at, part in zip(places, parts, strict=True):
        values[at] = part.run.values
    stats = hardest.run.stats | {"lp": np.sum([part.run.stats["lp"] for part in parts], axis=0)}
    details = hardest.run.details | {
        "outcome": design.outcome_names[parts.index(hardest)],
        "outcomes": dict(Counter(part.run.sampler for part in parts)),
    }
    run = replace(hardest.run, values=values, stats=stats, details=details)
    return Draws(model, run, hardest.attempts, tuple(parts))
