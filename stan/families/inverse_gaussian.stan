// Inverse Gaussian, by its mean and shape
vector[$n] log_lik$s = 0.5 * ($eta2 - $value2 $times2 square($y .* exp(-$eta1) - 1) ./ $y);
