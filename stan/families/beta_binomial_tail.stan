// log P(first <= Y <= last). Stan's own tails lose their digits to a hypergeometric series.
real beta_binomial_between(int first, int last, int n, real logit_mu, real phi) {
  vector[last - first + 1] k = linspaced_vector(last - first + 1, first, last);
  real a = phi * inv_logit(logit_mu);
  real b = phi * inv_logit(-logit_mu);
  return log_sum_exp(lchoose(n, k) + lbeta(a + k, b + (n - k))) - lbeta(a, b);
}
