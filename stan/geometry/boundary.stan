data {
  int<lower=1> d;
  int<lower=1> n;
  real<lower=0> delta;
}
parameters {
  real<lower=0, upper=1> b;
  vector[d - 1] z;
}
model {
  target += (delta - 1) * log(b) - 0.5 * dot_self(z);
}
