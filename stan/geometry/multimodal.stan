data {
  int<lower=1> d;
  int<lower=1> n;
  real<lower=0> delta;
}
parameters {
  vector[d] theta;
}
model {
  target += log_mix(0.5, -0.5 * dot_self(theta + delta), -0.5 * dot_self(theta - delta));
}
