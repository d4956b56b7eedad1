"""A response's log likelihood in Stan: its family's density, and tails for the rest."""

from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families.base import Family
from gdpar.families.response import Portion, Response
from gdpar.families.site import Site

_NAMES = {
    (1, True, False): ("right", "right-censored"),
    (1, False, True): ("left", "left-censored"),
    (1, True, True): ("interval", "censored to an interval"),
    (-1, True, False): ("above", "truncated below"),
    (-1, False, True): ("below", "truncated above"),
    (-1, True, True): ("between", "truncated on both sides"),
}


def likelihood(family: Family, response: Response, site: Site) -> Code:
    """The data and statements that add the weighted log likelihood to the target."""
    if response.is_complete:
        return family.stan(site)
    code = Code()
    site = family.on_default_scales(site).named(code, family.definitions)
    plain = replace(family, links=tuple(slot.scale for slot in family.definitions))
    for part in response.parts(family):
        chosen = np.zeros(len(site.y), bool)
        chosen[part.rows] = True
        if part.y is None:
            _add_tails(plain, part, site, chosen, code)
        else:
            own = site if chosen.all() else site.subset(code, "exact", chosen)
            plain.stan(own, code)
    return code


def _add_tails(family: Family, part: Portion, whole: Site, chosen: Array, code: Code) -> None:
    tag, meaning = _NAMES[part.sign, part.low is not None, part.high is not None]
    suffix = f"_{tag}{whole.suffix}"
    size = code.declare("int<lower=0>", f"n{suffix}", int(chosen.sum()))
    rows = np.flatnonzero(chosen) + 1
    at = code.declare(f"array[{size}] int", f"rows{suffix}", rows, f"where y is {meaning}") + "[i]"
    names = {"s": whole.suffix}
    for k, (slot, own) in enumerate(zip(family.definitions, whole.predictors, strict=True), 1):
        eta = own.expr if own.constant else f"{own.expr}[{at}]"
        names[f"eta{k}"] = eta
        names[f"value{k}"] = own.natural if own.constant else slot.scale.stan_inverse(eta)

    for name, values in part.known.items():
        kind, cast = (f"array[{size}] int", int) if name == "trials" else (f"vector[{size}]", float)
        names[name] = code.declare(kind, name + suffix, values.astype(cast)) + "[i]"
    ends = [
        None if values is None else family.stan_limits(code, name + suffix, size, values) + "[i]"
        for name, values in (("low", part.low), ("high", part.high))
    ]

    def tail(end: str | None, upper: bool) -> str:
        return family.stan_tail(code, names | {"y": str(end)}, upper)

    low, high = ends
    lines = []
    if low and high and family.has_exact_hazard:
        value = f"log_diff_exp({tail(low, True)}, {tail(high, True)})"
    elif low and high:
        # The difference is taken in the tail in which the window lies.
        lines = [f"real lcdf_low = {tail(low, False)};"]
        value = (
            f"lcdf_low < -1\n    ? log_diff_exp({tail(high, False)}, lcdf_low)"
            f"\n    : log_diff_exp({tail(low, True)}, {tail(high, True)})"
        )
    else:
        value = tail(low or high, bool(low))
    factor = "-" * (part.sign < 0)
    if whole.weights is not None:
        factor += f"{whole.vector(code, 'weight', whole.weights)}[{at}] * "
    lines.append(f"target += {factor}({value});" if factor else f"target += {value};")
    code.model.append(f"for (i in 1:{size}) {{\n  " + "\n  ".join(lines) + "\n}")
