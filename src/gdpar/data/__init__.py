"""Data checks, learned designs and identifiability."""
