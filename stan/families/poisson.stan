vector[$n] log_mu$s = $eta1;
vector[$n] ll$s = $y .* log_mu$s - exp(log_mu$s);
