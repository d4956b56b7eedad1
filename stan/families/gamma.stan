// Gamma, by its mean and its shape k, as gamma_lpdf but quicker
$type2 k$s = $value2;
vector[$n] log_ratio$s = $log_y - $eta1;
vector[$n] log_lik$s = k$s $times2 (log_ratio$s - exp(log_ratio$s))
                     + (k$s $times2 $eta2 - lgamma(k$s)) - $log_y;
