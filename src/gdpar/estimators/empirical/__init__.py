"""Empirical Bayes: a Laplace marginal, its maximum, and draws given that maximum."""
