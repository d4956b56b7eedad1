from gdpar.inference.convergence import *  # noqa: F403
