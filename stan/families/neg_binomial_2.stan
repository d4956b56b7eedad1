// Negative binomial, as neg_binomial_2_log_lpmf but quicker
vector[$n] log_odds$s = $eta1 - $eta2;
vector[$n] log_lik$s = $y .* log_odds$s - ($y + $value2) .* log1p(exp(log_odds$s));
