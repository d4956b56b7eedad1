// Student's t. For a huge df, student_t_lpdf is rounding noise, which can trap a chain.
$type3 df$s = $value3;
vector[$n] z2$s = square(($y - $eta1) $times2 exp(-$eta2));
vector[$n] log_lik$s = (-0.5 * (df$s + 1)) $times3 log1p(z2$s $times3 inv(df$s))
                     - (lbeta(0.5 * df$s, 0.5) + 0.5 * log(df$s) + $eta2);
