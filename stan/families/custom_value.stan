functions {
$function
}
parameters {
  // Each point at which the quantities are generated is one cell.
  real y;
  vector[$slots] eta;
}
generated quantities {
  real log_lik = $value;
}
