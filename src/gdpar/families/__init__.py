"""Response distributions, one definition each."""
