"""Calibration of a user's Stan program against the user's generator."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.files import as_path
from gdpar.backends.base import BACKENDS, Engine, Nuts, Program, build, on_either
from gdpar.checking.calibration.study import (
    LOG_LIK,
    Sampled,
    Simulation,
    UserGenerator,
    is_under,
    scalars,
)
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, GdparNumericalError, warn

_SAMPLING = {
    "chains": 4,
    "iter_warmup": 1000,
    "iter_sampling": 1000,
    "adapt_delta": 0.8,
    "max_treedepth": 10,
    "backend": None,
}


@dataclass(frozen=True, eq=False)
class StanStudy:
    """A `Study`. It holds the program's text, since a worker may not see the file."""

    code: str
    measured: Mapping[str, type]
    fixed: Mapping[str, Any]
    nuts: Nuts
    generator: UserGenerator
    backend: str | None

    @classmethod
    def of(
        cls, path: Any, measured: Any, fixed: Any, sampling: Any, generator: UserGenerator | None
    ) -> "StanStudy":
        if generator is None:
            checks.reject("prior_predictive_fun", None, "given along with `posterior_stan_file`")
        try:
            code = as_path(path, "posterior_stan_file").read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise GdparInputError(f"Cannot read `posterior_stan_file`: {error}.") from error
        kinds = list(measured.values()) if isinstance(measured, Mapping) else []
        if not kinds or not all(kind is int or kind is float for kind in kinds):
            checks.reject("measured_data", measured, "a dict such as {'y': float, 'k': int}")
        if not isinstance(fixed, Mapping | None):
            checks.reject("additional_posterior_model_data", fixed, "a dict")
        given = _SAMPLING | checks.known_keys("sample_kwargs", sampling, _SAMPLING)
        nuts = Nuts(
            chains=checks.count("chains", given["chains"], high=1000),
            warmup=checks.count("iter_warmup", given["iter_warmup"], low=0),
            draws=checks.count("iter_sampling", given["iter_sampling"]),
            adapt_delta=checks.number("adapt_delta", given["adapt_delta"], 0.5, 0.999),
            max_treedepth=checks.count("max_treedepth", given["max_treedepth"], high=30),
        )
        arrays = {name: np.asarray(value) for name, value in (fixed or {}).items()}
        backend = checks.optional(checks.choice, "backend", given["backend"], BACKENDS)
        if not re.search(rf"\b{LOG_LIK}\b", code):
            warn(
                GdparDiagnosticWarning(
                    f"The Stan program has no `{LOG_LIK}`, so it would pass even if it ignored "
                    "its data. Add one to its generated quantities."
                )
            )
        return cls(code, dict(measured), arrays, nuts, generator, backend)

    @property
    def n_draws(self) -> int:
        return self.nuts.chains * self.nuts.draws

    def _run(self, data: dict[str, Any], work: Callable[[Engine], Any]) -> Any:
        program = Program(self.code, {**self.fixed, **data}, {}, outputs=True)

        def on(backend: str) -> Any:
            return work(build(backend, program))

        if self.backend:
            return on(self.backend)
        return on_either("posterior_stan_file", lambda: on("stanli"), lambda: on("cmdstan"))

    def simulate(self, seed: int) -> Simulation:
        """The program's own ``log_lik`` at the true parameters is the truth of that quantity."""
        given, data = self.generator(seed, self.measured)
        for name, kind in self.measured.items():
            typed = data[name].astype(np.int32 if kind is int else float)
            if (typed != data[name]).any():
                raise GdparNumericalError(f"The simulated {name!r} does not fit a {kind.__name__}.")
            data[name] = typed
        saved = _with_total(self._run(data, lambda engine: engine.saved_at(given)))
        truth = {label: value for label, value in scalars(given).items() if label in saved}
        truth = {label: value for label, value in truth.items() if not is_under(label, [LOG_LIK])}
        if LOG_LIK in saved:
            truth[LOG_LIK] = float(saved[LOG_LIK][0])
        return Simulation(truth, data)

    def fit(self, data: dict[str, Any], seed: int, doublings: int) -> Sampled:
        nuts = replace(self.nuts, draws=self.nuts.draws << doublings, seed=seed)
        draws, stats = self._run(data, lambda engine: engine.sample_saved(nuts))
        return Sampled(_with_total(draws), stats, "nuts", nuts.max_treedepth)

    def prior_sds(self, seed: int) -> dict[str, float]:
        return self.generator.sds(seed, self.measured)

    def describe(self) -> dict[str, Any]:
        return {"code": self.code, "data": dict(self.fixed), "sampler": vars(self.nuts)}


def _with_total(saved: dict[str, Array]) -> dict[str, Array]:
    terms = [saved.pop(label) for label in list(saved) if is_under(label, [LOG_LIK])]
    return saved | ({LOG_LIK: np.sum(terms, axis=0)} if terms else {})
