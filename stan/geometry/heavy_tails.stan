data {
  int<lower=1> d;
  int<lower=1> n;
  real<lower=0> delta;
}
parameters {
  vector[d] theta;
}
model {
  target += -0.5 * (delta + 1) * sum(log1p(square(theta) / delta));
}
