functions {
$function
}
parameters {
  // Set through the starting point, which the sampler is kept from leaving.
  matrix[1, $slots] eta;
}
generated quantities {
  vector[$count] y;
  for (k in 1:$count) {
    y[k] = $call;
  }
}
