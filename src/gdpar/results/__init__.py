"""The fit and what is computed from it."""
