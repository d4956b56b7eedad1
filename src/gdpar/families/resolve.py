"""The ways of naming a family, and their reduction to one family per outcome coordinate."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, fields, replace
from html import escape
from itertools import islice
from string import digits
from typing import Any

from gdpar._util import checks
from gdpar._util.text import label
from gdpar.backends.snippets import Snippets
from gdpar.errors import GdparInputError
from gdpar.families.base import STATE_VERSION, Family
from gdpar.families.circular import VonMises
from gdpar.families.cox import Cox
from gdpar.families.custom import CustomFamily, assemble
from gdpar.families.known_error import KnownError
from gdpar.families.levels import MOST_LEVELS, Levelled
from gdpar.families.links import LINKS, Link
from gdpar.families.ordinal import Ordinal
from gdpar.families.registry import BUILT_IN
from gdpar.families.response import INCOMPLETE
from gdpar.families.slots import DID_STATUSES, FamilySlot, Identifiability

_DID_FIELDS = [field.name for field in fields(Identifiability)]
# Names from other libraries, for which the nearest spelling would be bad advice or none.
_KNOWN_ELSEWHERE = {
    **dict.fromkeys(("normal", "linear"), "gaussian"),
    **dict.fromkeys(("logistic", "logit", "probit", "binary"), "bernoulli"),
    **dict.fromkeys(("nb", "quasipoisson"), "neg_binomial_2"),
    **dict.fromkeys(("ordinal", "ordered", "ologit", "oprobit", "polr", "clm"), "cumulative"),
    **dict.fromkeys(("nominal", "softmax", "mlogit"), "categorical"),
    **dict.fromkeys(("cratio", "sequential"), "sratio"),
    "t": "student_t",
    "wald": "inverse_gaussian",
    "zero_inflated_poisson": "zip",
    "zero_inflated_negbinomial": "zinb",
}


def gdpar_family(
    name: str = "gaussian",
    link: str | None = None,
    did_override: Mapping[str, Mapping[str, str | None]] | None = None,
    *,
    df: int | None = None,
    levels: Any = None,
) -> Family:
    """A built-in family.

    Parameters
    ----------
    name
        ``"gaussian"``, ``"student_t"``, ``"lognormal"``, ``"gamma"``, ``"beta"``, ``"tweedie"``,
        ``"weibull"``, ``"exponential"``, ``"loglogistic"``, ``"cox"``,
        ``"bernoulli"``, ``"binomial"``, ``"poisson"``, ``"neg_binomial_2"``, ``"zip"``, ``"zinb"``,
        ``"hurdle_poisson"``, ``"hurdle_neg_binomial_2"``, ``"hurdle_gamma"``,
        ``"hurdle_lognormal"``, ``"beta_binomial"``, ``"zero_inflated_binomial"``,
        ``"zero_one_inflated_beta"``, ``"skew_normal"``, ``"inverse_gaussian"``, ``"von_mises"``,
        ``"cumulative"``, ``"sratio"``, ``"categorical"`` or ``"multinomial"``.
    link
        The link of ``mu``, if not the usual one: any of ``"identity"``, ``"log"``, ``"softplus"``,
        ``"logit"``, ``"probit"`` and ``"cloglog"`` that suits its support.
    did_override
        ``{slot: {field: value}}`` for the fields ``did_status``, ``did_condition`` and
        ``did_reference``. It changes what is reported on identifiability, not the model.
    df
        For ``"cox"``: the degrees of freedom of the baseline hazard, 10 by default.
    levels
        For ``"cumulative"``, ``"sratio"`` and ``"categorical"``: the outcome's levels in order,
        which are then kept even if no row has them. For ``"multinomial"``, a name for each column
        of counts. By default they are learned from the outcome.
    """
    family = _built_in("name", name)
    if df is not None:
        if not isinstance(family, Cox):
            checks.reject("df", df, f"None, since the {family.name} family has no baseline hazard")
        family = Cox.sized(df)
    if link is not None:
        first = _link(f"the {name} family", family.definitions[0], link)
        family = replace(family, links=(first, *family.links[1:]))
    if levels is not None:
        family = _with_levels(family, levels, family.slots)
    return family if did_override is None else _overridden(family, did_override)


def _with_levels(family: Family, levels: Any, modelled: Collection[str]) -> Family:
    if not isinstance(family, Levelled):
        checks.reject("levels", levels, f"None, since the {family.name} family has no levels")
    is_listed = isinstance(levels, Iterable) and not isinstance(levels, str | Mapping | Set)
    labels = list(map(label, islice(levels, MOST_LEVELS + 1))) if is_listed else []
    if not 2 <= len(set(filter(str.strip, labels))) == len(labels) <= MOST_LEVELS:
        checks.reject("levels", levels, f"a list of 2 to {MOST_LEVELS} different levels")
    return family.with_levels(labels, modelled)


def _built_in(argument: str, name: Any) -> Family:
    key = name.strip().lower() if isinstance(name, str) else name
    if isinstance(key, str) and key not in BUILT_IN:
        hint = checks.suggestion(_KNOWN_ELSEWHERE.get(key, key.partition("(")[0]), BUILT_IN)
        hint += " Choose a link with gdpar_family(name, link=...)." * ("link" in key)
        raise GdparInputError(
            f"There is no family {name!r}.{hint} The built-in families are {', '.join(BUILT_IN)}.",
            argument=argument,
        )
    return BUILT_IN[checks.choice(argument, key, BUILT_IN)]


def _link(owner: str, slot: FamilySlot, name: Any) -> Link:
    if not isinstance(name, str) or name not in slot.link_names:
        low, high = slot.scale.bounds
        raise GdparInputError(
            f"`{slot.name}` of {owner} lies in ({low}, {high}), so its link must be one of "
            f"{', '.join(map(repr, slot.link_names))}; got {name!r}.",
            argument="link",
        )
    return LINKS[name]


def _overridden(family: Family, override: Any) -> Family:
    if not isinstance(override, Mapping):
        checks.reject("did_override", override, "a dict such as {'mu': {'did_status': 'holds'}}")
    declared = dict(zip(family.slots, family.identifiability, strict=True))
    for slot, changes in override.items():
        checks.choice("did_override's slot", slot, family.slots)
        if not isinstance(changes, Mapping):
            checks.reject(f"did_override[{slot!r}]", changes, "a dict of fields")
        for field, value in changes.items():
            if checks.choice("did_override's field", field, _DID_FIELDS) == "did_status":
                checks.choice(field, value, DID_STATUSES)
            elif not isinstance(value, str | None):
                checks.reject(field, value, "text or None")
        declared[slot] = replace(declared[slot], **changes)
    return replace(family, identifiability=tuple(declared.values()))


@dataclass(frozen=True, repr=False)
class MultiFamily:
    """One family per outcome coordinate. A field in which they differ is None.

    ``families`` has the ``p`` families, and ``homogeneous`` says whether all have the same name and
    links. ``name``, ``stan_id`` (R's number for the family), ``has_dispersion`` and ``did_status``
    are what they share.
    """

    families: tuple[Family, ...]

    def _common(self, values: Iterable[Any]) -> Any:
        distinct = set(values)
        return distinct.pop() if len(distinct) == 1 else None

    @property
    def p(self) -> int:
        return len(self.families)

    @property
    def homogeneous(self) -> bool:
        return self._common((family.name, family.links) for family in self.families) is not None

    @property
    def name(self) -> str | None:
        return self._common(family.name for family in self.families)

    @property
    def stan_id(self) -> int | None:
        return self._common(family.stan_id for family in self.families)

    @property
    def has_dispersion(self) -> bool | None:
        return self._common(family.has_dispersion for family in self.families)

    @property
    def did_status(self) -> str | None:
        return self._common(family.did_status for family in self.families)

    def __repr__(self) -> str:
        lines = [f"  {k}: {f.name}, {f.link} link" for k, f in enumerate(self.families, start=1)]
        return "\n".join([f"<gdpar families, p = {self.p}>", *lines])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def gdpar_family_multi(family: Any, p: int, link: str | None = None) -> MultiFamily:
    """Families for an outcome of several coordinates, independent given their parameters.

    Parameters
    ----------
    family
        A name or a family for all coordinates, or a list with one for each.
    p
        The number of coordinates.
    link
        The link of ``mu``, when the families are given by name.
    """
    p = checks.count("p", p, high=100_000)
    if link is not None:
        names = family if isinstance(family, list | tuple) else [family] * p
        if not all(isinstance(name, str) for name in names):
            raise GdparInputError(
                "`link` goes only with families given by name. A family object has its own: "
                "use gdpar_family(name, link=...).",
                argument="link",
            )
        family = [gdpar_family(name, link) for name in names]
    return MultiFamily(resolve_families(family, p))


def resolve_families(family: Any, p: int) -> tuple[Family, ...]:
    """One family per coordinate, from a name, a family, ``{slot: family}`` or a list of these."""
    if isinstance(family, MultiFamily):
        family = family.families
    if not isinstance(family, list | tuple):
        return (_single(family),) * p
    if len(family) != p:
        raise GdparInputError(
            f"`family` holds {len(family)} families, but the outcome has p = {p}. "
            "Give one family for all coordinates, or one for each.",
            argument="family",
        )
    return tuple(map(_single, family))


def observed_as(
    families: Sequence[Family], additions: Collection[str], sigma: bool
) -> tuple[Family, ...]:
    """The families for a left side with these ``additions``, all of which must be of use."""
    partial = not {*INCOMPLETE, "event"}.isdisjoint(additions)
    found = []
    for family in families:
        if "se" in additions:
            family = KnownError.of(family, sigma)
        if partial and not family.has_cdf:
            raise GdparInputError(
                f"Censoring and truncation need a distribution function, which the {family.name} "
                "family lacks. Choose another family, or write the row's whole likelihood as a "
                "custom family that reads vreal() and vint().",
                argument="family",
            )
        if lacking := [n for n in family.reads if n != "trials" and n not in additions]:
            raise GdparInputError(
                f"The {family.name} family reads {lacking[0]}, which the formula does not give. "
                f"Name the columns after the outcome, as in y | {lacking[0].rstrip(digits)}(z)."
            )
        found.append(
            family if family.is_partial == partial else replace(family, is_partial=partial)
        )
    read = {*INCOMPLETE, "event", "upper", *(name for own in found for name in own.reads)}
    if idle := [name for name in additions if name not in read]:
        raise GdparInputError(
            f"The formula gives {idle[0]}, which the {found[0].name} family does not read. Remove "
            "it, or choose a family that does."
        )
    return tuple(found)


def _single(family: Any) -> Family:
    if isinstance(family, Family):
        return family
    if isinstance(family, Mapping):
        return _by_slot(family)
    if not isinstance(family, str):
        checks.reject("family", family, "a name such as 'poisson', or a gdpar_family()")
    return _built_in("family", family)


def _by_slot(chosen: Mapping[str, Any]) -> Family:
    """The family of ``mu`` is the likelihood; another family lends a slot the link of its mean."""
    if "mu" not in chosen:
        checks.reject("family", chosen, "a dict whose 'mu' entry gives the likelihood")
    family = _single(chosen["mu"])
    links = list(family.links)
    for slot, value in chosen.items():
        k = family.slots.index(checks.choice("family's slot", slot, family.slots))
        lender = _single(value)
        if (lender.name, lender.link) != (family.name, family.link):
            owner = f"the {family.name} family, which takes the link of {lender.name},"
            links[k] = _link(owner, family.definitions[k], lender.link)
    return replace(family, links=tuple(links))


def family_from_state(state: Mapping[str, Any]) -> Family:
    """The family that ``Family.to_state`` described. Nothing in the state is run."""
    try:
        if state["version"] != STATE_VERSION:
            raise ValueError(f"its format is {state['version']!r}, not {STATE_VERSION}")
        if state["key"] == CustomFamily.key:
            family: Family = assemble(
                state["name"], state["links"][0], Snippets(**state["snippets"])
            )
        elif state["key"] == Cox.key:
            family = Cox.with_baseline(state["baseline"], state["df"])
        else:
            family = BUILT_IN[state["key"]]
        if isinstance(family, Levelled):
            first = _link("the family", family.definitions[0], state["links"][0])
            family = replace(family, links=(first, *family.links[1:]))
            if state["levels"]:
                family = _with_levels(family, state["levels"], state["slots"])
        if isinstance(family, Ordinal):
            numbers = range(len(family.levels) - 1)
            family = replace(family, unplaced=tuple(map(numbers.index, state["unplaced"])))
        if isinstance(family, VonMises):
            family = replace(family, middle=float(state["middle"]))
        slots = family.definitions
        links = [_link("the family", *pair) for pair in zip(slots, state["links"], strict=True)]
        declared = dict(zip(family.slots, state["identifiability"], strict=True))
        family = _overridden(replace(family, name=str(state["name"]), links=tuple(links)), declared)
        family = KnownError.of(family, bool(state["se"]["sigma"])) if "se" in state else family
        return replace(family, is_partial=bool(state.get("is_partial")))
    except (LookupError, TypeError, ValueError) as error:
        raise GdparInputError(
            f"The saved family cannot be read ({error}). It is damaged, or from a newer gdpar."
        ) from error
