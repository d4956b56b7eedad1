// log P(Y <= y) for a skew normal with mean 0 and standard deviation 1.
real skew_normal_below(real y, real alpha) {
  real z_mean = sqrt(2 / pi()) * alpha * inv_sqrt(1 + square(alpha));
  return skew_normal_lcdf(z_mean + sqrt(1 - square(z_mean)) * y | 0, 1, alpha);
}
