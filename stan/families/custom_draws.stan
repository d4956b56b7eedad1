functions {
$function
}
data {
  int n;
  matrix[n, $slots] eta;
}
parameters {
  real unused;
}
generated quantities {
  vector[n] y;
  for (i in 1:n) {
    y[i] = $call;
  }
}
