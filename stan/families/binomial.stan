// Binomial, as binomial_logit_lpmf but quicker
vector[$n] log_lik$s = $y .* $eta1 - $trials .* log1p_exp($eta1);
