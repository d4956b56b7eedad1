from gdpar.fit import *  # noqa: F403
