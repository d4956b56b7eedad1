// von Mises
vector[$n] log_lik$s = $value2 $times2 cos($y - $eta1)
                     - (log_modified_bessel_first_kind(0.0, $value2) + log(2 * pi()));
