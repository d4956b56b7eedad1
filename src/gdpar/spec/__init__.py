"""What the user declares: AMM terms, formulas, W bases, priors and spec files."""
