"""Tests of the conditions under which one population reference has a meaning."""
