$type2 log_shape$s = $eta2;
$type2 k$s = exp(log_shape$s);
vector[$n] gap$s = $log_y - $eta1;
vector[$n] ll$s = k$s $times2 (gap$s - exp(gap$s)) + (k$s $times2 log_shape$s - lgamma(k$s)) - $log_y;
