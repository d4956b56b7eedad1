"""Lay out the parameters of a design."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gdpar.design.design import Design
from gdpar.design.rows import Rows
from gdpar.design.scaling import Terms
from gdpar.design.smooths import Penalty
from gdpar.families.base import Family
from gdpar.model import calibration
from gdpar.model.blocks import Block, JointNormal, Role, Slot
from gdpar.model.model import Model, group_means
from gdpar.model.priors import WIDTH, FixedPrior, PriorChooser
from gdpar.spec.distributions import Distribution
from gdpar.spec.prior import Prior


def build_model(
    design: Design,
    families: Sequence[Family],
    rows: Rows,
    prior: Prior,
    learned: dict[str, list],
    named: bool = False,
) -> tuple[Model, set[str]]:
    """The model for training ``rows`` and their `calibrate` result, and the user priors it took.

    If ``named``, labels start with the outcome's name even when there is only one.
    """
    return _Builder(design, tuple(families), rows, prior, learned, named).build()


class _Builder:
    def __init__(
        self,
        design: Design,
        families: tuple[Family, ...],
        rows: Rows,
        prior: Prior,
        learned: dict[str, list],
        named: bool,
    ) -> None:
        self.design, self.families, self.rows, self.learned = design, families, rows, learned
        self.specs, self.named = design.spec.slots, named or len(families) > 1
        self.chooser = PriorChooser(prior)
        self.groups = len(design.group_levels)
        self.blocks: list[Block] = []
        self.start: list[float] = []
        self.fields = [self._describe(i) for i in range(len(self.specs))]

    def build(self) -> tuple[Model, set[str]]:
        # Later slots come first: their posteriors are the skewed ones, which is easier to
        # capture before anything else has been conditioned on.
        order = range(len(self.specs) - 1, -1, -1)
        scales = {
            (i, role, penalty): self._scale(i, role, penalty)
            for i in order
            for role in self._sizes(i)
            for penalty in self._members(i, role)
            if self._has_scale(i, role, penalty)
        }
        latents = self._latents()
        noise = {self.specs[i].coordinate: self._reference(i) for i in order if self._is_noise(i)}
        n_outer = len(self.start)
        for latent in latents:
            latent.add_parts(True, noise.get(self.specs[latent.slot].coordinate))
        for i in order:
            if not self._is_noise(i):
                self._shared(i, scales, noise.get(self.specs[i].coordinate))
        for i in order:
            if "anchors" in self._sizes(i):
                self._learned(i, "anchors", scales, noise.get(self.specs[i].coordinate))
        for latent in latents:
            latent.add_parts(False, noise.get(self.specs[latent.slot].coordinate))
        model = Model(
            self.families,
            tuple(Slot(**fields) for fields in self.fields),
            tuple(self.blocks),
            n_outer,
            group_means(self.groups, self.rows),
            np.array(self.start),
            self.chooser.prior,
            self.learned,
            tuple(latent.field() for latent in latents),
        )
        return model, self.chooser.taken

    def _latents(self) -> list[Any]:
        """A builder for each latent field, whose hyperparameters are now in place."""
        builders = []
        for number, (i, name, declared) in enumerate(self.design.spec.fields):
            from gdpar.latent.fields import FieldBuilder

            add, unit = partial(self._add_latent, i), self.fields[i]["unit"]
            builders.append(FieldBuilder(number, i, name, declared, self.design.nodes[number], add))
            builders[-1].add_hypers(unit, self._prior_unit(unit))
        return builders

    def _add_latent(
        self, i: int, name: str, label: str, role: Role, start: Sequence[float], **links: Any
    ) -> Block:
        label = self.fields[i]["prefix"] + label
        self.blocks.append(Block(name, label, role, len(self.start), len(start), **links))
        self.start += [_inside(value, links.get("prior")) for value in start]
        return self.blocks[-1]

    def _describe(self, i: int) -> dict[str, Any]:
        spec = self.specs[i]
        family = self.families[spec.coordinate]
        position = family.slots.index(spec.slot)
        several = len(self.families) > 1
        whitening = self.learned["whitening"][i]
        return {
            "spec": spec,
            "family": family,
            "position": position,
            "prefix": (f"{self.design.outcome_names[spec.coordinate]}." if self.named else "")
            + (f"{spec.slot}." if position else ""),
            "suffix": (f"_{spec.slot}" if position else "")
            + (f"_{spec.coordinate + 1}" if several else ""),
            "unit": calibration.unit(family, position, self.learned["spread"][i]),
            "anchor": self.learned["anchor"][i],
            "whitening": None if whitening is None else np.array(whitening),
            "peers": calibration.peers(self.design.spec, i),
            "networks": self.design.slots[i].networks.get("W", ()),
        }

    def _is_noise(self, i: int) -> bool:
        return self.fields[i]["family"].normal and not self.specs[i].modelled

    def _sizes(self, i: int) -> dict[Role, int]:
        """The blocks of a slot that have a learned scale."""
        spec, rows = self.specs[i], self.rows.slots[i]
        functions = spec.basis.size if spec.basis and self.groups else 1
        sizes: dict[Role, int] = {
            "a": rows.a.shape[1],
            "b": rows.b.shape[1],
            "W": rows.x.shape[1] * (functions + self.design.slots[i].features("W")),
            "anchors": self.groups * spec.modelled,
        }
        return {role: size for role, size in sizes.items() if size}

    def _has_scale(self, i: int, role: Role, penalty: Penalty | None) -> bool:
        if penalty:
            return penalty.lam is None
        return role == "anchors" or role in self.learned["ridge"][i]

    def _terms(self, i: int, role: Role) -> Terms:
        return getattr(self.design.slots[i], role)

    def _members(self, i: int, role: Role) -> dict[Penalty | None, int]:
        """The size of each part of a block: first the unpenalised one, if there is any."""
        if features := self.design.slots[i].features(role):
            size = features * (self.rows.slots[i].x.shape[1] if role == "W" else 1)
            plain = self._sizes(i)[role] - size
            return {None: plain, Penalty("network", plain, size, None): size}
        if role == "W" and (size := self.learned["bend"][i] * self.rows.slots[i].x.shape[1]):
            plain = self._sizes(i)[role] - size
            return {None: plain, Penalty("bend", plain, size, None): size}
        if role not in ("a", "b") or not (terms := self._terms(i, role)).curves:
            return {None: self._sizes(i)[role]}
        sizes = [(None, terms.free), *((penalty, penalty.size) for penalty in terms.penalties)]
        return {penalty: size for penalty, size in sizes if size}

    def _add(self, i: int, stem: str, role: Role, start: float, size: int, **links: Any) -> Block:
        fields = self.fields[i]
        name, label = stem + fields["suffix"], fields["prefix"] + stem
        if penalty := links.get("penalty"):
            name = f"{stem}_smooth{len(self.blocks)}{fields['suffix']}"
            label += f"[{penalty.label}]"
        if role == "constant":
            name, label = "eta" + fields["suffix"], fields["prefix"].removesuffix(".")
        block = Block(name, label, role, len(self.start), size, **links)
        self.blocks.append(block)
        self.start += [_inside(start, block.prior)] * size
        return block

    def _prior_unit(self, unit: float) -> float:
        return unit if self.chooser.prior.autoscale else 1.0

    def _unit(self, i: int, role: Role) -> float:
        unit = self.fields[i]["unit"]
        if role == "b" and self.groups:  # b multiplies θ
            unit /= math.hypot(self.learned["centre"][i], unit)
        return unit

    def _scale(self, i: int, role: Role, penalty: Penalty | None) -> Block:
        unit = self._unit(i, role)
        stem = "sigma_theta_ref" if role == "anchors" else f"sigma_{role}"
        size = self.learned["tau"][i] if role == "anchors" else self._prior_unit(unit)
        prior = self.chooser.scale(stem, size)
        return self._add(i, stem, "scale", math.log(unit), 1, prior=prior, penalty=penalty)

    def _reference(self, i: int, noise: Block | None = None) -> Block:
        fields, modelled, centre = self.fields[i], self.specs[i].modelled, self.learned["centre"][i]
        prior = self.chooser.reference(
            fields["family"], fields["position"], modelled, self.learned["reference"][i]
        )
        stem = "mu_theta_ref" if self.groups else "theta_ref"
        role: Role = "reference" if modelled else "constant"
        fields["reference"] = self._add(i, stem, role, centre, 1, prior=prior, noise=noise)
        return fields["reference"]

    def _learned(self, i: int, role: Role, scales: dict, noise: Block | None) -> None:
        stems = {"anchors": "theta_ref"} if self.groups else {"b": "c_b", "W": "W_slope"}
        start = self.learned["centre"][i] if role == "anchors" else 0.0
        stem, fields, parts = stems.get(role, role), self.fields[i], []
        for penalty, size in self._members(i, role).items():
            links = {"scale": scales.get((i, role, penalty)), "noise": noise, "penalty": penalty}
            if penalty is None and (joint := self._joint(i, role, size)):
                links["joint"] = joint
            elif links["scale"] is None:
                sd = WIDTH * self._unit(i, role)  # only guides the search for a flat prior's start
                if penalty and penalty.lam:
                    sd = penalty.lam**-0.5 / self._terms(i, role).stretch(penalty)
                links["prior"] = FixedPrior(Distribution("normal", (0.0, sd)))
            parts.append(self._add(i, stem, role, start, size, **links))
        fields[role] = parts[0]
        if parts[-1].penalty:
            name, label = f"{stem}_all{fields['suffix']}", fields["prefix"] + stem
            size = self._sizes(i)[role]
            fields[role] = Block(name, label, role, parts[0].start, size, parts=tuple(parts))

    def _joint(self, i: int, role: Role, size: int) -> JointNormal | None:
        """The next block's prior given the earlier ones that share a precision with it."""
        for entry in self.learned["precision"][i]:
            if role in (roles := entry["roles"]):
                earlier = tuple(self.fields[i][r].members[0] for r in roles[: roles.index(role)])
                own = slice(len(self.start), len(self.start) + size)
                positions = np.r_[(*(block.span for block in earlier), own)]
                lower = np.linalg.cholesky(entry["matrix"][::-1, ::-1]).T[::-1, ::-1]
                root = lower[len(positions) - size : len(positions), : len(positions)]
                return JointNormal(earlier, positions, np.ascontiguousarray(root), entry["sd"])
        return None

    def _shared(self, i: int, scales: dict, noise: Block | None) -> None:
        for role in self._sizes(i):
            if role != "anchors":
                self._learned(i, role, scales, noise)
        self._reference(i, noise)
        if self.specs[i].modelled and self.rows.group_covariates is not None:
            size = self.rows.group_covariates.shape[1]
            joint = self._joint(i, "gamma", size)
            prior = None if joint else self.chooser.gamma(self._prior_unit(self.fields[i]["unit"]))
            self.fields[i]["gamma"] = self._add(
                i, "gamma", "gamma", 0.0, size, prior=prior, joint=joint, noise=noise
            )


def _inside(value: float, prior: FixedPrior | None) -> float:
    """Move a starting value into the support of its prior."""
    low, high = prior.bounds if prior else (-math.inf, math.inf)
    if low < value < high:
        return value
    margin = min(1.0, (high - low) / 2)
    return low + margin if value <= low else high - margin
