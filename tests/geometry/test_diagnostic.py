import numpy as np
import pytest
from geometry_cases import INSIDE, OUTSIDE, SUITE, moved

import gdpar
from gdpar import gdpar_geometry_diagnostic as diagnose


@pytest.mark.parametrize("name", SUITE)
def test_the_suite_is_classified_with_its_culprits(name):
    entry = SUITE[name]
    found = diagnose(entry, None if entry.difficulty_scales_with_n else 1)
    assert found.correct and found.recommended_geometry == entry.geometry_remedy
    assert found.difficulty_curve["grows_with_n"] == entry.difficulty_scales_with_n
    assert set(found.culprit["parameter"][: len(entry.culprit)]) == set(entry.culprit)
    assert found.culprit.empty == (entry.pathology == "isotropic")
    assert entry.pathology in repr(found)


@pytest.mark.parametrize(
    ("case", "pathology"),
    [
        (moved(INSIDE["G0_isotropic"], 30, 100), "isotropic"),
        (OUTSIDE["rotated, shifted funnel"], "funnel"),
        (OUTSIDE["rotated Student t"], "heavy_tails"),
        (OUTSIDE["unequal modes"], "multimodal"),
    ],
)
def test_the_class_does_not_depend_on_units_or_axes(case, pathology):
    assert diagnose(case.target).pathology == pathology


def test_stan_programs_with_saved_sums_bounds_and_sizes():
    code = "parameters { vector[2] x; } transformed parameters { real s = sum(x); }"
    assert diagnose({"stan_code": code + " model { x ~ std_normal(); }"}).pathology == "isotropic"
    edge, canyon = SUITE["G6_boundary"].make(), SUITE["G4_quasi_deterministic"].make()
    record = {"stan_code": edge.stan_code, "stan_data": edge.stan_data, "bounds": {"b": (0, 1)}}
    assert diagnose(record).pathology == "boundary"
    record = {"stan_code": canyon.stan_code, "stan_data": canyon.stan_data}
    record["data_n_fn"] = lambda n: canyon.stan_data | {"n": n}
    assert diagnose(record, [400, 20, 20]).difficulty_curve["slope"] == pytest.approx(1, abs=1e-3)


def test_failed_pilots_give_no_class():
    nowhere = gdpar.gdpar_geom_target(None, lambda t: -np.inf, np.negative, 1)
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="pilot at n = 1 failed"):
        found = diagnose(nowhere)
    assert (found.pathology, found.confidence) == ("unknown", 0)
    assert found.signals["failed"].all() and found.cost["tractability"] == "unknown"


def test_thresholds_are_merged_and_the_cap_on_steps_is_reported():
    entry = SUITE["G1_anisotropic"]
    assert diagnose(entry, 1, thresholds={"condition_high": 101}).pathology == "isotropic"
    assert diagnose(SUITE["G2_funnel"], 1, max_treedepth=1).cost["tractability"] == "expensive"


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        (SUITE["G0_isotropic"], {"thresholds": {"condition": 1}}, "condition_high"),
        (SUITE["G0_isotropic"], {"n_grid": [0]}, "`n_grid`"),
        (SUITE["G0_isotropic"], {"family": "poisson"}, "`family`"),
        (SUITE["G0_isotropic"].make(), {"difficulty": 3}, "suite entries"),
        (
            {"log_prob": lambda t: -t @ t, "grad_log_prob": np.negative, "dim": 2},
            {},
            "not the grad",
        ),
        ({"type": "gdpar", "formula": "y ~ x"}, {}, "`data`"),
        (None, {}, "`target`"),
    ],
)
def test_bad_arguments_are_refused(target, arguments, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        diagnose(target, **arguments)
