from gdpar.results.information import *  # noqa: F403
