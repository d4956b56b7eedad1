$type2 log_sigma$s = $eta2;
$type3 df$s = exp($eta3);
vector[$n] z2$s = square(($y - $eta1) $times2 exp(-log_sigma$s));
// A difference of two lgamma would be rounding noise for a huge df, which can trap a chain.
vector[$n] ll$s = (-0.5 * (df$s + 1)) $times3 log1p(z2$s $times3 inv(df$s))
                - (lbeta(0.5 * df$s, 0.5) + 0.5 * log(df$s) + log_sigma$s);
