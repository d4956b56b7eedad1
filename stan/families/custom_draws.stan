functions {
$function
}
parameters {
  // Set through the starting point, which the sampler is kept from leaving.
  matrix[$rows, $slots] eta;
}
generated quantities {
  vector[$count] y;
  for (i in 1:$count) {
    y[i] = $call;
  }
}
