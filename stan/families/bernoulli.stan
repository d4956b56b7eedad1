// Bernoulli
vector[$n] log_lik$s = -log1p_exp($sign .* $eta1);
