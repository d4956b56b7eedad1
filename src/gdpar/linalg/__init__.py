"""Sparse algebra and finite differences, for batches of matrices and points."""
