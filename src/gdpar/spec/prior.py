"""The priors that a user declares, and the defaults for the rest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from gdpar._util import checks
from gdpar._util.display import Displayed, View
from gdpar.spec.distributions import Distribution, parse_distribution
from gdpar.spec.patterns import Patterns

_BY_NAME = {
    "theta_ref": "normal(0, 2.5)",
    "sigma_theta_ref": "student_t(3, 0, 1)",
    "sigma_a": "student_t(3, 0, 1)",
    "sigma_b": "student_t(3, 0, 1)",
    "sigma_W": "student_t(3, 0, 1)",
    "sigma_y": "student_t(3, 0, 2.5)",
    "phi": "gamma(2, 0.1)",
    "sd": "student_t(3, 0, 1)",
}
_BY_KIND = {
    "mu": "normal(0, 2.5)",
    "logit_p": "normal(0, 2.5)",
    "log_sigma": "normal(0, 1)",
    "log_phi": "normal(0, 1)",
    "log_shape": "normal(0, 1)",
    "log_nu": "normal(log(10), 1)",
    "logit_pi": "normal(0, 2.5)",
    "baseline": "normal(0, 1)",
    "skewness": "normal(0, 1)",
    "power_p": "uniform(1.01, 1.99)",
    "log_gap": "normal(0, 1)",
    "gap": "normal(0, 2.5)",
}
_RANGES = {name: (0.0, math.inf) for name in _BY_NAME if name != "theta_ref"}
_RANGES["power_p"] = (1.01, 1.99)
SHRINKAGES = ("ridge", "horseshoe")

_parsed = lru_cache(maxsize=4096)(parse_distribution)


@dataclass(frozen=True)
class Prior(Displayed):
    """The result of ``gdpar_prior``.

    ``given`` names the priors that the user wrote. In a fit's prior, ``used`` pairs each
    parameter's label with the distribution that it received. ``theta_ref``, ``sigma_theta_ref``,
    ``sigma_a``, ``sigma_b``, ``sigma_W``, ``sigma_y``, ``phi``, ``priors_by_kind``,
    ``autoscale``, ``shrink``, ``sd``, ``lkj`` and ``coefs`` are the arguments, with their defaults.
    """

    theta_ref: str
    sigma_theta_ref: str
    sigma_a: str
    sigma_b: str
    sigma_W: str
    sigma_y: str
    phi: str
    priors_by_kind: dict[str, str] = field(hash=False)
    autoscale: bool
    given: tuple[str, ...]
    used: tuple[tuple[str, str], ...] = ()
    shrink: str | dict[str, str | None] | None = field(default=None, hash=False)
    sd: str = _BY_NAME["sd"]
    lkj: float = 1.0
    coefs: dict[str, str] = field(default_factory=dict, hash=False)

    @cached_property
    def keys(self) -> dict[str, Patterns]:
        """Those of ``coefs`` and of ``shrink``."""
        chosen = self.shrink if isinstance(self.shrink, dict) else {}
        return {"coefs": Patterns(self.coefs), "shrink": Patterns(chosen)}

    def of_label(self, label: str) -> Distribution | None:
        """What ``coefs`` gives the parameter ``label``."""
        key = self.keys["coefs"].best(label)
        return None if key is None else _parsed(self.coefs[key], key, True)

    def shrinkage_of(self, label: str) -> str | None:
        """What a mapping in ``shrink`` gives the coefficient ``label``."""
        key = self.keys["shrink"].best(label)
        return self.shrink[key] if key is not None and isinstance(self.shrink, dict) else None

    def _text(self, name_or_kind: str) -> str:
        if name_or_kind in _BY_NAME:
            return getattr(self, name_or_kind)
        return self.priors_by_kind.get(name_or_kind, _BY_KIND[name_or_kind])

    def distribution(self, name_or_kind: str) -> Distribution:
        """The user's distribution for ``name_or_kind``, or the unscaled default."""
        checks.choice("name_or_kind", name_or_kind, [*_BY_NAME, *_BY_KIND])
        return _parsed(self._text(name_or_kind), name_or_kind)

    def written(self, name_or_kind: str) -> bool:
        """Whether the user gave the prior for ``name_or_kind``: an argument's name, or a kind."""
        return checks.choice("name_or_kind", name_or_kind, [*_BY_NAME, *_BY_KIND]) in self.given

    def to_state(self) -> dict[str, Any]:
        """The prior as values that JSON can hold."""
        state = {
            "written": {name: self._text(name) for name in self.given if name in _BY_NAME},
            "priors_by_kind": dict(self.priors_by_kind),
            "autoscale": self.autoscale,
            "used": [list(pair) for pair in self.used],
            "shrink": self.shrink,
        }
        state |= {"lkj": self.lkj} if "lkj" in self.given else {}
        return state | ({"coefs": dict(self.coefs)} if self.coefs else {})

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Prior":
        """Rebuild and check the prior whose ``to_state`` gave ``state``."""
        prior = gdpar_prior(
            **state["written"],
            priors_by_kind=state["priors_by_kind"],
            autoscale=state["autoscale"],
            shrink=state.get("shrink"),
            lkj=state.get("lkj"),
            coefs=state.get("coefs"),
        )
        return replace(prior, used=tuple((label, text) for label, text in state["used"]))

    def _view(self) -> View:
        if self.used:
            return View("Priors used in the fit", dict(self.used))
        fields = {
            name: self._text(name) + ("" if name in self.given else "  (default)")
            for name in [*_BY_NAME, *self.priors_by_kind]
        }
        fields["lkj"] = f"{self.lkj:g}" + ("" if "lkj" in self.given else "  (default)")
        notes = ["Defaults are centred and scaled to suit the data when the model is fitted."]
        if self.autoscale and not self.written("phi"):
            fields["phi"] = "normal on the log scale  (default)"
        fields |= {f"coefs[{key!r}]": text for key, text in self.coefs.items()}
        if isinstance(self.shrink, dict):
            fields |= {f"shrink[{key!r}]": str(kind) for key, kind in self.shrink.items()}
        elif self.shrink:
            fields["shrink"] = self.shrink
        else:
            notes.append(
                "Plain coefficients have a fixed, weak prior, unless their sigma_a, sigma_b or "
                "sigma_W is written."
            )
        return View("Priors", fields, notes=notes if self.autoscale else [])


def _checked(name: str, text: str, argument: str) -> str:
    law = parse_distribution(text, argument)
    start, end = law.args * 2 if law.name == "constant" else law.support
    low, high = _RANGES.get(name, (-math.inf, math.inf))
    if end <= low or start >= high:
        checks.reject(argument, text, f"a distribution with mass between {low:g} and {high:g}")
    return text.strip()


def _checked_kinds(priors_by_kind: Mapping[str, str] | None) -> dict[str, str]:
    given = checks.known_keys("priors_by_kind", priors_by_kind, _BY_KIND)
    return {k: _checked(k, given[k], f"priors_by_kind[{k!r}]") for k in _BY_KIND if k in given}


def _by_label(name: str, given: Any, example: str) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(key, str) and key for key in given):
        checks.reject(name, given, example)
    return dict(given)


def _checked_coefs(coefs: Any) -> dict[str, str]:
    example = 'a dict from labels to priors, such as {"a[x]": "normal(0, 1)"}'
    given = _by_label("coefs", {} if coefs is None else coefs, example)
    for key, text in given.items():
        parse_distribution(text, f"coefs[{key!r}]", of_matrix=True)
    return {key: text.strip() for key, text in given.items()}


def _checked_shrink(shrink: Any) -> str | dict[str, str | None] | None:
    if shrink is None or isinstance(shrink, str):
        return shrink if shrink is None else checks.choice("shrink", shrink, SHRINKAGES)
    example = '"ridge", "horseshoe", or a dict such as {"a": "horseshoe", "a[treat]": None}'
    given = _by_label("shrink", shrink, example)
    for key, kind in given.items():
        if kind is not None:
            checks.choice(f"shrink[{key!r}]", kind, SHRINKAGES)
    return given or None


def gdpar_prior(
    theta_ref: str | None = None,
    sigma_theta_ref: str | None = None,
    sigma_a: str | None = None,
    sigma_b: str | None = None,
    sigma_W: str | None = None,
    sigma_y: str | None = None,
    phi: str | None = None,
    priors_by_kind: Mapping[str, str] | None = None,
    *,
    autoscale: bool = True,
    shrink: str | Mapping[str, str | None] | None = None,
    sd: str | None = None,
    lkj: float | None = None,
    coefs: Mapping[str, str] | None = None,
) -> Prior:
    """Declare priors in Stan's notation, such as ``"normal(0, 5)"``; ``None`` keeps a default.

    A prior may also be ``"flat"`` or ``"constant(2)"``, or have bounds, as in
    ``"normal(0, 1, lb=0)"``. Priors of positive parameters are truncated at zero. Plain
    coefficients get a fixed, weak prior unless ``coefs`` gives them one, or you ask to pool them,
    by ``shrink`` or by writing the prior of their scale.

    Parameters
    ----------
    theta_ref
        The reference on the link scale, or with groups the mean of the references. Default
        ``normal(0, 2.5)``.
    sigma_theta_ref
        The spread of the groups' references. Default ``student_t(3, 0, 1)``.
    sigma_a
        The scale of each smooth in a. Default ``student_t(3, 0, 1)``. Writing it also pools the
        plain coefficients of a, under a scale with this prior.
    sigma_b
        Likewise for the multiplicative coefficients.
    sigma_W
        The scale of a spline W's curvature. Default ``student_t(3, 0, 1)``. Writing it pools all
        coefficients of W instead.
    sigma_y
        A constant residual scale. Default ``student_t(3, 0, 2.5)``.
    phi
        A constant negative binomial dispersion. By default its log is normal, and reaches from
        the counts' own dispersion to a Poisson's; without ``autoscale``, ``gamma(2, 0.1)``.
    priors_by_kind
        Priors for the reference of each kind of family parameter, on the scale that the kind names:
        ``mu``, ``logit_p``, ``log_sigma``, ``log_phi``, ``log_shape``, ``log_nu``, ``logit_pi``,
        ``skewness``, ``baseline`` or ``power_p``.
    autoscale
        Centre and scale the defaults from the data, so that the answer does not depend on their
        units. ``False`` takes them literally, and pools coefficients, as R's gdpar does.
    shrink
        ``"ridge"`` pools the plain coefficients of each of a, b and W under a learned scale. That
        can predict better from many weak covariates, but biases each effect towards 0.
        ``"horseshoe"``, the regularised one, shrinks small coefficients hard and large ones
        little. A dict chooses by label as ``coefs`` does, with ``None`` for no shrinkage:
        ``{"a": "horseshoe", "a[treat]": None}``.
    sd
        Each standard deviation of a group term such as ``(1 + x | g)``, for centred and scaled
        columns. Default ``student_t(3, 0, 1)``.
    lkj
        The shape η of the LKJ prior on such a term's correlations. The default, 1, is uniform over
        correlation matrices; more draws them towards 0.
    coefs
        Priors by label, in the units of the data: ``{"a[x]": "normal(0, 1)"}``. A key may also be
        a term (``a[f]``) or a stem (``sd_g``), and ``*`` stands for any text. The most specific key
        counts, before any other argument. `gdpar_prior_table` lists a model's labels.
    """
    texts = (theta_ref, sigma_theta_ref, sigma_a, sigma_b, sigma_W, sigma_y, phi, sd)
    written = {
        name: _checked(name, text, name)
        for name, text in zip(_BY_NAME, texts, strict=True)
        if text is not None
    }
    kinds = _checked_kinds(priors_by_kind)
    fields: dict[str, Any] = _BY_NAME | written
    autoscale = checks.flag("autoscale", autoscale)
    fields |= {"shrink": _checked_shrink(shrink), "coefs": _checked_coefs(coefs)}
    if lkj is not None:
        fields["lkj"] = checks.above("lkj", lkj)
    given = (*written, *kinds, *["lkj"] * (lkj is not None))
    return Prior(**fields, priors_by_kind=kinds, autoscale=autoscale, given=given)
