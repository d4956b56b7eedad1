// The part of the Tweedie density that holds the mean. At y = 0 it is the whole.
$type3 power$s = $value3;
vector[$n] log_lik$s = -exp((1 - power$s) $times3 $eta1 - $eta2)
                     .* (inv(2 - power$s) $times3 exp($eta1) + inv(power$s - 1) $times3 $y);
