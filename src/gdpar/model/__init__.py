"""The model as numbers: parameters, priors, predictors and the log density."""
