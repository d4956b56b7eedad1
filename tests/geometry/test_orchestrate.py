import numpy as np
import pytest
from geometry_cases import DATA, INSIDE, OUTSIDE, SUITE, standard_normal, z_scores
from numpy.testing import assert_array_equal

import gdpar
from gdpar import gdpar_geom_orchestrate as orchestrate
from gdpar.geometry.gate import edge_acceptance
from gdpar.geometry.journal import read_step
from gdpar.geometry.search import fingerprint

CASES = INSIDE | OUTSIDE
EASY = SUITE["G0_isotropic"]
QUICK = {"probe_warmup": 30, "probe_iter": 30, "full_warmup": 0, "full_iter": 50, "max_iter": 50}


def unresolved(*arguments, **more):
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="No sampler met"):
        result = orchestrate(*arguments, **more)
    assert result.draws is None and result.level is None and result.certificate.prescription
    return result


@pytest.mark.parametrize("name", [*INSIDE, "scales 1e-6 to 1e6", "rotated banana", "unequal modes"])
def test_resolved_draws_are_right(name):
    result = orchestrate(CASES[name].target)
    assert result.status == "resolved" and result.fit.diagnostics.converged
    assert np.abs(z_scores(CASES[name], result.draws)).max() < 4.5


def test_chains_that_miss_a_mode_are_not_resolved():
    case = INSIDE["G5_multimodal"]
    result = orchestrate(case.target, reference=[4, 4, 4], entry_level="euclidean_dense")
    assert list(result.ledger["level"]) == ["euclidean_dense", "tempering"]
    assert result.ledger["reasons"][0] == ("unvisited_mode",)
    assert np.abs(z_scores(case, result.draws)).max() < 4.5


def test_chains_that_miss_a_neck_are_not_resolved():
    target = OUTSIDE["eight schools, centred"].target
    with pytest.warns(gdpar.GdparDiagnosticWarning):
        run = gdpar.gdpar_geom_hmc(target, "dense", n_iter=500, adapt_delta=0.95, seed=1)
    assert edge_acceptance({"draws": run.draws, **run.stats}) < 0.35
    funnel = OUTSIDE["funnel in 2 dimensions"].target
    result = orchestrate(
        funnel, level_map={"funnel": "euclidean_diagonal"}, budget={"max_steps": 32}
    )
    assert result.ledger["level"][0] == "euclidean_diagonal" and result.level == "reparametrised"


@pytest.mark.parametrize("level", ["riemannian", "relativistic", "sub_riemannian", "tempering"])
def test_every_level_can_resolve(level):
    precision = np.diag([1.0, 100])
    result = orchestrate(
        SUITE["G4_quasi_deterministic"],
        fisher=None if level == "riemannian" else lambda t: precision,
        entry_level=level,
        budget=QUICK | {"full_iter": 150},
        criteria={"ess_low": 100, "rhat_high": 1.05},
        difficulty=2,
        n_grid=100,
    )
    assert result.level == level
    assert result.draws.var(axis=(0, 1)) == pytest.approx([1, 0.01], rel=0.3)


def test_a_simulated_fisher_is_used_through_the_surrogate():
    target = standard_normal(simulate=lambda t, rng: rng.normal(t), score=lambda t, y: y - t)
    budget = QUICK | {"probe_warmup": 10, "probe_iter": 10, "max_fits": 2}
    result = unresolved(target, entry_level="riemannian", budget=budget)
    assert result.best.fit.metric.curvature == "gp_fisher" and result.best.gate.accept > 0.5


def test_a_short_healthy_run_is_extended():
    result = orchestrate(EASY, budget={"full_iter": 100})
    assert result.level == "euclidean_diagonal" and result.draws.shape[1] > 100


def test_a_level_that_cannot_be_built_is_recorded():
    ledger = orchestrate(EASY, entry_level="sub_riemannian").ledger
    assert list(ledger["metric_ok"]) == [False, True] and "fisher" in ledger["reason"][0]


def test_fixed_settings_are_obeyed():
    result = orchestrate(EASY, budget={"tune_epsilon": False, "epsilon": 0.5, "L": 3, "chains": 6})
    assert result.fit.epsilon == 0.5 and len(result.draws) == 6
    assert pytest.approx(3, abs=0.2) == result.fit.L


@pytest.mark.parametrize(
    ("budget", "stop", "fits", "rounds"),
    [
        ({"max_fits": 1}, "max_fits", 1, 1),
        ({"max_seconds": 1e-9}, "max_seconds", 0, 0),
        ({"max_seconds_per_fit": 1e-9, "max_rounds": 2}, "max_rounds", 0, 2),
        (QUICK | {"max_levels": 2}, "max_levels", 5, 2),
    ],
)
def test_budgets_do_not_leak(budget, stop, fits, rounds):
    result = unresolved(EASY, budget=budget)
    assert result.certificate.numerical["stopped_by"] == stop
    assert result.budget_spent["fits"] <= fits and len(result.ledger) == rounds
    assert stop in repr(result) and stop in repr(result.certificate)


def test_an_improper_target_is_not_resolved():
    flat = gdpar.gdpar_geom_target(None, lambda t: -(t[0] ** 2) / 2, lambda t: t * [-1, 0], 2)
    budget = QUICK | {"max_rounds": 2, "max_steps": 8}
    assert unresolved(flat, budget=budget, max_treedepth=3).status == "certified_limit"


def test_the_laplace_fallback():
    result = unresolved(EASY, budget={"max_fits": 1}, laplace_fallback=True, laplace_draws=9)
    assert result.status == "certified_limit_laplace" and result.laplace.draws.shape == (9, 5)
    assert result.laplace.fit_quality_label == "good"


@pytest.mark.parametrize("name", ["funnel in 2 dimensions", "G5_multimodal"])
def test_checkpoints_resume_to_the_same_draws(name, tmp_path):
    target, budget = CASES[name].target, {"full_iter": 500}
    whole = orchestrate(target, budget=budget)
    unresolved(target, budget=budget | {"max_fits": 2}, checkpoint_dir=tmp_path)
    resumed = orchestrate(target, budget=budget, checkpoint_dir=tmp_path)
    assert_array_equal(resumed.draws, whole.draws)
    assert resumed.budget_spent["resumed_fits"] == 2
    assert resumed.budget_spent["fits"] == whole.budget_spent["fits"] - 2


def test_checkpoints_of_another_problem_or_damaged_ones_are_not_used(tmp_path):
    orchestrate(EASY, checkpoint_dir=tmp_path)
    first = min(tmp_path.glob("*.npz"))
    other = orchestrate(SUITE["G1_anisotropic"], checkpoint_dir=tmp_path)
    assert other.budget_spent["resumed_fits"] == 0
    first.write_bytes(first.read_bytes()[:100])
    with pytest.raises(gdpar.GdparInputError, match="Delete it"):
        orchestrate(EASY, checkpoint_dir=tmp_path)
    with pytest.raises(gdpar.GdparInputError, match="for checkpoints"):
        orchestrate(EASY, checkpoint_dir=first)


def test_checkpoints_are_not_used_after_a_change_in_one_small_region(tmp_path):
    def dented(depth):
        def parts(theta):
            inside = np.clip(1 - ((theta[..., 0] - 1.5) / 0.2) ** 2, 0, None)
            slope = depth * inside**2 * 150 * (theta[..., 0] - 1.5)
            return -0.5 * theta[..., 0] ** 2 - depth * inside**3, slope[..., None] - theta

        return gdpar.gdpar_geom_target(
            log_prob=lambda t: parts(t)[0],
            grad_log_prob=lambda t: parts(t)[1],
            dim=1,
            vectorized=True,
        )

    assert fingerprint(dented(0), np.zeros(1)) == fingerprint(dented(0.1), np.zeros(1))
    orchestrate(dented(0), checkpoint_dir=tmp_path)
    changed, again = (orchestrate(dented(0.1), checkpoint_dir=tmp_path) for _ in range(2))
    assert changed.budget_spent["resumed_fits"] == again.budget_spent["fits"] == 0
    assert_array_equal(again.draws, orchestrate(dented(0.1)).draws)


def test_the_stored_format_is_still_read():
    assert read_step(DATA / "geometry_checkpoint_1.npz")["draws"].shape == (4, 10, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": {"max_round": 1}}, "Did you mean 'max_rounds'"),
        ({"budget": {"chains": 2}}, "at least 4"),
        ({"budget": {"max_seconds": -1}}, "max_seconds"),
        ({"criteria": {"rhat_high": 0.5}}, "rhat_high"),
        ({"entry_level": "nuts"}, "`entry_level`"),
        ({"level_map": {"funnel": "nuts"}}, "level_map"),
        ({"reference": [0]}, "`reference`"),
        ({"fisher": lambda t: np.eye(2)}, "`fisher`"),
        ({"laplace_draws": 5}, "laplace_fallback"),
        ({"pilot_warmups": 5}, "pilot_warmups"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        orchestrate(EASY, **arguments)


def test_a_call_has_a_time_limit():
    assert orchestrate(EASY).reproducibility["budget"]["max_seconds"] == 3600
