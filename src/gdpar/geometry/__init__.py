"""Samplers that adapt to the geometry of a posterior, and the checks that judge them."""
