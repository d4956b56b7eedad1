data {
  int<lower=1> d;
  int<lower=1> n;
  real<lower=0> delta;
}
parameters {
  vector[d] theta;
}
model {
  target += -0.5 * (square(sum(theta)) + dot_self(theta) / square(delta));
}
