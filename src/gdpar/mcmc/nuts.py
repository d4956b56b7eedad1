from gdpar.mcmc.kernel import Kernel


class Nuts(Kernel):
    name = "nuts"

    def refusal(self):
        return "not ported"

    pilot = run = report = None
