"""From a model to a Stan program and its data."""
