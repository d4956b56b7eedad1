"""Markov chain Monte Carlo: the policy that chooses a kernel, the kernels, and their verdict."""
