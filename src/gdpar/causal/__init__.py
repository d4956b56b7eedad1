"""Treatment effects from two fits, and their comparison with other learners."""
