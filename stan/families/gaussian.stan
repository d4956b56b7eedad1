$type2 log_sigma$s = $eta2;
vector[$n] ll$s = -0.5 * square(($y - $eta1) $times2 exp(-log_sigma$s))
                - (log_sigma$s + 0.5 * log(2 * pi()));
