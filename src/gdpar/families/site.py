"""Where a family's likelihood goes in a Stan program, and the means of writing it there."""

from dataclasses import dataclass, replace
from textwrap import indent

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code, snippet


@dataclass(frozen=True)
class Predictor:
    """A slot on its link scale: a Stan real when ``constant``, otherwise a vector of rows.

    ``linear`` is (data matrix, intercept, coefficient vector) when the predictor has that form.
    """

    expr: str
    constant: bool
    linear: tuple[str, str, str] | None = None


@dataclass(frozen=True)
class Site:
    """The rows of one outcome coordinate.

    ``size`` names the Stan int that holds their number, and every name that a family declares
    ends in ``suffix``. ``typical`` is each slot's predictor at the posterior mode, and ``reach``
    is how far from it, in link units, the sampler may plausibly go.
    """

    suffix: str
    size: str
    y: Array
    weights: Array | None
    trials: Array | None
    predictors: tuple[Predictor, ...]
    typical: tuple[float | Array, ...]
    reach: float

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def real(self, code: Code, name: str, value: float) -> str:
        return code.declare("real", name + self.suffix, float(value))

    def vector(self, code: Code, name: str, values: Array) -> str:
        return code.declare(f"vector[{self.size}]", name + self.suffix, np.asarray(values, float))

    def integers(self, code: Code, name: str, values: Array) -> str:
        kind = f"array[{self.size}] int"
        return code.declare(kind, name + self.suffix, np.asarray(values, np.int64))

    def by_row(self, slot: int) -> str:
        """A slot as a vector, even when it is constant."""
        expr = self.predictors[slot].expr
        return f"rep_vector({expr}, {self.size})" if self.predictors[slot].constant else expr

    def total(self, code: Code, expr: str, constant: bool = False) -> str:
        """The weighted sum over rows of a vector, or of a real that all rows share."""
        if constant:
            return f"{self.real(code, 'total_weight', self.row_weights.sum())} * {expr}"
        if self.weights is None:
            return f"sum({expr})"
        return f"dot_product({self.vector(code, 'weight', self.weights)}, {expr})"

    def add_constant(self, code: Code, name: str, by_row: Array) -> None:
        """Add the terms that hold no parameter, summed here once."""
        code.model.append(f"target += {self.real(code, name, float(self.row_weights @ by_row))};")

    def subset(self, code: Code, tag: str, chosen: Array) -> "Site":
        """The chosen rows as a site of their own."""
        suffix = f"_{tag}{self.suffix}"
        size = code.declare("int<lower=0>", f"n{suffix}", int(chosen.sum()))
        predictors = self.predictors
        if not all(predictor.constant for predictor in predictors):
            rows = code.declare(f"array[{size}] int", f"rows{suffix}", np.flatnonzero(chosen) + 1)
            predictors = tuple(
                p if p.constant else Predictor(f"({p.expr})[{rows}]", False) for p in predictors
            )
        return replace(
            self,
            suffix=suffix,
            size=size,
            y=self.y[chosen],
            weights=None if self.weights is None else self.weights[chosen],
            predictors=predictors,
            typical=tuple(np.broadcast_to(eta, chosen.shape)[chosen] for eta in self.typical),
        )

    def evaluated(self, code: Code) -> "Site":
        """This site with each predictor held in a variable, so that it is computed once."""
        predictors = []
        for number, predictor in enumerate(self.predictors, start=1):
            name = f"slot{number}{self.suffix}"
            kind = "real" if predictor.constant else f"vector[{self.size}]"
            code.model.append(f"{kind} {name} = {predictor.expr};")
            predictors.append(Predictor(name, predictor.constant))
        return replace(self, predictors=tuple(predictors))

    def add(self, code: Code, name: str, **names: str) -> None:
        """Add the statements of ``stan/families/<name>.stan`` to the model, in their own scope.

        The file may use ``$n``, ``$s`` (the suffix), ``$eta1`` (the first slot, as a vector) and,
        for later slots, ``$eta2``, its ``$type2`` and the operator ``$times2`` that multiplies a
        vector by it. It leaves each row's log density in ``ll$s``.
        """
        names |= {"n": self.size, "s": self.suffix, "eta1": self.by_row(0)}
        for number, predictor in enumerate(self.predictors[1:], start=2):
            names[f"eta{number}"] = predictor.expr
            names[f"type{number}"] = "real" if predictor.constant else f"vector[{self.size}]"
            names[f"times{number}"] = "*" if predictor.constant else ".*"
        body = snippet(f"families/{name}", **names)
        body += f"\ntarget += {self.total(code, 'll' + self.suffix)};"
        code.model.append(f"{{\n{indent(body, '  ')}\n}}")
