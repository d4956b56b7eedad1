// Skew normal, by its mean and standard deviation. z is y as a standard skew normal value.
$type3 alpha_value$s = $value3;
$type3 z_mean$s = sqrt(2 / pi()) * alpha_value$s $times3 inv_sqrt(1 + square(alpha_value$s));
$type3 z_sd$s = sqrt(1 - square(z_mean$s));
vector[$n] z$s = z_mean$s + z_sd$s $times3 (($y - $eta1) $times2 exp(-$eta2));
// Where erfc would underflow, its asymptote takes over.
vector[$n] x$s = (-alpha_value$s / sqrt2()) $times3 z$s;
vector[$n] far$s = fmax(x$s, 25);
vector[$n] log_lik$s = log(erfc(fmin(x$s, 25)) * 25 ./ far$s) + 625 - square(far$s)
                     - 0.5 * square(z$s) + log(z_sd$s) - ($eta2 + 0.5 * log(2 * pi()));
