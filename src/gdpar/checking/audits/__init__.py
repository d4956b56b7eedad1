"""Optional audits of a fit: against full Bayes, and against large-sample theory."""
