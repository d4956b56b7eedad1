// Beta-binomial. In this form a huge precision leaves no rounding noise.
vector[$n] shape1$s = $value2 $times2 inv_logit($eta1);
vector[$n] shape2$s = $value2 $times2 inv_logit(-$eta1);
vector[$n] log_lik$s = lbeta($trials + 1, $value2) + log($trials + $value2)
                     - lbeta($y + 1, shape1$s) - log($y + shape1$s)
                     - lbeta($trials - $y + 1, shape2$s) - log($trials - $y + shape2$s);
