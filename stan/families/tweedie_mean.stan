// The part of the Tweedie density that holds the mean. At y = 0 it is the whole.
$type3 power$s = 1.01 + 0.98 * inv_logit($eta3);
vector[$n] log_mu$s = $eta1;
vector[$n] ll$s = -exp((1 - power$s) $times3 log_mu$s - $eta2)
                .* (inv(2 - power$s) $times3 exp(log_mu$s) + inv(power$s - 1) $times3 $y);
