"""Tests for dependence among residuals, and block bootstraps that allow for it."""
