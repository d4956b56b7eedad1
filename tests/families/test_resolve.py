import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from family_cases import custom_lognormal
from scipy import special, stats

from gdpar import GdparInputError, gdpar_family, gdpar_family_custom_K, gdpar_family_multi
from gdpar.families.registry import FAMILIES
from gdpar.families.resolve import family_from_state, resolve_families

SAMPLE = Path(__file__).parents[1] / "data" / "families_v1.json"


def stored_families():
    override = {"phi": {"did_status": "user_responsible", "did_condition": None}}
    return [
        gdpar_family("zinb", "softplus", override),
        *resolve_families({"mu": "gaussian", "sigma": "beta"}, 1),
        gdpar_family_custom_K("mine", "lognormal_loc_scale", did_holds=False),
        custom_lognormal(),
    ]


def test_families_survive_json_and_pickle():
    for family in (*FAMILIES.values(), *stored_families()):
        assert family_from_state(json.loads(json.dumps(family.to_state()))) == family
        assert pickle.loads(pickle.dumps(family)) == family


def test_the_stored_sample_loads():
    states = json.loads(SAMPLE.read_text(encoding="utf-8"))
    assert [family_from_state(state) for state in states] == stored_families()


@pytest.mark.parametrize("change", [{"version": 2}, {"key": "os"}, {"links": ["identity"]}])
def test_a_damaged_state_is_refused(change):
    with pytest.raises(GdparInputError, match="cannot be read"):
        family_from_state(FAMILIES["poisson"].to_state() | change)


def test_fields_are_those_of_r():
    family = gdpar_family("zinb", did_override={"pi": {"did_reference": "<Lambert>"}})
    assert (family.link, family.stan_id, family.did_status) == ("log", 11, "holds")
    assert family.has_dispersion
    assert family.linkfun(family.inv_link(0.3)) == pytest.approx(0.3)
    assert [(s.name, s.link, s.support, s.prior_canonical_kind) for s in family.param_specs] == [
        ("mu", "log", "positive_real", "mu"),
        ("phi", "log", "positive_real", "log_phi"),
        ("pi", "logit", "unit_interval", "logit_pi"),
    ]
    pi = family.param_specs[2]
    assert (pi.scope, pi.did_status) == ("population", "holds_under_condition")
    assert pi.did_reference == "<Lambert>"
    assert "pi: logit link" in repr(family)


def test_only_exactly_normal_families_say_so():
    assert {name for name, family in FAMILIES.items() if family.normal} == {"gaussian", "lognormal"}
    assert not gdpar_family("gaussian", "log").normal


def test_a_slot_borrows_the_link_of_another_family():
    (family,) = resolve_families({"sigma": "beta", "mu": gdpar_family("gaussian")}, 1)
    assert family.logpdf(np.array([1.0]), [0.2, 0.7]) == pytest.approx(
        stats.norm.logpdf(1, 0.2, special.expit(0.7))
    )
    for lender in ("gaussian", "gamma"):
        assert resolve_families({"mu": "gaussian", "sigma": lender}, 1) == (gdpar_family(),)


def test_multi_families():
    same = gdpar_family_multi("bernoulli", 2, link="probit")
    assert (same.p, same.homogeneous, same.name, same.stan_id) == (2, True, "bernoulli", 4)
    assert resolve_families(same, 2) == (gdpar_family("bernoulli", "probit"),) * 2
    mixed = gdpar_family_multi(["gaussian", gdpar_family("poisson")], 2)
    assert (mixed.homogeneous, mixed.name, mixed.did_status) == (False, None, "holds")
    assert "2: poisson" in repr(mixed)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gdpar_family("Poison"), "Did you mean 'poisson'"),
        (lambda: gdpar_family("poisson", "identity"), "must be one of 'log'"),
        (lambda: gdpar_family(did_override={"phi": {}}), "slot"),
        (lambda: gdpar_family(did_override={"mu": {"status": "holds"}}), "field"),
        (lambda: gdpar_family(did_override={"mu": {"did_status": "yes"}}), "did_status"),
        (lambda: gdpar_family_multi(gdpar_family(), 2, link="log"), "given by name"),
        (lambda: gdpar_family_multi("gaussian", 0), "`p`"),
        (lambda: resolve_families(["gaussian"], 2), "p = 2"),
        (lambda: resolve_families(None, 1), "`family`"),
        (lambda: resolve_families({"sigma": "gamma"}, 1), "'mu'"),
        (lambda: resolve_families({"mu": "gamma", "shape": "gaussian"}, 1), "`shape`"),
        (lambda: gdpar_family_custom_K("mine", "weibull"), "lognormal_loc_scale"),
    ],
)
def test_bad_requests_name_their_cause(call, message):
    with pytest.raises(GdparInputError, match=message):
        call()
