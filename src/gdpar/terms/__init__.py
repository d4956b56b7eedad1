"""The terms of a predictor. Each has its design, its prior, its labels and its Stan."""
