// The series for y > 0, whose terms peak near exp(log_peak).
$type3 rest$s = 0.99 - 0.98 * inv_logit($eta3);
$type3 alpha$s = rest$s ./ (1 - rest$s);
vector[$n] log_peak$s = rest$s $times3 $log_y - ($eta2 + log(rest$s));
vector[$n] log_lik$s = $series;
