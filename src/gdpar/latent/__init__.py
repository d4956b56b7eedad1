"""Latent Gaussian fields: groupings, time series, maps, and precisions that users write."""
