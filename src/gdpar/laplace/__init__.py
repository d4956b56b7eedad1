"""Laplace's method: Newton's for the latent values, and the marginal of the rest."""
