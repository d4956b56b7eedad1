"""Bayesian regression in which each individual's parameter is a reference plus a deviation.

Names load on first use, so that importing the package costs almost nothing.
"""

from importlib import import_module
from types import FunctionType
from typing import Any

__version__ = "0.2.0"

_EXPORTS = {
    "estimators.bayes": ["gdpar"],
    "estimators.stan": ["gdpar_stan_code"],
    "estimators.empirical.fitting": ["gdpar_eb"],
    "estimators.empirical.fit": ["EBFit"],
    "checking.audits.comparison": ["gdpar_compare_eb_fb"],
    "checking.audits.ksd": ["gdpar_ksd_joint"],
    "checking.audits.bvm": ["gdpar_bvm_check"],
    "checking.audits.contraction": ["gdpar_contraction_diagnostic"],
    "estimators.vcm.fit": ["VcmFit"],
    "checking.calibration.sbc": ["gdpar_sbc"],
    "estimators.stepwise.sampler": ["gdpar_sampler"],
    "estimators.stepwise.augmentation": ["draw_latents", "working_response"],
    "checking.calibration.composition": ["validate_composition"],
    "terms.fields.declare": ["ar1", "bym2", "icar", "iid", "rw1", "rw2"],
    "terms.fields.custom": ["tgmrf"],
    "results.fit": ["Fit", "diagnostics"],
    "results.pooled": ["PooledFit"],
    "estimators.priors": ["gdpar_prior_table"],
    "estimators.simulate": ["gdpar_posterior_predict", "gdpar_prior_predict"],
    "checking.loo": ["gdpar_loo"],
    "checking.kfold": ["gdpar_kfold"],
    "checking.compare": ["gdpar_compare"],
    "checking.dharma": ["gdpar_dharma_object"],
    "families.custom": ["gdpar_family_custom", "gdpar_family_custom_K"],
    "families.resolve": ["gdpar_family", "gdpar_family_multi"],
    "data.standalone": ["gdpar_check_identifiability"],
    "results.storage.fits": ["load_fit"],
    "results.preflight": ["preflight_global_decision", "preflight_per_dim"],
    "checking.snapshot": ["gdpar_snapshot_fit", "load_snapshot"],
    "checking.golden": ["gdpar_golden_compare"],
    "geometry.target": ["gdpar_geom_target"],
    "geometry.metric": ["gdpar_geom_metric_euclidean"],
    "geometry.riemannian": ["gdpar_geom_metric_relativistic", "gdpar_geom_metric_riemannian"],
    "geometry.subriemannian": ["gdpar_geom_metric_subriemannian"],
    "geometry.single": ["gdpar_geom_hmc"],
    "geometry.gp_fisher": ["gdpar_geom_metric_gp_fisher"],
    "geometry.learning": [
        "gdpar_geom_fisher_simulator",
        "gdpar_geom_reservoir",
        "gdpar_geom_rmhmc_adaptive",
    ],
    "geometry.laplace": ["gdpar_geom_laplace"],
    "geometry.classify": ["gdpar_geometry_thresholds"],
    "geometry.diagnostic": ["gdpar_geometry_diagnostic"],
    "geometry.budget": ["gdpar_geom_orchestrate_budget", "gdpar_geom_orchestrate_criteria"],
    "geometry.orchestrate": ["gdpar_geom_orchestrate"],
    "geometry.bridge": ["gdpar_geom_bridge", "gdpar_geom_fit"],
    "geometry.suite": ["gdpar_geometry_suite"],
    "causal.bridge": ["gdpar_causal_bridge"],
    "causal.adapter": ["gdpar_meta_learner_adapter", "is_gdpar_meta_learner_adapter"],
    "causal.forests": ["gdpar_adapter_econml", "gdpar_adapter_grf"],
    "causal.comparison": ["gdpar_compare_meta_learners"],
    "dependence.temporal": ["gdpar_dependence_diagnostic"],
    "dependence.spatial": ["gdpar_spatial_dependence_diagnostic"],
    "dependence.robust": ["gdpar_dependence_robust", "gdpar_spatial_dependence_robust"],
    "estimators.hyper.fit": ["HyperFit"],
    "checking.paths": ["gdpar_compare_paths"],
    "checking.validity.report": ["gdpar_validity"],
    "errors": [
        "GdparDiagnosticWarning",
        "GdparError",
        "GdparIdentifiabilityError",
        "GdparInformationWarning",
        "GdparInputError",
        "GdparMissingDependencyError",
        "GdparNumericalError",
        "GdparUnseenGroupWarning",
        "GdparUnsupportedFeatureError",
        "GdparWarning",
    ],
    "spec.basis": ["WBasis", "W_basis", "as_per_k"],
    "spec.prior": ["gdpar_prior"],
    "spec.amm": ["AmmSpec", "amm_spec", "dimwise", "override"],
    "spec.builder": [
        "amm_build",
        "amm_set_W",
        "amm_set_a",
        "amm_set_a_uniform",
        "amm_set_b",
        "amm_set_b_uniform",
        "amm_set_x_vars",
        "as_amm_spec",
    ],
    "spec.formula_set": ["FormulaSet", "gdpar_bf", "gdpar_formula_set"],
    "spec.storage": ["amm_load_spec", "amm_save_spec"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        hint = import_module("gdpar._util.pointers").for_function(name)
        raise AttributeError(f"module 'gdpar' has no attribute {name!r}.{hint}")
    found = getattr(import_module(f"gdpar.{_HOME[name]}"), name)
    if isinstance(found, FunctionType):  # so that no function can run for long unseen
        return import_module("gdpar._util.progress").exported(found)
    return found


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
