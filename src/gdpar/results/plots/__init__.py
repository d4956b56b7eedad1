"""Plots. Each takes and returns matplotlib axes; matplotlib is imported on first use."""
