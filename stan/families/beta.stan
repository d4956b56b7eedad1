$type2 precision$s = exp($eta2);
vector[$n] logit_mu$s = $eta1;
vector[$n] shape1$s = precision$s $times2 inv_logit(logit_mu$s);
vector[$n] shape2$s = precision$s $times2 inv_logit(-logit_mu$s);
vector[$n] ll$s = (shape1$s - 1) .* $log_y + (shape2$s - 1) .* $log1m_y
                - lgamma(shape1$s) - lgamma(shape2$s) + lgamma(precision$s);
