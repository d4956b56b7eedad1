"""The functions that fit a model, and the classes of their results."""
