data {
  int<lower=1> d;
  int<lower=1> n;
  real<lower=0> delta;
}
parameters {
  real v;
  vector[d - 1] x;
}
model {
  target += -0.5 * (square(v / delta) + (d - 1) * v + exp(-v) * dot_self(x));
}
