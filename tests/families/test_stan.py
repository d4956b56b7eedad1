"""Stan's density and gradient equal NumPy's, on both back ends."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from family_cases import (
    Case,
    assert_matches_numpy,
    custom_lognormal,
    custom_poisson,
    on_stanli,
    program,
)

from gdpar import gdpar_family
from gdpar.families.links import LINKS, SOFTPLUS
from gdpar.families.registry import FAMILIES


def every_form(family):
    shapes = itertools.product((True, False), repeat=len(family.slots))
    return [Case(family, shape, weighted) for shape in shapes for weighted in (False, True)]


def every_link(family):
    shape = (True,) + (False,) * (len(family.slots) - 1)
    return [Case(gdpar_family(family.name, n), shape) for n in family.definitions[0].link_names]


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_stanli_equals_numpy(family):
    cases = every_form(family) + every_link(family)
    assert_matches_numpy(cases, on_stanli(cases))


def test_custom_families_run_in_the_model():
    cases = every_form(custom_lognormal()) + every_form(custom_poisson())
    assert_matches_numpy(cases, on_stanli(cases))


def test_a_later_slot_can_have_another_link():
    family = replace(FAMILIES["zinb"], links=(SOFTPLUS, LINKS["logit"], LINKS["cloglog"]))
    cases = every_form(family)
    assert_matches_numpy(cases, on_stanli(cases))


@pytest.mark.parametrize("name", ["zip", "hurdle_neg_binomial_2", "tweedie"])
def test_outcomes_with_only_zeros_or_none(name):
    family = FAMILIES[name]
    cases = [Case(family, (True, False, True), y=np.full(25, value)) for value in (0.0, 2.0)]
    assert_matches_numpy(cases, on_stanli(cases))


@pytest.mark.parametrize("name", ["student_t", "neg_binomial_2", "beta_binomial"])
@pytest.mark.parametrize("modelled", [False, True])
def test_a_huge_shape_leaves_no_rounding_noise(name, modelled):
    family = FAMILIES[name]
    cases = [Case(family, (True, *[modelled] * (len(family.slots) - 1)))]
    density = on_stanli(cases)
    for log_shape in (30.0, 36.0, 50.0):
        q = np.array([0.1, log_shape, log_shape] if name != "student_t" else [0.1, 0, log_shape])
        q = np.r_[q, 0]
        assert density(q)[0] == pytest.approx(cases[0].total(q), rel=1e-9)


def test_tweedie_moving_window_is_exact_everywhere():
    cases = [Case(FAMILIES["tweedie"], (True, False, False), reach=10)]
    assert "tweedie_moving_window" in program(cases).text()
    density = on_stanli(cases)
    for phi, p in itertools.product((-9, -4, -3, -2, 0, 4), (-8, -2, 0, 2, 8)):
        q = np.array([0.1, phi, p, 0])
        assert density(q)[0] == pytest.approx(cases[0].total(q), rel=1e-9)


def test_tweedie_fixed_window_refuses_to_lose_mass():
    cases = [Case(FAMILIES["tweedie"], (True, False, False), reach=1)]
    density = on_stanli(cases)
    for corner in itertools.product((-1, 1), repeat=3):
        assert_matches_numpy(cases, density, corner)
    with pytest.raises(RuntimeError):
        density(np.array([0, -4.0, 0, 0]))


@pytest.mark.cmdstan
@pytest.mark.slow
def test_cmdstan_equals_numpy(tmp_path):
    import cmdstanpy

    cases = every_link(FAMILIES["bernoulli"])
    # Compiling is slow, so each family comes in one form; stanli checks them all.
    for k, family in enumerate((*FAMILIES.values(), custom_lognormal(), custom_poisson())):
        cases.append(Case(family, (True, *[k % 2 == 0] * 3), weighted=True))
    code = program(cases)
    (tmp_path / "families.stan").write_text(code.text(), encoding="utf-8")
    model = cmdstanpy.CmdStanModel(stan_file=tmp_path / "families.stan", cpp_options={"O": 0})

    def log_prob_grad(q):
        row = model.log_prob({"q": q}, data=code.values, sig_figs=17).to_numpy()[0]
        return row[0], row[1:]

    assert_matches_numpy(cases, log_prob_grad)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separated_rows_keep_a_finite_gradient(link):
    case = Case(gdpar_family("bernoulli", link), (True,))
    case.y = 1.0 * (case.x > 0)
    assert_matches_numpy([case], on_stanli([case]), q=(60, 0, 0))
