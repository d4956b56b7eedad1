// log of the Tweedie series, from its first J terms, as one matrix product.
vector tweedie_fixed_window(vector log_peak, real alpha, int J) {
  real peak = exp(max(log_peak));
  if (peak + 7.5 * sqrt(peak / (1 + alpha)) + 8 / (1 + alpha) + 1 > J) {
    reject("The Tweedie series needs more terms than its window holds.");
  }
  row_vector[J] j = linspaced_row_vector(J, 1, J);
  row_vector[J] common = alpha * log(alpha) * j - lgamma(j + 1) - lgamma(alpha * j);
  // About the largest term of each row, taken out against overflow.
  vector[rows(log_peak)] top = (1 + alpha) * (exp(fmax(log_peak, 0)) + fmin(log_peak, 0));
  matrix[rows(log_peak), 3] by_row
    = append_col(append_col((1 + alpha) * log_peak, -top), rep_vector(1, rows(log_peak)));
  matrix[3, J] by_term = append_row(append_row(j, rep_row_vector(1, J)), common);
  return top + log(exp(by_row * by_term) * rep_vector(1, J));
}
