"""Fits as files that hold only JSON and arrays."""
