"""The targets of the geometry suite."""
