"""Saving and loading a fit.

An estimator with a class of its own needs nothing here: a public subclass of `Fit` is stored
under its name, and its further fields go through `gdpar.results.storage.values`.
"""

from __future__ import annotations

import os
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

import gdpar
from gdpar.data.design import Design
from gdpar.errors import GdparInputError
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.kernel import Run
from gdpar.model.build import build_model
from gdpar.model.model import Model
from gdpar.problem import Problem
from gdpar.results.storage.archive import read_archive, write_archive
from gdpar.results.storage.migration import (
    Blocks,
    blocks_of_format_1,
    fields_of_format_1,
    priors_of_format_1,
)
from gdpar.results.storage.values import Arrays, decode, decode_fields, encode, encode_fields

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


def save_fit(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write the fit, with its data, to the .npz file ``path``, for `gdpar.load_fit`."""
    if type(fit).__name__ not in gdpar.__all__:
        raise GdparInputError(f"A {type(fit).__name__} is not one of gdpar's own classes of fit.")
    design, arrays = fit.design.to_state()
    model, run = fit.problem.model, fit.posterior.run
    apart = ("options", "problem", "posterior")
    own = ["call", *(field.name for field in fields(fit) if field.name not in apart)]
    blocks = [[b.label, b.role, encode(run.values[b.span], arrays)] for b in model.blocks]
    content = {
        "class": type(fit).__name__,
        "fields": encode_fields(fit, own, arrays),
        "design": design,
        "model": encode_fields(model, ["families", "declared", "calibration"], arrays),
        "identifiability": encode(fit.problem.identifiability, arrays),
        "draws": blocks,
        "run": encode_fields(run, ["sampler", "stats", "details", "passed"], arrays),
        "attempts": list(fit.posterior.attempts),
    }
    write_archive(path, content, arrays)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Read the fit that `Fit.save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path
        The file's name.
    """
    with read_archive(path) as (content, arrays):
        cls: Any = getattr(gdpar, content["class"]) if content["class"] in gdpar.__all__ else None
        if not _is_fit(cls):
            raise GdparInputError(f"It holds a {content['class']!r}, unknown here. Upgrade gdpar.")
        problem = _problem(content, arrays)
        blocks = {(label, role): own for label, role, own in decode(content["draws"], arrays)}
        own = decode_fields(content["fields"], arrays)
        if "ridge" not in decode(content["model"]["calibration"], arrays):
            own = fields_of_format_1(problem.model, blocks, own)
            blocks = blocks_of_format_1(problem.model, blocks)
        values = _values(problem.model, blocks)
        run = Run(values=values, **decode_fields(content["run"], arrays))
        if any(table.shape != values.shape[1:] for table in run.stats.values()):
            raise ValueError("the sampler's record does not match the draws")
        draws = Draws(problem.model, run, tuple(content["attempts"]))
        options = cls._options_class(**own.pop("call"))  # newer arguments take their defaults
        return cls(options=options, problem=problem, posterior=draws, **own)


def _is_fit(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, gdpar.Fit)


def _problem(content: dict[str, Any], arrays: Arrays) -> Problem:
    design = Design.from_state(content["design"], arrays)
    rows = design.rows(design.data, outcome=True)
    stored = decode_fields(content["model"], arrays)
    families, prior, learned = stored["families"], stored["declared"], stored["calibration"]
    if "ridge" not in learned:
        learned = priors_of_format_1(design, families, prior, learned)
    model, _ = build_model(design, families, rows, prior, learned)
    return Problem(design, rows, model, decode(content["identifiability"], arrays))


def _values(model: Model, found: Blocks) -> np.ndarray:
    """The draws in this release's order of blocks, whatever the order in the file."""
    sizes = {(block.label, block.role): block.size for block in model.blocks}
    if {key: len(draws) for key, draws in found.items()} != sizes:
        raise ValueError("its draws are not those of its model")
    values = np.concatenate([found[key] for key in sizes], dtype=float)
    if values.ndim != 3 or not values.size:
        raise ValueError(f"its draws have the shape {values.shape}")
    return values
