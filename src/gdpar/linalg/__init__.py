"""Sparse algebra, finite differences and an optimiser, for batches of matrices and points."""
