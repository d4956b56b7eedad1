"""From a model to posterior draws."""
