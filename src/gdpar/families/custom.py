"""Families that the user defines."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.backends.snippets import COLUMN, Snippets
from gdpar.errors import GdparInputError
from gdpar.families import slots
from gdpar.families.base import Family, Given
from gdpar.families.links import IDENTITY
from gdpar.families.registry import FAMILIES
from gdpar.families.simulated import Lattice
from gdpar.families.site import Site
from gdpar.families.slots import FamilySlot, Identifiability
from gdpar.families.special import highest

_MEANS = {"identity": slots.LOCATION, "log": slots.MEAN, "logit": slots.PROBABILITY}
_DISPERSIONS = {"sigma_y": slots.SIGMA, "phi": slots.PHI}
_PATTERNS = {"lognormal_loc_scale": "lognormal"}
# Other built-in names stay free, so that a family that gdpar gains cannot outlaw a user's own.
_RESERVED = {name for name, family in FAMILIES.items() if family.stan_id}
_EFFECTS = {
    "stan_loglik_block": (r"\btarget\s*\+=|~", "add to the target"),
    "stan_log_lik_block": (r"\blog_lik\s*\[\s*i\s*\]\s*=", "set log_lik[i]"),
    "stan_y_pred_block": (r"\by_pred\s*\[\s*i\s*\]\s*=", "set y_pred[i]"),
}


@dataclass(frozen=True, repr=False)
class CustomFamily(Family):
    """A likelihood given as Stan statements, which an engine evaluates for the NumPy methods."""

    snippets: Snippets

    key = "custom"
    native = has_cdf = False

    @property
    def definitions(self) -> tuple[FamilySlot, ...]:
        mean, *others = _MEANS[self.link], *(_DISPERSIONS[n] for n in self.snippets.dispersions)
        # Under another link sigma is taken to spread the linked outcome, which has no units.
        unchanged = self.links[0] is IDENTITY
        return mean, *(
            replace(s, in_outcome_units=s.in_outcome_units and unchanged) for s in others
        )

    @property
    def discrete(self) -> bool:
        return self.snippets.y_type == "int"

    @property
    def reads(self) -> tuple[str, ...]:
        return self.snippets.columns

    @property
    def _lattice(self) -> Lattice:
        return Lattice(self.snippets, self.links[0] is IDENTITY)

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"snippets": dict(vars(self.snippets))}

    def support_problem(self, y: Array, trials: Array | None = None, **known: Array) -> str | None:
        y = np.asarray(y, float)
        problem = self._described(y, *self._support(y, trials, **known))
        return problem or self._disagreement(y, [known[name] for name in self.reads])

    def _trial_etas(self, y: Array) -> Array:
        """A few plausible values of the slots, one per column."""
        etas = np.tile(np.array(self.start(y))[:, None], 5) + 0.1
        etas[0, 1:] = -1, 0.5, 3, 2 * etas[0, 0]
        return etas

    def _support(self, y: Array, trials: Array | None, **known: Array) -> tuple[Array, str]:
        if self.discrete and not (inside := (y == np.floor(y)) & (np.abs(y) < 2**31)).all():
            return inside, "whole numbers smaller in size than 2^31"
        if not (y.size and np.isfinite(y).all()):
            return np.isfinite(y), "finite numbers"
        columns = {name: known[name][:, None] for name in self.reads}
        densities = self.logpdf(y[:, None], list(self._trial_etas(y)), **columns)
        possible = np.asarray(np.isfinite(densities).any(axis=1))
        return possible, "values to which its Stan code gives a density"

    def _disagreement(self, y: Array, known: list[Array]) -> str | None:
        """Sampling uses one density block and LOO the other, so only constants may differ."""
        sample, *known = (own[:: len(y) // 32 + 1] for own in (y, *known))
        for point in self._trial_etas(y).T if y.size else ():
            etas = np.repeat(point[:, None], len(sample), axis=1)
            target = self.snippets.scores("stan_loglik_block", sample, etas, *known)
            log_lik = self.snippets.scores("stan_log_lik_block", sample, etas, *known)
            both = np.isfinite(target) & np.isfinite(log_lik)
            if not np.allclose(target[both], log_lik[both], rtol=1e-6, atol=1e-9):
                return (
                    f"The {self.name} family's `stan_loglik_block` and `stan_log_lik_block` give "
                    "different likelihoods for these data. Write the same density in both."
                )
        return None

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        spread = float(np.sqrt(share @ (y - mu) ** 2)) or 1.0
        return tuple(spread if slot.in_outcome_units else 1.0 for slot in self.definitions[1:])

    def _logpdf(self, y: Array, given: Given) -> Array:
        etas, data = given[: len(self.slots)], [y, *given[len(self.slots) :]]
        shape = np.broadcast(y, *given).shape
        rows = shape[0] if all(own.size == len(own) for own in data) else int(np.prod(shape))
        table, data = (
            [np.broadcast_to(a, shape).reshape(rows, -1) for a in own] for own in (etas, data)
        )
        y, *known = (own[:, 0] for own in data)
        return self.snippets.log_lik(y, table, *known).reshape(shape)

    def _cdf(self, y: Array, given: Given) -> Array:
        return self._lattice.cdf(y, given, strict=False)

    def _cdf_below(self, y: Array, given: Given) -> Array:
        return self._lattice.cdf(y, given, strict=True)

    def _deviance(self, y: Array, given: Given) -> Array:
        fitted = self._logpdf(y, given)
        best = highest(lambda eta: self._logpdf(y, (eta, *given[1:])), given[0], 1.0, np.inf)
        return 2 * np.subtract(best, fitted, out=np.full(best.shape, np.inf), where=best > -np.inf)

    def _mean(self, given: Given) -> Array:
        return self._lattice.moments(given)[0]

    def _variance(self, given: Given) -> Array:
        return self._lattice.moments(given)[1]

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        cells = np.stack([np.broadcast_to(eta, shape).ravel() for eta in given], axis=1)
        return self.snippets.draws(cells, rng).reshape(shape)

    def _stan(self, site: Site, code: Code) -> None:
        i = f"row{site.suffix}"
        y = (site.integers if self.discrete else site.vector)(code, "y", site.y)
        arguments = [p.expr if p.constant else f"{p.expr}[{i}]" for p in site.predictors]
        for column, values in site.known.items():
            declare = site.integers if column.startswith("vint") else site.vector
            arguments.append(f"{declare(code, column, values)}[{i}]")
        etas = ", ".join(arguments)
        # A weight multiplies a value, and only the log_lik block has one.
        block, prefix = "stan_loglik_block", ""
        if site.weights is not None:
            weight = site.vector(code, "weight", site.weights)
            block, prefix = "stan_log_lik_block", f"target += {weight}[{i}] * "
        name, function = self.snippets.function(block, site.suffix)
        code.functions.append(function)
        code.model.append(f"for ({i} in 1:{site.size}) {{\n  {prefix}{name}({y}[{i}], {etas});\n}}")


def _own_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or name in _RESERVED:
        checks.reject("name", name, "text that is not the name of a built-in family")
    return name


def _declared(holds: Any, condition: Any, reference: Any) -> Identifiability:
    for argument, value in (("did_condition", condition), ("did_reference", reference)):
        if not isinstance(value, str | None):
            checks.reject(argument, value, "text or None")
    status = "holds_under_condition" if condition else "holds"
    status = status if checks.flag("did_holds", holds) else "user_responsible"
    return Identifiability(status, condition, reference)


def _check_block(snippets: Snippets, block: str) -> None:
    if not isinstance(getattr(snippets, block), str):
        checks.reject(block, getattr(snippets, block), "Stan statements, as text")
    code, (effect, action) = snippets.code(block), _EFFECTS[block]
    depth = np.cumsum([0, *(1 if brace == "{" else -1 for brace in re.findall("[{}]", code))])
    faults = {
        f"must {action}": not re.search(effect, code),
        "must call the outcome y_real[i] or y_int[i], not y[...]": re.search(r"\by\s*\[", code),
        "may read only its own row, as eta[i], y_real[i] or y_int[i]": re.search(
            rf"\b(eta|y_real|y_int|{COLUMN})\b(?!\s*\[\s*i\s*\])", code
        ),
        "cannot include files": "#include" in getattr(snippets, block),
        "has braces that do not match": depth.min() < 0 or depth[-1] != 0,
    }
    for fault, found in faults.items():
        if found:
            raise GdparInputError(f"`{block}` {fault}.", argument=block)


def assemble(name: str, link: str, snippets: Snippets) -> CustomFamily:
    """A custom family after checks of its text. Nothing is compiled or run."""
    checks.choice("y_type", snippets.y_type, ("real", "int"))
    for block in _EFFECTS:
        _check_block(snippets, block)
    mean = _MEANS[checks.choice("link", link, _MEANS)]
    parameters = (mean, *(_DISPERSIONS[each] for each in snippets.dispersions))
    links = tuple(slot.scale for slot in parameters)
    declared = tuple(slot.identifiability for slot in parameters)
    return CustomFamily(_own_name(name), links, declared, snippets)


def gdpar_family_custom(
    name: str,
    link: str,
    did_holds: bool,
    did_condition: str | None,
    stan_loglik_block: str,
    stan_log_lik_block: str,
    stan_y_pred_block: str,
    y_type: str,
    did_reference: str | None,
) -> Family:
    """A family written in Stan. You answer for its correctness and its identifiability.

    The blocks are statements for row ``i``. They read the linear predictor as ``eta[i]`` and the
    outcome as ``y_real[i]`` or ``y_int[i]``. A density that reads ``sigma_y[1]`` or ``phi[1]`` gets
    a positive slot ``sigma`` or ``phi``. With ``y | vreal(a, b) + vint(n)`` as the formula's left
    side, they may also read those columns, as ``vreal1[i]``, ``vreal2[i]`` and ``vint1[i]``.

    Parameters
    ----------
    name
        A name that no built-in family has.
    link
        ``"identity"``, ``"log"`` or ``"logit"``: the scale that ``eta[i]`` is on.
    did_holds
        Whether different values of ``mu`` give different distributions.
    did_condition
        The condition under which they do, or None.
    stan_loglik_block
        Adds the row's log density to ``target``.
    stan_log_lik_block
        Sets ``log_lik[i]`` to the same density, with all its constants.
    stan_y_pred_block
        Sets ``y_pred[i]`` to a random outcome.
    y_type
        ``"real"`` or ``"integer"``.
    did_reference
        Where the claim of identifiability is argued, or None.
    """
    y_type = "int" if checks.choice("y_type", y_type, ("real", "integer")) == "integer" else "real"
    declared = _declared(did_holds, did_condition, did_reference)
    snippets = Snippets(stan_loglik_block, stan_log_lik_block, stan_y_pred_block, y_type)
    family = assemble(name, link, snippets)
    snippets.compile()
    return replace(family, identifiability=(declared, *family.identifiability[1:]))


def gdpar_family_custom_K(
    name: str,
    stan_lpdf_id: str,
    did_holds: bool = True,
    did_condition: str | None = None,
    did_reference: str | None = None,
) -> Family:
    """A two-parameter family from a registered pattern, under a name of your choice.

    Parameters
    ----------
    name
        A name that no built-in family has.
    stan_lpdf_id
        ``"lognormal_loc_scale"``, in which log y is Normal(mu, sigma).
    did_holds
        Whether different values of the parameters give different distributions.
    did_condition
        The condition under which they do, or None.
    did_reference
        Where the claim of identifiability is argued, or None.
    """
    family = FAMILIES[_PATTERNS[checks.choice("stan_lpdf_id", stan_lpdf_id, _PATTERNS)]]
    declared = (_declared(did_holds, did_condition, did_reference),) * len(family.slots)
    return replace(family, name=_own_name(name), identifiability=declared)
