// log P(Y <= y), or log P(Y > y) if above.
real inverse_gaussian_tail(real y, real mu, real shape, int above) {
  real u = sqrt(shape / y) * (y / mu - 1);
  real mirrored = 2 * shape / mu + std_normal_lcdf(-sqrt(shape / y) * (y / mu + 1));
  return above ? log_diff_exp(std_normal_lcdf(-u), mirrored)
               : log_sum_exp(std_normal_lcdf(u), mirrored);
}
