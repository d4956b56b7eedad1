from gdpar.mcmc.kernel import Kernel


class Approximation(Kernel):
    name = "laplace"

    def refusal(self):
        return "not ported"

    pilot = run = report = None
