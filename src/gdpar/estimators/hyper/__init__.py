"""Networks for the deviations from the reference: ``path="hyper"``."""
