vector[$n] logit_mu$s = $eta1;
vector[$n] ll$s = $y .* logit_mu$s - $trials .* log1p_exp(logit_mu$s);
