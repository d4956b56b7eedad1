"""Where a family's likelihood goes in a Stan program, and the means of writing it there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code, snippet
from gdpar.families.links import IDENTITY
from gdpar.families.slots import FamilySlot


@dataclass(frozen=True)
class StanPredictor:
    """A slot on its link scale: a Stan real when ``constant``, otherwise a vector of rows.

    ``linear`` is (data matrix, intercept, coefficient vector) when the predictor has that form.
    ``natural`` is the slot on its own scale.
    """

    expr: str
    constant: bool
    linear: tuple[str, str, str] | None = None
    natural: str = ""


@dataclass(frozen=True)
class Site:
    """The rows of one outcome coordinate.

    ``size`` names the Stan int that holds their number, and every name that a family declares
    ends in ``suffix``. ``known`` is what the family reads. ``typical`` is each slot's predictor
    at the posterior mode, and ``reach`` is how far from it, in link units, the sampler may
    plausibly go. The reach of a program that `is_standalone` is infinite.
    """

    suffix: str
    size: str
    y: Array
    weights: Array | None
    known: Mapping[str, Array]
    predictors: tuple[StanPredictor, ...]
    typical: tuple[float | Array, ...]
    reach: float
    part_of: "Site | None" = None
    is_named: bool = False

    @property
    def is_standalone(self) -> bool:
        """Whether the program is for users to read, and to run on any data."""
        return bool(np.isinf(self.reach))

    @property
    def trials(self) -> Array | None:
        return self.known.get("trials")

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def vector(self, code: Code, name: str, values: Array) -> str:
        if self.part_of:
            return self.derived(code, name, f"{name}{self.part_of.suffix}[rows{self.suffix}]")
        return code.declare(f"vector[{self.size}]", name + self.suffix, np.asarray(values, float))

    def outcome(self, code: Code) -> str:
        return self.vector(code, "y", self.y)

    def read(self, code: Code, name: str) -> str:
        return self.vector(code, name, self.known[name])

    def integers(self, code: Code, name: str, values: Array) -> str:
        kind = f"array[{self.size}] int"
        return code.declare(kind, name + self.suffix, np.asarray(values, np.int64))

    def derived(self, code: Code, name: str, expr: str, kind: str = "") -> str:
        """A function of the data, which Stan computes once; a vector of rows by default."""
        line = f"{kind or f'vector[{self.size}]'} {name}{self.suffix} = {expr};"
        if line not in code.transformed_data:
            code.transformed_data.append(line)
        return name + self.suffix

    def by_row(self, slot: int) -> str:
        """A slot as a vector, even when it is constant."""
        expr = self.predictors[slot].expr
        return f"rep_vector({expr}, {self.size})" if self.predictors[slot].constant else expr

    def total(self, code: Code, expr: str, constant: bool = False) -> str:
        """The weighted sum over rows of a vector, or of a real that all rows share."""
        if self.weights is None:
            return f"{self.size} * {expr}" if constant else f"sum({expr})"
        weight = self.vector(code, "weight", self.weights)
        return f"sum({weight}) * {expr}" if constant else f"dot_product({weight}, {expr})"

    def add_constant(self, code: Code, name: str, by_row: str) -> None:
        """Add the terms that hold no parameter."""
        code.model.append(
            f"target += {self.derived(code, name, self.total(code, by_row), 'real')};"
        )

    def subset(self, code: Code, tag: str, chosen: Array) -> "Site":
        """The chosen rows as a site of their own, which reads this one's data."""
        suffix = f"_{tag}{self.suffix}"
        self.outcome(code)
        self.total(code, "")
        for name in self.known:
            self.read(code, name)
        size = code.declare("int<lower=0>", f"n{suffix}", int(chosen.sum()))
        note = f"where y is {tag}"
        rows = code.declare(f"array[{size}] int", f"rows{suffix}", np.flatnonzero(chosen) + 1, note)
        predictors = tuple(
            p
            if p.constant
            else StanPredictor(f"{p.expr}[{rows}]", False, None, f"{p.natural}[{rows}]")
            for p in self.predictors
        )
        return replace(
            self,
            suffix=suffix,
            size=size,
            y=self.y[chosen],
            weights=None if self.weights is None else self.weights[chosen],
            known={name: values[chosen] for name, values in self.known.items()},
            predictors=predictors,
            typical=tuple(np.broadcast_to(eta, chosen.shape)[chosen] for eta in self.typical),
            part_of=self,
            is_named=False,
        )

    def named(self, code: Code, slots: Sequence[FamilySlot], but_first: bool = False) -> "Site":
        """This site with each predictor of rows held in a variable, such as ``log_mu``."""
        if self.is_named:
            return self
        predictors = list(self.predictors)
        for k in range(but_first, len(slots)):
            (expr, constant, _, natural), scale = vars(predictors[k]).values(), slots[k].scale
            if not constant:
                name = f"{scale.name}_" * (scale is not IDENTITY) + slots[k].stan_name + self.suffix
                code.model.append(f"vector[{self.size}] {name} = {expr};")
                expr, natural = name, ""
            elif not re.fullmatch(r"\w+(\(\w+\))?", expr):
                expr = f"({expr})"
            natural = natural or (expr if scale is IDENTITY else scale.stan_inverse(expr))
            predictors[k] = StanPredictor(expr, constant, None, natural)
        return replace(self, predictors=tuple(predictors), is_named=True)

    @property
    def arguments(self) -> dict[str, str]:
        """``$n``, ``$s`` (the suffix), ``$eta1`` (the first slot, as a vector) and, for later
        slots, ``$eta2``, its natural ``$value2``, its ``$type2`` and the operator ``$times2`` that
        multiplies a vector by it.
        """
        names = {"n": self.size, "s": self.suffix, "eta1": self.by_row(0)}
        for number, predictor in enumerate(self.predictors[1:], start=2):
            names[f"eta{number}"], names[f"value{number}"] = predictor.expr, predictor.natural
            names[f"type{number}"] = "real" if predictor.constant else f"vector[{self.size}]"
            names[f"times{number}"] = "*" if predictor.constant else ".*"
        return names

    def add(self, code: Code, name: str, **names: str) -> None:
        """Add ``stan/families/<name>.stan``, which reads `arguments` and sets ``log_lik$s``."""
        code.model.append(snippet(f"families/{name}", **names, **self.arguments))
        code.model.append(f"target += {self.total(code, 'log_lik' + self.suffix)};")
