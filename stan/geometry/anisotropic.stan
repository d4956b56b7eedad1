data {
  int<lower=1> d;
  int<lower=1> n;
  real<lower=0> delta;
}
parameters {
  vector[d] theta;
}
model {
  target += -0.5 * dot_product(square(theta), exp(-log(delta) * linspaced_vector(d, 0, 1)));
}
