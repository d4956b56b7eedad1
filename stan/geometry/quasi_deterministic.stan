data {
  int<lower=1> d;
  int<lower=1> n;
  real<lower=0> delta;
}
parameters {
  vector[d] theta;
}
model {
  target += -0.5 * (square(theta[1]) + n * dot_self(theta[2:d]));
}
