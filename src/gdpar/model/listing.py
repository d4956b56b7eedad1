"""The priors that a model uses, by label."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from gdpar.spec.distributions import Distribution
from gdpar.spec.prior import Prior
from gdpar.terms.blocks import PLAIN_ROLES, Block
from gdpar.terms.horseshoe import Horseshoe
from gdpar.terms.precisions import Fixed, Scaled
from gdpar.terms.priors import FixedPrior

if TYPE_CHECKING:
    from gdpar.model.model import Model


def _described(model: Model) -> Iterator[tuple[Block, str, str]]:
    """Each block, its prior, and the scale of that if it is not the label's own."""
    for block in model.blocks:
        slot, prior, precision = model.slots[block.slot], block.prior, model.precision_of.get(block)
        if shape := model.lkj_of.get(block):
            yield block, f"lkj({shape:g})", ""
        elif isinstance(prior, FixedPrior):
            on_link = block.role == "constant" and prior.link is None and not prior.is_constant
            link = slot.family.links[slot.position].name
            note = f" ({link} scale)" * (on_link and link != "identity")
            if block.role == "hyper" and not prior.is_written:
                note = block.label.removeprefix(block.labels[0])
            yield block, _rounded(prior.distribution), note
        elif isinstance(precision, Fixed):
            sd = model.calibration["precision"][block.slot][0]["sd"]
            yield block, f"weak joint normal (pseudo-data of sd {sd:.4g})", ""
        elif isinstance(precision, Horseshoe):
            yield block, f"horseshoe({', '.join(own.label for own in precision.hypers)})", ""
        elif isinstance(precision, Scaled) and not isinstance(precision.scale, Block):
            yield block, _rounded(Distribution("normal", (0.0, precision.scale))), ""
        elif block.labels and (scale := model.scale_of(block)):
            yield block, f"ridge({scale.label})", ""


def _rounded(distribution: Distribution) -> str:
    """Arguments to a thousandth of the last one, which is the scale of the data-driven priors."""
    if all(value == float(f"{value:.8g}") for value in distribution.args):
        return str(distribution)
    digits = 3 - math.floor(math.log10(abs(distribution.args[-1]) or 1))
    arguments = tuple(round(value, max(digits, 0)) for value in distribution.args)
    return str(replace(distribution, args=arguments))


def prior_in_use(model: Model) -> Prior:
    """The declared prior, with the distributions that were really used."""
    # Where all of a component is pooled, the prior of its scale says so.
    used, wholes = [], {own.label for slot in model.slots for own in slot.coefficients}
    for block, text, note in _described(model):
        if text.startswith("lkj(") and isinstance(block.prior, FixedPrior):
            used.append((block.label, _rounded(block.prior.distribution)))
        elif block.labels and block.role not in PLAIN_ROLES:
            used.append((block.labels[0] + note, text))
        elif block.role in PLAIN_ROLES and not (block.label in wholes and model.scale_of(block)):
            used.append((block.label, text))
    return replace(model.declared, used=tuple(used))


def prior_table(model: Model) -> pd.DataFrame:
    """Each label that takes a prior: its ``prior``, and the ``source`` of that."""
    declared, found = model.declared, {}
    for block, text, note in _described(model):
        for label in block.labels:
            source = "written" if getattr(block.prior, "is_written", False) else "default"
            for name, keys in declared.keys.items():
                if (key := keys.best(label)) is not None:
                    source = f"{name}[{key!r}]"
                    break
            if source == "default" and declared.shrink == text.partition("(")[0]:
                source = "shrink"
            found[label] = (text + note, source)
    return pd.DataFrame(found.values(), pd.Index(found, name="variable"), ["prior", "source"])
