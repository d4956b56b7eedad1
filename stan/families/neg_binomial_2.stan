$type2 log_phi$s = $eta2;
vector[$n] gap$s = $eta1 - log_phi$s;
vector[$n] ll$s = $y .* gap$s - ($y + exp(log_phi$s)) .* log1p(exp(gap$s));  // quicker than log1p_exp
