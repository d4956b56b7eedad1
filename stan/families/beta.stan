// Beta, by its mean and precision
$type2 precision$s = $value2;
vector[$n] shape1$s = precision$s $times2 inv_logit($eta1);
vector[$n] shape2$s = precision$s $times2 inv_logit(-$eta1);
vector[$n] log_lik$s = (shape1$s - 1) .* $log_y + (shape2$s - 1) .* $log1m_y
                     - lgamma(shape1$s) - lgamma(shape2$s) + lgamma(precision$s);
