"""Latent fields over levels, times and regions."""
