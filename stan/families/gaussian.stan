// Normal
vector[$n] log_lik$s = -0.5 * square(($y - $eta1) $times2 exp(-$eta2))
                     - ($eta2 + 0.5 * log(2 * pi()));
