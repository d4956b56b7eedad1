"""The fitted model. Its methods hand the work to the modules beside this one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdpar import checks
from gdpar.arrays import Array
from gdpar.backends.base import Program
from gdpar.design.design import Design
from gdpar.design.identify import IdentifiabilityReport
from gdpar.checking.convergence import Diagnostics
from gdpar.checking.information import contraction
from gdpar.display import Displayed, View
from gdpar.errors import GdparInputError
from gdpar.inference.sampling import Draws
from gdpar.problem import Problem
from gdpar.spec.prior import Prior

SUMMARY_COLUMNS = ["mean", "sd", "q05", "q50", "q95", "mcse", "rhat", "ess_bulk", "ess_tail"]


@dataclass(frozen=True, eq=False)
class Fit(Displayed):
    """A posterior, with the model and data that it came from.

    ``call`` holds the arguments of the fit except the data, and ``warnings`` what it warned of.
    """

    call: dict[str, Any]
    problem: Problem
    posterior: Draws
    shrinkage: dict[str, float]  # per block with a learned scale, the share that the data decide
    warnings: tuple[str, ...]

    @property
    def design(self) -> Design:
        return self.problem.design

    @property
    def prior(self) -> Prior:
        """The priors that were used."""
        return self.problem.model.prior

    @property
    def identifiability_report(self) -> IdentifiabilityReport:
        return self.problem.identifiability

    @property
    def identifiability_post_fit(self) -> pd.DataFrame:
        """For each modelled slot, how far the data narrowed the prior of its reference."""
        return contraction(self.posterior)

    @property
    def diagnostics(self) -> Diagnostics:
        return self.posterior.diagnostics

    @property
    def sampler(self) -> dict[str, Any]:
        """Which sampler made the draws, its settings, and why earlier attempts were set aside."""
        run = self.posterior.run
        return {"name": run.sampler, **run.details, "attempts": self.posterior.attempts}

    @cached_property
    def _program(self) -> Program:
        from gdpar.inference.nuts import program_of

        return program_of(self.problem.model, self.problem.rows, self.call)

    @property
    def stan_code(self) -> str:
        """The Stan program of this posterior, which NUTS runs on either back end."""
        return self._program.code

    @property
    def stan_data(self) -> dict[str, Any]:
        """The data of `stan_code`."""
        return self._program.data

    def summary(self) -> pd.DataFrame:
        """One row for each parameter, in the units of the data."""
        columns = {name: self.posterior.mixing[name] for name in SUMMARY_COLUMNS}
        return pd.DataFrame(columns, index=self.posterior.labels)

    def draws(self, label: str) -> Array:
        """The draws of one row of the summary, as an array (chain, draw)."""
        labels = self.posterior.labels
        if not isinstance(label, str) or label not in labels:
            hint = checks.suggestion(str(label), labels)
            raise GdparInputError(f"The fit has no parameter {label!r}.{hint}", argument="label")
        row = int(np.flatnonzero(labels == label)[0])
        for parameter in self.posterior.parameters:
            if row < len(parameter.draws):
                break
            row -= len(parameter.draws)
        return parameter.draws[row].reshape(self.posterior.run.values.shape[1:]).copy()

    def _view(self) -> View:
        return View("gdpar fit", self.sampler, {"": self.summary()}, self.warnings)
