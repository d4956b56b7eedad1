$type2 log_sigma$s = $eta2;
$type3 df$s = exp($eta3);
vector[$n] z2$s = square(($y - $eta1) $times2 exp(-log_sigma$s));
vector[$n] ll$s = (-0.5 * (df$s + 1)) $times3 log1p(z2$s $times3 inv(df$s))
                + (lgamma(0.5 * (df$s + 1)) - lgamma(0.5 * df$s) - 0.5 * log(pi() * df$s) - log_sigma$s);
