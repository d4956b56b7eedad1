"""A model as one block of a larger Gibbs scheme."""
