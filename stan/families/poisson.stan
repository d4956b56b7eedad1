// Poisson, as poisson_log_lpmf but quicker
vector[$n] log_lik$s = $y .* $eta1 - exp($eta1);
