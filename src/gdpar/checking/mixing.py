from gdpar.inference.mixing import *  # noqa: F403
